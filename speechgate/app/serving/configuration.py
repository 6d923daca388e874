"""What the core is given from the settings, other than its models."""

from dataclasses import dataclass, fields
from typing import Self

from speechgate.app.config.settings import ChatSettings, Settings
from speechgate.core.chat.relay import Upstream
from speechgate.core.requests.keys import Key
from speechgate.core.requests.limits import Limits
from speechgate.core.tts.speech import SpeechOptions
from speechgate.engines.chat.llm_server import LlmServer
from speechgate.text.replacements import Replacements
from speechgate.text.speakable import Dictionary


@dataclass(frozen=True)
class Configuration:
    """Building one reads files and can fail. Putting it in force does neither."""

    settings: Settings
    keys: list[Key]
    limits: Limits
    upstreams: list[Upstream]
    speech: SpeechOptions
    replacements: Replacements

    @classmethod
    def of(cls, settings: Settings) -> Self:
        dictionary = Dictionary(settings.pronunciations)
        return cls(
            settings,
            settings.accepted_keys(),
            _limits(settings),
            [_upstream(each, settings) for each in settings.chat],
            SpeechOptions(settings.normalize_text, dictionary, settings.voice_aliases),
            Replacements(settings.replacements),
        )


def _limits(settings: Settings) -> Limits:
    values = {each.name: getattr(settings, each.name) for each in fields(Limits)}
    if "max_memory_bytes" not in settings.model_fields_set:
        # Raising max_json_bytes must be enough to let a body of that size in.
        values["max_memory_bytes"] = max(settings.max_memory_bytes, 2 * settings.max_json_bytes)
    return Limits(**values)


def _upstream(table: ChatSettings, settings: Settings) -> Upstream:
    key = table.api_key or settings.chat_api_key
    server = LlmServer(table.url, key.get_secret_value() if key else None, table.timeout)
    return Upstream(server, table.model, table.aliases)
