"""The Parakeet recognizer. A job makes its features, is encoded, is decoded, and gets its words."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np

from speechgate.audio.audible import Audible
from speechgate.audio.windows import blank_window
from speechgate.core.engine import CPU_STEP, STEP_SECONDS, Step
from speechgate.core.errors import GatewayError
from speechgate.core.stt.recognizer import Clip, Hypothesis, RecognitionOptions, Recognizer
from speechgate.engines.runtime.devices import Device, largest_batch
from speechgate.engines.stt.parakeet import search
from speechgate.engines.stt.parakeet.config import SUBSAMPLING
from speechgate.engines.stt.parakeet.ending import without_invented_ending
from speechgate.engines.stt.parakeet.features import features
from speechgate.engines.stt.parakeet.files import ParakeetFiles
from speechgate.engines.stt.parakeet.keywords import Keywords
from speechgate.engines.stt.parakeet.network import Encoding, Network, Scores
from speechgate.engines.stt.parakeet.onnx_network import OnnxNetwork
from speechgate.engines.stt.parakeet.vocabulary import Emitted, read_pieces, timed_words
from speechgate.text.identify import identify
from speechgate.text.languages import language_code

_MAX_GPU_BATCH, _GPU_BYTES_PER_WINDOW = 128, 150e6
_LENGTH_STEP = 4
"""Clips share an encoder pass if their lengths round up to the same multiple of these seconds."""
_ROUGH_TEMPO = 1.25
"""A rough reading hears the speech this much faster, which saves a fifth of the encoder's work."""


@dataclass(eq=False)
class ParakeetJob:
    clip: Clip
    encoding: Encoding = field(init=False)
    decoding: search.Search = field(init=False)
    paths: Sequence[search.Path] = ()
    """The input of the next decoder pass. It is empty until the job has been prepared."""
    emitted: Sequence[Emitted] | None = None

    @property
    def tempo(self) -> float:
        return _ROUGH_TEMPO if self.clip.options.rough else 1


class Parakeet(Recognizer):
    translates = takes_prompt = detects_language = False
    longest_window = 28.0
    draft_interval = 0.2

    def __init__(
        self, files: ParakeetFiles, device: Device, batch_size: int | None, expected: Sequence[str]
    ) -> None:
        """`expected` may have languages that the model lacks, which are left to its fallback."""
        self._config = config = files.config
        self._pieces = read_pieces(files.folder, config.vocabulary_size)
        self.languages = files.languages
        self.expected_languages = [language_code(each) or each for each in expected]
        self.device, self.threads, self.precision = device.name, device.threads, files.precision
        self._on_gpu = device.gpu is not None
        self._network: Network
        if files.onnx:
            self._network = OnnxNetwork(files.onnx, config, device.threads)
            # One window keeps a lane's cores busy, and clips in a batch would share an int8 scale.
            self.framework, self.lanes, self._batch = "onnxruntime", device.lanes, 1
        else:
            from speechgate.engines.stt.parakeet.torch_network import TorchNetwork

            self._network = TorchNetwork(files.folder, config, device.name, files.precision)
            if device.gpu and not batch_size:
                batch_size = device.batch_that_fits(_GPU_BYTES_PER_WINDOW, _MAX_GPU_BATCH)
            self.framework, self._batch = "torch", batch_size or 1
        self.batch_size = self._batch * self.lanes

    def warm_up(self) -> None:
        window = blank_window(self.longest_window if self._on_gpu else 1)
        clip = Clip(window, RecognitionOptions(tuple(self.languages)))
        self._batch = largest_batch(
            self._batch, lambda size: self.run([self.start(clip) for _ in range(size)])
        )
        self.batch_size = self._batch * self.lanes
        identify("", self.languages)

    def start(self, clip: Clip) -> ParakeetJob:
        return ParakeetJob(clip)

    def plan(self, job: ParakeetJob) -> Step:
        if not job.paths or job.emitted is not None:
            return CPU_STEP
        if job.encoding.done:
            return Step("decode", capacity=self._batch, mixes_priorities=self._on_gpu)
        length = _LENGTH_STEP * math.ceil(job.clip.window.seconds / _LENGTH_STEP)
        capacity = self._batch * (self.longest_window if self._on_gpu else length)
        return Step("encode", length, length, capacity, inputs=0)

    def step(self, jobs: Sequence[ParakeetJob]) -> list[list[Hypothesis] | None]:
        if not jobs[0].paths or jobs[0].emitted is not None:
            return [self._on_cpu(job) for job in jobs]
        advance = self._decode_once if jobs[0].encoding.done else self._encode_once
        deadline, unfinished = time.monotonic() + STEP_SECONDS, list(jobs)
        while (unfinished := advance(unfinished)) and time.monotonic() < deadline:
            pass
        return [None] * len(jobs)

    def _on_cpu(self, job: ParakeetJob) -> list[Hypothesis] | None:
        """A job's first step and its last."""
        if job.emitted is None:
            self._prepare(job)
            return None
        words = timed_words(self._pieces, job.emitted, job.clip.window, job.tempo)
        words = without_invented_ending(words, job.clip.window)
        if job.clip.options.rough:  # its longer frames reach further into the pauses
            audible = Audible(job.clip.window)
            spans = [audible.trim(word.start, word.end) for word in words]
            words = [replace(w, start=a, end=b) for w, (a, b) in zip(words, spans, strict=True)]
        return [Hypothesis.from_words(words, job.clip.window, self.languages)] if words else []

    def _prepare(self, job: ParakeetJob) -> None:
        values = features(job.clip.window.samples, self._config.mel_bins, job.tempo)
        frames = math.ceil(len(values) / SUBSAMPLING)
        if keywords := job.clip.options.keywords:
            job.decoding = search.beam_search(
                self._config, frames, Keywords(keywords), self._pieces
            )
        else:
            job.decoding = search.greedy(self._config, frames)
        job.encoding, job.paths = Encoding(values), next(job.decoding)

    def _encode_once(self, jobs: list[ParakeetJob]) -> list[ParakeetJob]:
        """Run the next part of the encoder, and return the jobs that are not yet fully encoded."""
        self._network.encode([job.encoding for job in jobs])
        return [job for job in jobs if not job.encoding.done]

    def _decode_once(self, jobs: list[ParakeetJob]) -> list[ParakeetJob]:
        """Run one decoder pass, and return the jobs that have not finished."""
        rows = [(job.encoding.values[p.frame], p.token, p.state) for job in jobs for p in job.paths]
        frames, tokens, states = map(np.array, zip(*rows, strict=True))
        candidates = search.CANDIDATES if any(job.clip.options.keywords for job in jobs) else 1
        scores = self._network.decode(frames, tokens, states, candidates)
        if not np.isfinite(scores.logprobs[:, 0]).all():
            raise GatewayError('Parakeet gave values that are not finite. Use precision "float32".')
        for job, end in zip(jobs, [*accumulate(len(job.paths) for job in jobs)], strict=True):
            own = Scores._make(each[end - len(job.paths) : end] for each in scores)
            try:
                job.paths = job.decoding.send(own)
            except StopIteration as stop:
                job.emitted = stop.value
        return [job for job in jobs if job.emitted is None]
