"""Turns settings into running engines: downloads, converts, loads and checks."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from speechgate.app.config.settings import Settings
from speechgate.app.loading.failures import reported
from speechgate.app.loading.plan import PlannedModel, plan
from speechgate.app.loading.proof import proven
from speechgate.app.loading.trial import try_loading
from speechgate.app.memory import free, freeze_heap
from speechgate.core.errors import StartupError
from speechgate.core.models import LoadedModel, ModelTask
from speechgate.core.scheduling.devices import Schedulers
from speechgate.core.tts.synthesizer import Synthesizer
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import Device, choose_device

log = logging.getLogger(__name__)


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
    planned = plan(settings, _device_chooser(cores))
    loads = _download(planned, retry_optional)
    return [
        DownloadedModel(each.task, each.settings, loads[each]) for each in planned if each in loads
    ]


class Loader:
    """Loads a server's models at start-up, and at a reload those that have changed."""

    def __init__(self, cores: int, schedulers: Schedulers) -> None:
        self._device, self._schedulers = _device_chooser(cores), schedulers
        self._given_up: set[Hashable] = set()
        """The optional models that failed. A reload does not wait for them to fail again."""

    def load(self, settings: Settings) -> list[LoadedModel[Any]]:
        identities = _identities(planned := plan(settings, self._device))
        loaded = {}
        for model, load in _download(planned, retry=False).items():
            with reported(model, model.optional):
                loaded[model] = self._loaded(model, load, identities[model])
        freeze_heap()
        return self._linked(settings, identities, loaded)

    def reload(
        self, settings: Settings, current: Sequence[LoadedModel[Any]]
    ) -> list[LoadedModel[Any]]:
        """The result shares the engines that have not changed. A failure closes the new ones."""
        identities = _identities(planned := plan(settings, self._device))
        loaded, kept = {}, {each.identity: each for each in current}
        with ExitStack() as on_failure:
            for model in _optional_last(planned):
                identity, name = identities[model], model.settings.model
                # The server never goes without a default model that it has now.
                optional = model.optional and all(each.name != name for each in current)
                if identity in kept:
                    loaded[model] = kept[identity]
                elif not (optional and identity in self._given_up):
                    with reported(model, optional):
                        try_loading(model, settings.log_format)
                        loaded[model] = self._loaded(model, model.prepare(), identity)
                        on_failure.callback(free, loaded[model].engine)
            models = self._linked(settings, identities, loaded)
            on_failure.pop_all()
        if any(each.identity not in kept for each in models):
            freeze_heap()
        return models

    def _loaded(self, model: PlannedModel, load: Load, identity: Hashable) -> LoadedModel[Any]:
        engine, name = proven(model, load), model.settings.model
        backend = engine.device, engine.precision, engine.framework
        log.info("Loaded %s model %s on %s in %s, with %s", model.task, name, *backend)
        scheduler = self._schedulers.of(engine)
        return LoadedModel(model.task, name, (), engine, scheduler, identity=identity)

    def _linked(
        self,
        settings: Settings,
        identities: Mapping[PlannedModel, Hashable],
        loaded: Mapping[PlannedModel, LoadedModel[Any]],
    ) -> list[LoadedModel[Any]]:
        """The models in the order of the settings, with their aliases and fallbacks."""
        self._given_up |= {identities[model] for model in identities.keys() - loaded.keys()}
        named, models = {}, []
        for model, each in loaded.items():
            aliases = [*dict.fromkeys([*model.settings.aliases, *each.engine.aliases])]
            named[each.task, each.name] = replace(each, aliases=aliases, fallback=None)
        for model in (each for each in identities if each in loaded):
            fallback = named.get((model.task, model.fallback or ""))
            models.append(replace(named[model.task, model.settings.model], fallback=fallback))
            with reported(model):
                model.settings.check_loaded(models[-1].engine, fallback and fallback.engine)
        synthesizers = [each.engine for each in models if each.task is ModelTask.TTS]
        _check_voice_aliases(settings.voice_aliases, synthesizers)
        return models


def _check_voice_aliases(aliases: Mapping[str, str], engines: Sequence[Synthesizer]) -> None:
    for alias, voice in aliases.items():
        if engines and not any(engine.language_of(voice) for engine in engines):
            loaded = [name for engine in engines for name in engine.voices]
            raise StartupError(
                f"The voice alias {alias} names {voice}, which is not loaded. "
                f"Use one of {', '.join(loaded[:20])}."
            )


def _device_chooser(cores: int) -> Callable[[str, bool], Device]:
    """A GPU is probed once. Later its free memory would leave out our own models, and so change
    the choice of device and of default model.
    """
    return cache(lambda name, on_torch: choose_device(name, cores, on_torch))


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
