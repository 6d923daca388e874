"""The one seam between the fronts and the engines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from speechgate.audio.reader import Recording
from speechgate.core import retrieval, speech
from speechgate.core.catalog import Served, Task, find
from speechgate.core.engine import Listening, Model
from speechgate.core.errors import NotReadyError
from speechgate.core.metrics import Metrics
from speechgate.core.registry import Record, Registry
from speechgate.core.scheduler import Chore, Scheduler
from speechgate.core.transcription import Transcription
from speechgate.core.voices import choose_speaker


@dataclass(frozen=True)
class Limits:
    requests: int
    audio_seconds: float
    inputs: int


class Gateway:
    """Owns the models, their schedulers and the record of requests.

    A front opens a `Record` with `registry.track`, then calls one of the task methods with it.
    Cancelling the calling task cancels the work.
    """

    def __init__(
        self,
        limits: Limits,
        speech_options: speech.SpeechOptions,
        decode_ids: retrieval.DecodeIds,
        cores: int,
    ) -> None:
        self.metrics = Metrics()
        self.registry = Registry(limits.requests, self.metrics.observe_request)
        self.models: list[Served[Any]] = []
        self.ready = False
        self.speech_options = speech_options
        self._limits, self._decode_ids = limits, decode_ids
        self._cpu = Scheduler(cores, self.metrics.observe_batch)
        self._schedulers = {"cpu": self._cpu}
        self._decode = partial(self._cpu.submit, Chore[Any]("decode", cores))
        self._tokenize = partial(self._cpu.submit, Chore[Any]("tokenize", cores))

    def add(self, task: Task, name: str, aliases: Sequence[str], engine: Model[Any, Any]) -> None:
        device = engine.device
        if device not in self._schedulers or device == "remote":  # each server has its own queue
            self._schedulers[device] = Scheduler(1, self.metrics.observe_batch)
        self.models.append(Served(task, name, aliases, engine, self._schedulers[device]))

    def watch(self, operation: str) -> None:
        """Report this operation's requests in flight, from zero on."""
        active = self.registry.active
        self.metrics.watch_in_flight(
            operation, lambda: sum(r.operation == operation for r in active)
        )

    def require_ready(self) -> None:
        if not self.ready:
            raise NotReadyError("The models are still loading. Retry once /ready answers 200.")

    def transcribe(
        self, record: Record, model: str | None, recording: Recording, listening: Listening
    ) -> Transcription:
        served = self._choose(record, Task.STT, model)
        limit = self._limits.audio_seconds
        return Transcription(served, self._decode, record, recording, listening, limit)

    def speak(
        self, record: Record, model: str | None, request: speech.SpeechRequest
    ) -> speech.Speech:
        """Unless the request names one of the loaded models, its voice may come from any."""
        models = [self._choose(record, Task.TTS, model)]
        if not models[0].is_named(model):
            models = [each for each in self.models if each.task is Task.TTS]
        options = self.speech_options
        speaker = choose_speaker(models, options.voice_aliases, request.voice, request.language)
        record.model = speaker.model.name
        return speech.Speech(speaker, record, request, options)

    async def embed(
        self, record: Record, model: str | None, request: retrieval.EmbedRequest
    ) -> retrieval.Encoded:
        served = self._choose(record, Task.EMBEDDING, model)
        retrieval.check_count(request.inputs, self._limits.inputs, "input")
        return await retrieval.embed(served, self._tokenize, record, request, self._decode_ids)

    async def rerank(
        self, record: Record, model: str | None, request: retrieval.RerankRequest
    ) -> retrieval.Encoded:
        served = self._choose(record, Task.RERANK, model)
        retrieval.check_count(request.documents, self._limits.inputs, request.param)
        return await retrieval.rerank(served, self._tokenize, record, request)

    def _choose(self, record: Record, task: Task, name: str | None) -> Served[Any]:
        self.require_ready()
        served = find(self.models, name, task)
        record.model = served.name
        return served
