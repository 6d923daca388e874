"""Every setting, with its default and the values that it takes."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from speechgate.app.config.key_file import read_keys, warn_of_separator
from speechgate.app.config.values import (
    Bytes,
    Key,
    KeyHash,
    KeyName,
    Language,
    Models,
    Names,
    Origin,
    Port,
    Seconds,
    from_json,
    model_tables,
    parse_list,
)
from speechgate.core.errors import StartupError
from speechgate.core.requests import keys as access
from speechgate.engines.tables import ANY_CASE, DeviceName, Name, Table, Url


class ChatSettings(Table):
    url: Url
    model: Name | None = None
    aliases: list[Name] = []
    api_key: Key | None = None
    timeout: Seconds = 300

    @model_validator(mode="after")
    def _check_aliases(self) -> Self:
        if self.aliases and not self.model:
            raise ValueError("aliases need the model that they stand for")
        return self


class KeySettings(Table):
    name: KeyName
    key: Key | None = None
    key_sha256: KeyHash | None = None
    admin: bool = False
    models: list[Name] | None = None
    max_requests: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if (self.key is None) == (self.key_sha256 is None):
            raise ValueError("give either key or key_sha256")
        if self.to_key().digest == access.digest_of(self.name):
            raise ValueError("the name is shown in logs and metrics, so it cannot be the key")
        return self

    def to_key(self) -> access.Key:
        rights = self.model_dump(include={"name", "admin", "models", "max_requests"})
        if self.key_sha256:
            digest = bytes.fromhex(self.key_sha256.get_secret_value())
            return access.Key(digest=digest, **rights)
        assert self.key
        return access.Key.of(self.key.get_secret_value(), **rights)


class Settings(Table):
    host: Name = "127.0.0.1"
    port: Port = 8000
    grpc_port: Port | None = None
    wyoming_port: Port | None = None
    device: DeviceName = "auto"
    log_format: Annotated[Literal["text", "json"], ANY_CASE] = "text"

    api_key: Key | None = None
    api_keys: Annotated[list[Key], BeforeValidator(parse_list)] = []
    api_key_file: Name | None = None
    keys: Annotated[list[KeySettings], BeforeValidator(from_json)] = []
    tls_cert: Name | None = None
    tls_key: Name | None = None
    open_metrics: bool = False
    open_listings: bool = False
    cors_origins: Annotated[list[Origin], BeforeValidator(parse_list)] = []

    # Each task's tables, as engines/registry.py takes them. None selects its default models.
    stt: Models | None = None
    speakers: Models | None = None
    tts: Models | None = None
    embedding: Models | None = None
    rerank: Models | None = None
    speech_tokens: Models | None = None
    speech_languages: Annotated[list[Language], BeforeValidator(parse_list)] = []
    chat: Annotated[
        list[ChatSettings], BeforeValidator(lambda value: model_tables(value, "url"))
    ] = []
    chat_api_key: Key | None = None
    """The key for each chat server that has no `api_key` of its own."""

    turn_model: Name | None = None

    replacements: Names = {}
    normalize_text: bool = True
    pronunciations: Names = {}
    voice_aliases: Names = {}

    max_requests: PositiveInt = 256
    max_connections: PositiveInt = 64
    max_upload_bytes: Bytes = ByteSize(2**30)
    max_spool_bytes: Bytes = ByteSize(8 * 2**30)
    spool_folder: Name | None = None
    max_json_bytes: Bytes = ByteSize(32 * 2**20)
    max_memory_bytes: Bytes = ByteSize(256 * 2**20)
    max_audio_seconds: PositiveFloat = 12 * 3600
    max_speech_characters: PositiveInt = 100_000
    max_conversation_characters: Annotated[int, Field(ge=1000)] = 32_000
    max_inputs: PositiveInt = 2048
    stall_seconds: Seconds = 60
    hung_seconds: Seconds = 300
    drain_seconds: Annotated[float, Field(ge=0)] = 25

    _folder: Path | None = None

    def model_post_init(self, context: Any) -> None:
        self._folder = context

    @property
    def folder(self) -> Path | None:
        """The config file's folder, where the relative paths in a model's table are looked up."""
        return self._folder

    def all_keys(self) -> list[str]:
        """Return the API keys from `api_key`, `api_keys` and `api_key_file` together."""
        keys = [key.get_secret_value() for key in (self.api_key, *self.api_keys) if key]
        if self.api_key:
            warn_of_separator(keys[0], "api_key")
        return keys + (read_keys(Path(self.api_key_file)) if self.api_key_file else [])

    def accepted_keys(self) -> list[access.Key]:
        """The named keys, and those of `all_keys`, which have every right."""
        keys = [access.Key.of(each) for each in set(self.all_keys())]
        for new in (table.to_key() for table in self.keys):
            for key in keys:
                if key.name == new.name:
                    raise StartupError(f"Two [[keys]] tables are named {new.name!r}. Rename one.")
                if key.digest == new.digest:
                    raise StartupError(
                        f"The key {new.name!r} is also given as the key {key.name!r}, so its "
                        "rights are unclear. Give each key once."
                    )
            keys.append(new)
        return keys
