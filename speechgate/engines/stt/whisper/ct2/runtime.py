"""Whisper on CTranslate2. Its `generate` cannot be paused, so an attempt is a job of one step."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.audio.mel import padded_log_mel
from speechgate.core.device_errors import retry_leftover
from speechgate.core.engine import Step
from speechgate.engines.runtime.devices import Device, largest_batch
from speechgate.engines.stt.whisper.files import WhisperFiles
from speechgate.engines.stt.whisper.runtime import (
    FULL_WINDOW,
    Aligned,
    Attempt,
    Generated,
    Runtime,
    most_likely,
    renormalized,
)
from speechgate.engines.stt.whisper.vocabulary import Vocabulary
from speechgate.engines.stt.whisper.weights import corrected_config

_CPU_BATCH, _MAX_GPU_BATCH = 8, 32


class Ct2Job(NamedTuple):
    attempt: Attempt
    mel: Floats
    context: list[int]


class Ct2Runtime(Runtime):
    def __init__(
        self, files: WhisperFiles, vocabulary: Vocabulary, device: Device, batch_size: int | None
    ) -> None:
        import ctranslate2

        options = device.ctranslate2_options(files.precision)
        with _with_usable_heads(files.folder) as folder:
            self._model = ctranslate2.models.Whisper(str(folder), **options)
        self._vocabulary = vocabulary
        if device.gpu and not batch_size:
            weights = (files.folder / "model.bin").stat().st_size
            batch_size = device.batch_that_fits(100e6 + weights / 8, _MAX_GPU_BATCH)
        self.batch_size = batch_size or _CPU_BATCH

    def prepare(self, attempt: Attempt) -> Ct2Job:
        samples, length = attempt.clip.window.samples, attempt.seconds * SPEECH_RATE
        mel = padded_log_mel(samples, length, self._model.n_mels)
        return Ct2Job(attempt, mel, self._vocabulary.context(attempt.clip.options))

    def warm_up(self, attempt: Attempt) -> None:
        job = self.prepare(attempt)
        self.batch_size = largest_batch(
            self.batch_size, lambda size: retry_leftover(self.step, [job] * size)
        )

    def plan(self, job: Ct2Job) -> Step:
        """Jobs share a batch only if their window length, temperature and prompt length match."""
        attempt, options = job.attempt, job.attempt.clip.options
        key = attempt.seconds, options.temperature, options.language_only, len(job.context)
        return Step(group=key, cost=attempt.seconds, capacity=self.batch_size * FULL_WINDOW)

    def step(self, jobs: Sequence[Ct2Job]) -> list[Generated]:
        from ctranslate2 import StorageView

        encoded = self._model.encode(StorageView.from_array(np.stack([job.mel for job in jobs])))
        attempts = [job.attempt for job in jobs]
        probabilities = self._detect(encoded, [each.clip.options.languages for each in attempts])
        if attempts[0].clip.options.language_only:
            return [Generated([], languages) for languages in probabilities]
        decode = partial(self._decode, encoded, attempts, probabilities)
        plain = decode([[] for _ in jobs])
        if not jobs[0].context:
            return plain
        prompted = decode([job.context for job in jobs])
        return [replace(a, prompted=b) for a, b in zip(plain, prompted, strict=True)]

    def _decode(
        self,
        encoded: Any,
        attempts: list[Attempt],
        probabilities: list[dict[str, float]],
        contexts: list[list[int]],
    ) -> list[Generated]:
        tasks = [
            self._vocabulary.task(most_likely(languages), attempt.clip.options.translate)
            for attempt, languages in zip(attempts, probabilities, strict=True)
        ]
        results: dict[int, Generated] = {}
        widths = {
            at: each.beams(most_likely(probabilities[at])) for at, each in enumerate(attempts)
        }
        for width, rows, audio in _grouped(encoded, widths):
            prompts = [[*contexts[at], *tasks[at], self._vocabulary.no_timestamps] for at in rows]
            found = self._generate(audio, prompts, [attempts[at] for at in rows], width)
            for at, each in zip(rows, found, strict=True):
                results[at] = self._generated(each, attempts[at], probabilities[at])
        # Only the text without a prompt is checked for skipped speech.
        aligns = [each.clip.options.timed if contexts[0] else each.aligns for each in attempts]
        to_align = {at: tasks[at] for at in results if aligns[at] and results[at].tokens}
        for task, rows, audio in _grouped(encoded, to_align):
            tokens = [list(results[at].tokens) for at in rows]
            frames = [2 * attempts[at].audio_steps for at in rows]
            for at, each in zip(rows, self._model.align(audio, task, tokens, frames), strict=True):
                results[at] = replace(results[at], align=partial(self._aligned, each))
        return [results[at] for at in range(len(attempts))]

    def _aligned(self, result: Any) -> Aligned:
        if not result.alignments:
            raise RuntimeError("CTranslate2 could not align the words")
        positions, steps = np.array(result.alignments).T
        probabilities = result.text_token_probs
        firsts = np.searchsorted(positions, range(len(probabilities) + 1))
        edges = np.append(steps, steps[-1])[firsts].tolist()
        return Aligned(edges, [math.log(max(each, 1e-30)) for each in probabilities])

    def _detect(self, encoded: Any, candidates: list[tuple[str, ...]]) -> list[dict[str, float]]:
        if all(len(each) == 1 for each in candidates):
            return [{each[0]: 1.0} for each in candidates]
        return [
            renormalized(wanted, {token[2:-2]: probability for token, probability in found})
            for wanted, found in zip(candidates, self._model.detect_language(encoded), strict=True)
        ]

    def _generate(
        self, encoded: Any, prompts: list[list[int]], attempts: list[Attempt], beams: int
    ) -> Any:
        limit = max(attempt.token_limit for attempt in attempts)
        temperature = attempts[0].clip.options.temperature
        return self._model.generate(
            encoded,
            prompts,
            beam_size=beams,
            # CTranslate2 generates at most min(max_length / 2, max_length - prompt length) tokens.
            max_length=limit + max(limit, len(prompts[0])),
            return_scores=True,
            return_no_speech_prob=True,
            suppress_tokens=self._vocabulary.suppressed,
            sampling_topk=0 if temperature else 1,
            sampling_temperature=temperature or 1,
        )

    def _generated(self, found: Any, attempt: Attempt, languages: dict[str, float]) -> Generated:
        tokens = found.sequences_ids[0]
        return Generated(
            tokens=self._vocabulary.text_tokens(tokens[: attempt.token_limit]),
            languages=languages,
            temperature=attempt.clip.options.temperature,
            avg_logprob=found.scores[0] * len(tokens) / (len(tokens) + 1),  # with the end token
            no_speech_prob=found.no_speech_prob,
            ran_on=len(tokens) >= attempt.token_limit,
        )


def _grouped(encoded: Any, keys: dict[int, Any]) -> Iterator[tuple[Any, list[int], Any]]:
    """Each key, the rows that have it, and the encoder's output for those rows alone."""
    from ctranslate2 import DataType, Device, StorageView

    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    for row, key in keys.items():
        groups[key].append(row)
    whole = None
    for key, rows in groups.items():
        if len(rows) == encoded.shape[0]:
            yield key, rows, encoded
            continue
        # CTranslate2 cannot pick rows from its own tensors, so they pass through NumPy.
        if whole is None:
            whole = np.array(encoded.to(DataType.float32).to_device(Device.cpu))
        yield key, rows, StorageView.from_array(whole[rows])


@contextmanager
def _with_usable_heads(folder: Path) -> Iterator[Path]:
    """The model's folder, or links to its files beside a corrected config.

    CTranslate2 does not check the alignment heads, and one that is out of range ends the process.
    """
    if not (config := corrected_config(folder)):
        yield folder
        return
    with TemporaryDirectory() as name:
        for file in folder.iterdir():
            if file.name != "config.json":
                Path(name, file.name).symlink_to(file.resolve())
        Path(name, "config.json").write_text(json.dumps(config))
        yield Path(name)
