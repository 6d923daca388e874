"""The Whisper recognizer: decodes each clip, acts on the guard's verdict, and times the words."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechgate.audio.windows import Window, blank_window
from speechgate.core.engine import CPU_STEP, Step
from speechgate.core.stt.recognizer import (
    Clip,
    Confidence,
    Context,
    Hypothesis,
    Recognition,
    RecognitionOptions,
    Recognizer,
    compression_ratio,
)
from speechgate.core.stt.spelling import with_keywords
from speechgate.engines.runtime.devices import Device
from speechgate.engines.stt.whisper import languages
from speechgate.engines.stt.whisper.alignment import timed_words
from speechgate.engines.stt.whisper.continuous import ContinuousRuntime
from speechgate.engines.stt.whisper.ct2.runtime import Ct2Runtime
from speechgate.engines.stt.whisper.files import WhisperFiles
from speechgate.engines.stt.whisper.guard import Split, find_skip, judge, may_skip
from speechgate.engines.stt.whisper.respelling import respelled
from speechgate.engines.stt.whisper.runtime import (
    BEAMS,
    STEP,
    Attempt,
    Generated,
    Runtime,
    most_likely,
)
from speechgate.engines.stt.whisper.vocabulary import Vocabulary
from speechgate.text.chinese import CHINESE, in_script, script_for, words_in_script
from speechgate.text.languages import language_code

_CPU_BATCH = 4
"""In 30 s windows. A larger batch gains little, since every row reads its own cross-attention KV
cache for each token."""
_CPU_SLOTS_PER_WINDOW = 4
"""There are more slots than full windows in a batch, because most clips are shorter and some slots
are reserved for live turns."""
_MAX_COPIED_BYTES = 160e6
"""A model up to this size, such as whisper-base, is loaded a second time with one thread.

ONNX Runtime fixes a session's thread count when it opens, and sessions cannot share packed weights,
so running on one core takes a second copy.
"""


_Attempts = Generator[Attempt, Generated, list[Hypothesis]]


@dataclass(eq=False)
class WhisperJob:
    attempts: _Attempts
    row: Any = None
    """The runtime's job, while an attempt is on the device."""
    generated: Any = None
    """The last attempt's result."""


class Whisper(Recognizer):
    longest_window = 28.0
    """The model takes 30 s, and needs some silence after the last word."""

    def __init__(
        self,
        files: WhisperFiles,
        device: Device,
        batch_size: int | None = None,
        expected: Sequence[str] = (),
        short_windows: bool | None = None,
        beam_size: int | None = None,
    ) -> None:
        """`short_windows` pads clips to less than 30 s."""
        self._vocabulary = vocabulary = Vocabulary(files.folder)
        self.languages = (
            ["en"] if files.english_only else sorted(vocabulary.language_tokens) or ["en"]
        )
        self.translates = files.translates and len(self.languages) > 1
        self.expected_languages = [language_code(each) or each for each in expected]
        self._default_script = next(filter(None, map(script_for, expected)), None)

        self._beam_size, self._on_gpu = beam_size, device.gpu is not None
        by_default = files.measured and not device.gpu
        self._short_windows = by_default if short_windows is None else short_windows
        # On a CPU, padding each stretch to 30 s to detect its language would take too long.
        self._short_detection = not device.gpu and files.runtime != "torch"
        self.lanes = 1 if files.runtime == "torch" else device.lanes
        self._runtime = runtime = self._open(files, device, batch_size)
        self._one_core = runtime
        if files.onnx and device.threads > 1 and _size(files.onnx) <= _MAX_COPIED_BYTES:
            self._one_core = self._open(files, Device(1), batch_size)
            self.runs_per_core = True
        self.framework, self.precision = files.runtime, files.precision
        self.device, self.threads = device.name, device.threads
        self.batch_size, self.slots = runtime.batch_size * self.lanes, runtime.slots
        self.bulk_slots = min(self.batch_size, self.slots - self.slots // 4)

    def _open(self, files: WhisperFiles, device: Device, batch_size: int | None) -> Runtime:
        vocabulary = self._vocabulary
        if files.runtime == "ctranslate2":
            return Ct2Runtime(files, vocabulary, device, batch_size)
        slots = batch_size
        if not device.gpu:
            batch_size = batch_size or _CPU_BATCH
            slots = _CPU_SLOTS_PER_WINDOW * batch_size * self.lanes
        if files.onnx:
            from speechgate.engines.stt.whisper.onnx.network import OnnxNetwork

            assert batch_size and slots
            network = OnnxNetwork(files.onnx, vocabulary, device.threads, files.precision)
            return ContinuousRuntime(network, vocabulary, batch_size, slots, on_gpu=False)
        from speechgate.engines.stt.whisper.torch.network import TorchNetwork

        beams = self._beam_size or BEAMS
        on_torch = TorchNetwork(files, vocabulary, device, slots, beams, self._short_windows)
        slots, on_gpu = on_torch.slots, device.gpu is not None
        return ContinuousRuntime(on_torch, vocabulary, batch_size or slots, slots, on_gpu)

    def warm_up(self) -> None:
        if not self._on_gpu:
            return
        clip = Clip(blank_window(1), RecognitionOptions(tuple(self.languages), timed=True))
        self._runtime.warm_up(self._first_attempt(clip))
        self.batch_size = self._runtime.batch_size * self.lanes

    def recognize(self, window: Window, context: Context) -> Recognition[list[Hypothesis]]:
        return languages.recognize(self, window, context)

    def start(self, clip: Clip) -> WhisperJob:
        return WhisperJob(self._transcribe(clip))

    def plan(self, job: WhisperJob) -> Step:
        return self._runtime.plan(job.row) if job.row else CPU_STEP

    def step(self, jobs: Sequence[WhisperJob]) -> list[list[Hypothesis] | None]:
        return self._step(jobs, self._runtime)

    def step_on_one_core(self, jobs: Sequence[WhisperJob]) -> list[list[Hypothesis] | None]:
        return self._step(jobs, self._one_core)

    def release(self, job: WhisperJob) -> None:
        if job.row:
            self._runtime.release(job.row)

    def _step(self, jobs: Sequence[WhisperJob], runtime: Runtime) -> list[list[Hypothesis] | None]:
        if not jobs[0].row:
            return [self._between_attempts(job) for job in jobs]
        for job, generated in zip(jobs, runtime.step([job.row for job in jobs]), strict=True):
            if generated:
                job.row, job.generated = None, generated
        return [None] * len(jobs)

    def _first_attempt(self, clip: Clip) -> Attempt:
        aligns = clip.options.timed or may_skip(clip)
        short = self._short_windows or (clip.options.language_only and self._short_detection)
        return Attempt(clip, short, self._beam_size, aligns)

    def _between_attempts(self, job: WhisperJob) -> list[Hypothesis] | None:
        """The CPU step: judge the attempt that has finished, and prepare the next."""
        try:
            job.row = self._runtime.prepare(job.attempts.send(job.generated))
        except StopIteration as stop:
            return [*stop.value]
        return None

    def _transcribe(self, clip: Clip) -> _Attempts:
        verdict: Hypothesis | Attempt | Split | None = self._first_attempt(clip)
        while isinstance(verdict, Attempt):
            verdict = self._judge(verdict, (yield verdict))
        if not isinstance(verdict, Split):
            return [with_keywords(verdict, clip.options.keywords)] if verdict else []
        first, second = (Clip(part, clip.options) for part in clip.window.split(verdict.near))
        return (yield from self._transcribe(first)) + (yield from self._transcribe(second))

    def _judge(self, attempt: Attempt, generated: Generated) -> Hypothesis | Attempt | Split | None:
        if attempt.clip.options.language_only:
            window, found = attempt.clip.window, generated.languages
            return Hypothesis("", most_likely(found), window.start, window.end, languages=found)
        verdict = judge(attempt, generated, self._vocabulary)
        return (
            self._to_hypothesis(attempt.clip, verdict)
            if isinstance(verdict, Generated)
            else verdict
        )

    def _to_hypothesis(self, clip: Clip, generated: Generated) -> Hypothesis | Split:
        """The hypothesis with its word times, or a split if the alignment shows skipped speech."""
        window, language = clip.window, most_likely(generated.languages)
        text_language = "en" if clip.options.translate else language
        aligned = generated.align() if generated.align else None
        if aligned and may_skip(clip):
            texts = [self._vocabulary.text([token]) for token in generated.tokens]
            skip = find_skip(window, [edge * STEP for edge in aligned.edges], texts)
            if skip is not None:
                return Split(skip)
        if generated.prompted:
            generated = respelled(
                self._vocabulary, generated, text_language, clip.options.translate
            )
            aligned = generated.align() if generated.align and clip.options.timed else None
        tokens, words = generated.tokens, []
        if aligned and clip.options.timed:
            words = timed_words(self._vocabulary, window, tokens, text_language, aligned)
        text = self._vocabulary.text(tokens)
        confidence = Confidence(
            generated.avg_logprob,
            generated.no_speech_prob,
            compression_ratio(text),
            generated.temperature,
        )
        if language in CHINESE and (script := clip.options.script or self._default_script):
            text, words = in_script(text, script), words_in_script(words, script)
        times = window.start, window.end
        return Hypothesis(
            text, language, *times, words, confidence, generated.languages, len(tokens)
        )


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())
