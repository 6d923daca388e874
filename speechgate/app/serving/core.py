"""Builds the core's objects from the settings, and connects them to each other."""

import logging
import os

from speechgate.app.config.settings import Settings
from speechgate.app.config.sources import misspelt_variables
from speechgate.app.serving.configuration import Configuration
from speechgate.core.catalog import Catalog
from speechgate.core.chat.relay import ChatModels
from speechgate.core.gateway import Gateway
from speechgate.core.health import Health
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.keys import Keys
from speechgate.core.requests.metrics import Metrics
from speechgate.core.requests.monitor import Monitor
from speechgate.core.requests.registry import Registry
from speechgate.core.scheduling.devices import Schedulers
from speechgate.engines.retrieval import cl100k

log = logging.getLogger(__name__)


class Core:
    """Holds the core's objects. Only `app` sees it; each protocol gets just the parts it needs."""

    def __init__(self, settings: Settings, cores: int) -> None:
        for warning in misspelt_variables(os.environ):
            log.warning("%s", warning)
        given = Configuration.of(settings)
        _log_keys(given)
        self.settings = settings
        self.keys, self.limits = Keys(given.keys), given.limits
        self.metrics, self.registry = Metrics(), Registry()
        self.schedulers = Schedulers(cores, self.metrics.observe_batch)
        self.chat_models = ChatModels(given.upstreams)
        self.catalog = Catalog(
            self.schedulers, self.metrics, self.chat_models, settings.voice_aliases
        )
        self.health = Health(self.catalog, self.schedulers, settings.hung_seconds)
        self.admission = Admission(self.keys, self.limits, self.health, self.registry)
        self.monitor = Monitor(
            self.registry, self.catalog, self.schedulers, self.metrics, self.keys
        )
        self.gateway = Gateway(
            self.catalog,
            self.chat_models,
            self.schedulers.cpu,
            self.limits,
            given.speech,
            cl100k.decode,
            given.replacements,
        )

        self.registry.on_finish.append(self.metrics.observe_request)
        self.metrics.connections.set_function(lambda: self.admission.connections)
        self.metrics.healthy.set_function(self.health.is_healthy)

    def reconfigure(self, given: Configuration, models: Catalog) -> None:
        """The objects are changed in place, because ports and open sessions hold on to them."""
        old, new = self.settings, given.settings
        self.settings = new
        self.admission.replace_keys(given.keys)
        vars(self.limits).update(vars(given.limits))
        self.health.hung_seconds = new.hung_seconds
        self.catalog.adopt(models, new.voice_aliases)
        self.gateway.speech_options, self.gateway.replacements = given.speech, given.replacements
        if (new.chat, new.chat_api_key) != (old.chat, old.chat_api_key):
            self.chat_models.upstreams = given.upstreams
        _log_keys(given)


def _log_keys(given: Configuration) -> None:
    log.info("API keys: %s", len(given.keys) or "none, so every request is accepted")
