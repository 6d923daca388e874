"""Turns settings into running engines: downloads, converts, loads and checks."""

import logging
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from speechgate.app.config.settings import Settings
from speechgate.app.loading.failures import reported
from speechgate.app.loading.links import check_voice_aliases, link_fallback
from speechgate.app.loading.plan import PlannedModel, plan
from speechgate.app.loading.proof import proven
from speechgate.app.loading.trial import try_loading
from speechgate.app.serving.memory import freeze_heap
from speechgate.core.catalog import Catalog
from speechgate.core.engine import Model
from speechgate.core.models import ModelTask
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import choose_device

log = logging.getLogger(__name__)

_Engine = Model[Any, Any]


@dataclass(frozen=True)
class DownloadedModel:
    """A model whose files are all on the disk."""

    task: ModelTask
    settings: ModelSettings
    load: Load


def pull(settings: Settings, cores: int, retry_optional: bool = False) -> list[DownloadedModel]:
    """Download and convert every configured model.

    `retry_optional` retries optional downloads that failed earlier. The pull command sets it.
    """
    planned = Loader(cores).plan(settings)
    loads = _download(planned, retry_optional)
    return [
        DownloadedModel(each.task, each.settings, loads[each]) for each in planned if each in loads
    ]


def load(catalog: Catalog, settings: Settings, cores: int) -> None:
    """Load the models of a process that will not reload them."""
    Loader(cores).load(catalog, settings)


class Loader:
    """Loads a server's models at start-up, and at a reload those that have changed."""

    def __init__(self, cores: int) -> None:
        # A GPU is probed once. Later its free memory would leave out our own models, and so change
        # the choice of device and of default model.
        self._device = cache(lambda name, on_torch: choose_device(name, cores, on_torch))
        self._engines = WeakValueDictionary[Hashable, _Engine]()
        """The engines that are in memory, by their models' identities."""
        self._given_up: set[Hashable] = set()
        """The optional models that failed. A reload does not wait for them to fail again."""

    def plan(self, settings: Settings) -> list[PlannedModel]:
        return plan(settings, self._device)

    def load(self, catalog: Catalog, settings: Settings) -> None:
        """Load every model into the catalog, and mark it loaded once all of them have passed."""
        identities = _identities(planned := self.plan(settings))
        loads, engines = _download(planned, retry=False), {}
        for model, load in loads.items():
            with reported(model, model.optional):
                engines[model] = _loaded(model, load)
        self._fill(catalog, settings, identities, engines)
        freeze_heap()
        catalog.loaded = True

    def reload(self, catalog: Catalog, settings: Settings) -> Catalog:
        """Return a draft for `catalog` to adopt. It shares the engines that have not changed."""
        identities = _identities(planned := self.plan(settings))
        engines = {}
        for model in _optional_last(planned):
            # The server never goes without a default model that it has now.
            optional = model.optional and all(each.name != model.settings.model for each in catalog)
            if engine := self._engines.get(identities[model]):
                engines[model] = engine
            elif not (optional and identities[model] in self._given_up):
                with reported(model, optional):
                    try_loading(model, settings.log_format)
                    engines[model] = _loaded(model, model.prepare())
        self._fill(draft := catalog.draft(), settings, identities, engines)
        return draft

    def _fill(
        self,
        catalog: Catalog,
        settings: Settings,
        identities: Mapping[PlannedModel, Hashable],
        engines: Mapping[PlannedModel, _Engine],
    ) -> None:
        for model, identity in identities.items():
            if engine := engines.get(model):
                self._engines[identity] = engine
                aliases = [*dict.fromkeys([*model.settings.aliases, *engine.aliases])]
                catalog.add(model.task, model.settings.model, aliases, engine)
            else:
                self._given_up.add(identity)
        for model in engines:
            link_fallback(catalog, model)
        check_voice_aliases(settings.voice_aliases, engines.values())


def _identities(planned: list[PlannedModel]) -> dict[PlannedModel, Hashable]:
    """Take these before loading, so that a file that changes meanwhile is loaded next time."""
    identities = {}
    for model in planned:
        with reported(model):
            identities[model] = model.identity()
    return identities


def _optional_last(planned: list[PlannedModel]) -> list[PlannedModel]:
    """In this order, it is an optional model that goes without if memory runs out."""
    return sorted(planned, key=lambda model: model.optional)


def _download(planned: list[PlannedModel], retry: bool) -> dict[PlannedModel, Load]:
    loads = {}
    for model in _optional_last(planned):
        with reported(model, model.optional):
            loads[model] = model.prepare(retry, check_memory=not retry)
    return loads


def _loaded(model: PlannedModel, load: Load) -> _Engine:
    engine = proven(model, load)
    backend = engine.device, engine.precision, engine.framework
    log.info("Loaded %s model %s on %s in %s, with %s", model.task, model.settings.model, *backend)
    return engine
