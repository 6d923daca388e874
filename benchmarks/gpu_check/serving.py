"""The server's own scheduler and engine, without the HTTP, decoding and voice detection."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.gpu_check.generated import forced_length
from benchmarks.gpu_check.workload import Utterance
from speechgate.audio.vad import FRAME
from speechgate.audio.windows import Window
from speechgate.core.errors import StartupError
from speechgate.core.requests.record import Record
from speechgate.core.scheduling.scheduler import Scheduler
from speechgate.core.stt.recognizer import Clip, Hypothesis, RecognitionOptions, Recognizer
from speechgate.engines.runtime.devices import Device
from speechgate.engines.stt.whisper.engine import Whisper
from speechgate.engines.stt.whisper.files import prepare
from speechgate.engines.stt.whisper.guard import Split
from speechgate.engines.stt.whisper.runtime import Attempt, Generated

_SPEECH_PROBABILITY = 0.45
"""Replaces the voice detector's output. At this value the check for skipped speech never fires."""


class _ForcedAttempt(Attempt):
    @property
    def token_limit(self) -> int:
        return forced_length(len(self.clip.window.samples))


class _UnsplicedWhisper(Whisper):
    """Gives a prompted decoding whole, so that one pass of another implementation can score it."""

    def _to_hypothesis(self, clip: Clip, generated: Generated) -> Hypothesis | Split:
        return super()._to_hypothesis(clip, generated.prompted or generated)


class _ForcedWhisper(_UnsplicedWhisper):
    """Stops at a set length and never retries: random weights give endless, invalid text."""

    def _first_attempt(self, clip: Clip) -> Attempt:
        return _ForcedAttempt(**vars(super()._first_attempt(clip)))

    def _judge(self, attempt: Attempt, generated: Generated) -> Hypothesis | Split:
        return self._to_hypothesis(attempt.clip, generated)


def load_whisper(folder: Path, device: Device, precision: str | None, forced: bool) -> Whisper:
    files = prepare(str(folder), device, precision, "torch")
    return (_ForcedWhisper if forced else _UnsplicedWhisper)(files, device, short_windows=False)


class Serving:
    def __init__(self, engine: Recognizer, device: Device, language: str) -> None:
        self.engine = engine
        if language not in self.engine.languages:
            raise StartupError(f"The model does not know the language {language!r}.")
        self.engine.warm_up()
        self.options = RecognitionOptions((language,))
        cpu = Scheduler(device.cores)
        self._scheduler = Scheduler(1, cpu=cpu) if device.gpu else cpu

    async def transcribe(self, utterance: Utterance, **changes: object) -> list[Hypothesis]:
        samples = utterance.samples
        window = Window(
            0, samples, np.full(-(-len(samples) // FRAME), _SPEECH_PROBABILITY, np.float32)
        )
        job = self.engine.start(Clip(window, replace(self.options, **changes)))
        record = Record(
            "gpu-check", model=type(self.engine).__name__, audio_seconds=utterance.seconds
        )
        return await self._scheduler.submit(self.engine, job, record)
