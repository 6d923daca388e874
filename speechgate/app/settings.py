"""Settings: a flag beats the environment, which beats the config file."""

import difflib
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    StringConstraints,
    ValidationError,
    model_validator,
)

from speechgate.app.files import read_text
from speechgate.core.errors import StartupError

PREFIX = "SPEECHGATE_"
MODEL_KEYS = ("stt", "tts", "embedding", "rerank", "speech_tokens")
_PATH_KEYS = {"model", "voices_folder", "vocoder", "cosyvoice", "voice"}


def _key(key: str) -> str:
    return key.lower().replace("-", "_")


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", name.lower()):
        raise ValueError("use auto, cpu, cuda or cuda:N")
    return name.lower()


def _models(value: Any, key: str = "model") -> Any:
    """A name, a table, or a list of either; "none" turns the task off."""
    if isinstance(value, str) and value.strip().lower() == "none":
        return []
    entries = value if isinstance(value, list) else [value]
    return [{key: entry} if isinstance(entry, str) else entry for entry in entries]


def _from_json(value: Any) -> Any:
    """A variable can hold a table only as JSON."""
    return json.loads(value) if isinstance(value, str) else value


def _header_safe(key: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", key.get_secret_value()):
        raise ValueError("a key is one or more printable ASCII characters, with no spaces")
    return key


def _listed(value: Any) -> Any:
    """A variable holds a list as JSON, or with commas between its items."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else re.findall(r"[^,\s]+", value) or [""]


def _url(url: str) -> str:
    if not re.match(r"https?://[^/]", url):
        raise ValueError("a url starts with http:// or https://, as in http://127.0.0.1:8080")
    return url


def _origin(origin: str) -> str:
    """As a browser sends it."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin.lower().rstrip("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*\s]+", origin):
        raise ValueError("an origin is * or a scheme and host, such as https://app.example.com")
    return origin


M = TypeVar("M")
Key = Annotated[SecretStr, AfterValidator(_header_safe)]
Url = Annotated[str, AfterValidator(_url)]
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Models = Annotated[list[M], BeforeValidator(_models)]
Name = Annotated[str, StringConstraints(min_length=1)]
Verbatim = Annotated[str, StringConstraints(strip_whitespace=False)]
Names = Annotated[dict[Name, Name], BeforeValidator(_from_json)]
DeviceName = Annotated[str, AfterValidator(_device)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        """Keys may be spelled like flags. A misspelt one is an error, never ignored."""
        if not isinstance(table, dict):
            return table
        table = {_key(key): value for key, value in table.items()}
        for key in table.keys() - cls.model_fields.keys():
            close = difflib.get_close_matches(key, cls.model_fields, 1)
            hint = f"did you mean {close[0]}?" if close else f"use {', '.join(cls.model_fields)}"
            raise ValueError(f"{key!r} is not a setting; {hint}")
        return table


class ModelSettings(_Table):
    model: Name
    aliases: list[Name] = []
    device: DeviceName | None = None


class SttSettings(ModelSettings):
    precision: Name | None = None
    batch_size: PositiveInt | None = None
    short_windows: bool | None = None
    beam_size: Annotated[int, Field(ge=1, le=16)] | None = None
    runtime: Literal["auto", "ctranslate2"] = "auto"
    languages: list[Name] = []


class ReferenceSettings(_Table):
    audio: Name
    text: str = ""
    language: Name | None = None


class TtsSettings(ModelSettings):
    engine: Literal["piper", "kokoro", "coqui", "gpt-sovits"] | None = None
    voices: list[Name] = []
    voices_folder: Name | None = None
    vocoder: Name | None = None
    language: Name | None = None
    url: Url | None = None
    references: dict[Name, ReferenceSettings] = {}


class EncoderSettings(ModelSettings):
    precision: Name | None = None
    runtime: Literal["auto", "torch"] = "auto"
    trust_remote_code: bool = False
    prompts: dict[Literal["query", "document", "default"], Verbatim] = {}


class TokensSettings(ModelSettings):
    cosyvoice: Name | None = None
    voice: Name | None = None


class ChatSettings(_Table):
    url: Url
    model: Name | None = None
    aliases: list[Name] = []
    api_key: Key | None = None
    timeout: Seconds = 300

    @model_validator(mode="after")
    def _aliases_name_one_model(self) -> Self:
        if self.aliases and not self.model:
            raise ValueError("aliases need the model that they stand for")
        return self


class Settings(_Table):
    host: Name = "127.0.0.1"
    port: Port = 8000
    grpc_port: Port | None = None
    wyoming_port: Port | None = None
    device: DeviceName = "auto"
    log_format: Literal["text", "json"] = "text"

    api_key: Key | None = None
    api_keys: Annotated[list[Key], BeforeValidator(_listed)] = []
    api_key_file: Name | None = None
    open_metrics: bool = False
    open_listings: bool = False
    cors_origins: Annotated[
        list[Annotated[str, AfterValidator(_origin)]], BeforeValidator(_listed)
    ] = []

    stt: Models[SttSettings] | None = None
    """The default depends on the device."""
    tts: Models[TtsSettings] = [TtsSettings(model="rhasspy/piper-voices")]
    embedding: Models[EncoderSettings] = [
        EncoderSettings(model="sentence-transformers/all-MiniLM-L6-v2")
    ]
    rerank: Models[EncoderSettings] = [EncoderSettings(model="cross-encoder/ms-marco-MiniLM-L6-v2")]

    speech_tokens: Models[TokensSettings] = []
    chat: Annotated[list[ChatSettings], BeforeValidator(lambda value: _models(value, "url"))] = []
    chat_api_key: Key | None = None
    """For the servers whose tables have none."""

    normalize_text: bool = True
    pronunciations: Names = {}
    voice_aliases: Names = {}

    max_requests: PositiveInt = 256
    max_connections: PositiveInt = 64
    max_upload_bytes: PositiveInt = 2**30
    max_spool_bytes: PositiveInt = 8 * 2**30
    spool_folder: Name | None = None
    max_json_bytes: PositiveInt = 32 * 2**20
    max_audio_seconds: PositiveFloat = 12 * 3600
    max_speech_characters: PositiveInt = 100_000
    max_inputs: PositiveInt = 2048
    stall_seconds: Seconds = 60
    hung_seconds: Seconds = 300
    drain_seconds: Annotated[float, Field(ge=0)] = 25

    def all_keys(self) -> list[str]:
        """From all three settings."""
        keys = [key.get_secret_value() for key in (self.api_key, *self.api_keys) if key]
        return keys + (_read_keys(Path(self.api_key_file)) if self.api_key_file else [])


def _read_keys(path: Path) -> list[str]:
    """A file without keys is an error, since it would leave the server open."""
    keys = []
    for number, line in enumerate(read_text(path.expanduser()).split("\n"), 1):
        if key := re.sub(r"(^|\s)#.*", "", line).strip():
            try:
                keys.append(_header_safe(SecretStr(key)).get_secret_value())
            except ValueError as error:
                raise StartupError(f"Line {number} of {path} is not a key: {error}") from None
    if not keys:
        raise StartupError(f"{path} has no keys. Put one on each line.")
    return keys


def load_settings(flags: Mapping[str, str], environment: Mapping[str, str]) -> Settings:
    """`flags` holds only those that were given. An empty variable counts as unset."""
    given: dict[str, tuple[Any, str]] = {}  # each key's value, and where it came from
    path = flags.get("config") or environment.get(f"{PREFIX}CONFIG")
    if path:
        given |= {key: (value, f"{key} in {path}") for key, value in _read(Path(path)).items()}
    for key in Settings.model_fields:
        variable = PREFIX + key.upper()
        if value := environment.get(variable, "").strip():
            given[key] = value, variable
        if key in flags:
            given[key] = flags[key], "--" + key.replace("_", "-")
    try:
        return Settings.model_validate({key: value for key, (value, _) in given.items()})
    except ValidationError as error:
        problem = error.errors()[0]
        name, *inner = problem["loc"] or [""]
        source = given[str(name)][1] if name else path
        where = "".join(f", {f'entry {p + 1}' if isinstance(p, int) else p}" for p in inner)
        reason = problem["msg"].removeprefix("Value error, ")
        raise StartupError(f"Bad setting ({source}{where}): {reason}") from None


def _read(path: Path) -> dict[str, Any]:
    path = path.expanduser()
    try:
        table = {_key(key): value for key, value in tomllib.loads(read_text(path)).items()}
    except tomllib.TOMLDecodeError as error:
        raise StartupError(f"{path} is not valid TOML: {error}") from None
    for key in table.keys() & MODEL_KEYS:
        table[key] = [_beside(path, entry) for entry in _models(table[key])]
    for key in table.keys() & {"api_key_file", "spool_folder"}:
        if isinstance(table[key], str) and table[key].strip():
            table[key] = str(path.parent / Path(table[key].strip()).expanduser())
    return table


def _beside(config: Path, entry: Any) -> Any:
    """A relative path in the file is looked for beside the file, wherever the server starts."""
    if not isinstance(entry, dict):
        return entry

    def found(path: Any) -> Any:
        exists = isinstance(path, str) and path and (config.parent / path).exists()
        return str(config.parent / path) if exists else path

    entry = {_key(key): value for key, value in entry.items()}
    model, aliases = entry.get("model"), entry.get("aliases", [])
    entry |= {key: found(entry[key]) for key in entry.keys() & _PATH_KEYS}
    if entry.get("model") != model and isinstance(aliases, list):
        entry["aliases"] = [*aliases, model]
    if "url" not in entry and isinstance(entry.get("references"), dict):  # a server's are its own
        for reference in entry["references"].values():
            if isinstance(reference, dict) and "audio" in reference:
                reference["audio"] = found(reference["audio"])
    return entry
