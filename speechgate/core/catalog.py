"""The catalog of models that this server offers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from speechgate.core.chat.relay import ChatModels
from speechgate.core.engine import Model
from speechgate.core.errors import NotReadyError
from speechgate.core.models import LoadedModel, ModelTask, NamedModel, find
from speechgate.core.requests.metrics import Metrics
from speechgate.core.scheduling.devices import Schedulers


class Voice(NamedTuple):
    name: str
    language: str
    model: str


class Catalog:
    """Start-up adds the models one by one. Until it has finished, looking one up is refused.

    A reload adds them to a `draft`, which the catalog then adopts whole.
    """

    def __init__(
        self,
        schedulers: Schedulers,
        metrics: Metrics | None,
        chat_models: ChatModels,
        voice_aliases: Mapping[str, str],
    ) -> None:
        self.loaded = False
        self._models: list[LoadedModel[Any]] = []
        self._schedulers, self._metrics = schedulers, metrics
        self._chat_models, self._voice_aliases = chat_models, voice_aliases

    def __iter__(self) -> Iterator[LoadedModel[Any]]:
        return iter(self._models)

    def add(
        self, task: ModelTask, name: str, aliases: Sequence[str], engine: Model[Any, Any]
    ) -> None:
        device = f"remote {name}" if engine.device == "remote" else engine.device
        engine.name = name
        model = LoadedModel(task, name, aliases, engine, self._schedulers.for_device(device))
        self._models.append(model)
        self._export_queues()

    def draft(self) -> "Catalog":
        """An empty catalog on the same schedulers, which nothing serves or measures."""
        return Catalog(self._schedulers, None, self._chat_models, {})

    def adopt(self, draft: "Catalog", voice_aliases: Mapping[str, str]) -> None:
        """Offer the draft's models from now on. Open requests keep the models that they have."""
        created = {each.engine: each.created for each in self}
        self._models = [
            replace(each, created=created.get(each.engine, each.created)) for each in draft
        ]
        self._voice_aliases = voice_aliases
        self._export_queues()

    def link(self, task: ModelTask, name: str, fallback: str | None) -> LoadedModel[Any]:
        """Give a model its fallback, if it has one, and return the model."""
        places = {each.name: at for at, each in enumerate(self._models) if each.task is task}
        at = places[name]
        if fallback:
            self._models[at] = replace(self._models[at], fallback=self._models[places[fallback]])
        return self._models[at]

    def require_loaded(self) -> None:
        if not self.loaded:
            raise NotReadyError("The models are still loading. Retry once /ready answers 200.")

    def find(self, task: ModelTask, name: str | None) -> LoadedModel[Any]:
        """The model that answers to `name`, or with no name the task's default."""
        return find(self.models(task), name, task)

    def models(self, task: ModelTask) -> list[LoadedModel[Any]]:
        """The task's models. The first is its default."""
        self.require_loaded()
        return [model for model in self._models if model.task is task]

    async def listing(self) -> list[NamedModel[Any]]:
        """Every model, including those that the LLM servers list."""
        self.require_loaded()
        return [*self._models, *await self._chat_models.all()]

    def voices(self, model: str | None) -> list[Voice]:
        """The voices and voice aliases of one speech model, or with no name of them all."""
        voices: dict[str, Voice] = {}
        for each in [self.find(ModelTask.TTS, model)] if model else self.models(ModelTask.TTS):
            own = {name: name for name in each.engine.voices}
            for name, voice in (own | dict(self._voice_aliases)).items():
                if language := each.engine.language_of(voice):
                    voices.setdefault(name, Voice(name, language, each.name))
        return [*voices.values()]

    def queues(self) -> list[dict[str, Any]]:
        """The queue of each model that has loaded so far."""
        return [model.queue() for model in self._models]

    def _export_queues(self) -> None:
        """A gauge holds on to its model, so the gauges of earlier models are removed."""
        if self._metrics:
            self._metrics.queued.clear()
            for model in self:
                self._metrics.queued.labels(model.name).set_function(partial(_waiting, model))


def _waiting(model: LoadedModel[Any]) -> float:
    return float(model.queue()["waiting"])
