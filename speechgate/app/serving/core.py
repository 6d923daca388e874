"""Builds the core's objects from the settings, and connects them to each other."""

import logging
import os
from dataclasses import fields

from speechgate.app.config.settings import ChatSettings, Settings
from speechgate.app.config.sources import misspelt_variables
from speechgate.core.catalog import Catalog
from speechgate.core.chat.relay import ChatModels, Upstream
from speechgate.core.gateway import Gateway
from speechgate.core.health import Health
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.keys import Keys
from speechgate.core.requests.limits import Limits
from speechgate.core.requests.metrics import Metrics
from speechgate.core.requests.monitor import Monitor
from speechgate.core.requests.registry import Registry
from speechgate.core.scheduling.devices import Schedulers
from speechgate.core.tts.speech import SpeechOptions
from speechgate.engines.chat.llm_server import LlmServer
from speechgate.engines.retrieval import cl100k
from speechgate.text.replacements import Replacements
from speechgate.text.speakable import Dictionary

log = logging.getLogger(__name__)


class Core:
    """Holds the core's objects. Only `app` sees it; each protocol gets just the parts it needs."""

    def __init__(self, settings: Settings, cores: int) -> None:
        for warning in misspelt_variables(os.environ):
            log.warning("%s", warning)
        self.keys = Keys(keys := settings.all_keys())
        log.info("API keys: %s", len(set(keys)) or "none, so every request is accepted")
        self.limits = _limits(settings)
        self.metrics, self.registry = Metrics(), Registry()
        self.schedulers = Schedulers(cores, self.metrics.observe_batch)
        self.chat_models = ChatModels([_upstream(each, settings) for each in settings.chat])
        self.catalog = Catalog(
            self.schedulers, self.metrics, self.chat_models, settings.voice_aliases
        )
        self.health = Health(self.catalog, self.schedulers, settings.hung_seconds)
        self.admission = Admission(self.keys, self.limits, self.health, self.registry)
        self.monitor = Monitor(self.registry, self.catalog, self.schedulers, self.metrics)
        speech = SpeechOptions(
            settings.normalize_text, Dictionary(settings.pronunciations), settings.voice_aliases
        )
        self.gateway = Gateway(
            self.catalog,
            self.chat_models,
            self.schedulers.cpu,
            self.limits,
            speech,
            cl100k.decode,
            Replacements(settings.replacements),
        )

        self.registry.on_finish.append(self.metrics.observe_request)
        self.metrics.connections.set_function(lambda: self.admission.connections)
        self.metrics.healthy.set_function(self.health.is_healthy)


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
