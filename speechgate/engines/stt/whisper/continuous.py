"""Continuous batching: rows of any language, prompt and length join and leave between steps.

A row is one attempt at transcribing one window of audio.
"""

import math
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from speechgate.core.engine import STEP_SECONDS, Step
from speechgate.core.errors import NotFiniteError
from speechgate.engines.runtime.devices import largest_batch
from speechgate.engines.stt.whisper import search
from speechgate.engines.stt.whisper.alignment import token_edges
from speechgate.engines.stt.whisper.network import Cache, Feed, Network, Scores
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


class _Decoded(NamedTuple):
    languages: dict[str, float]
    no_speech_prob: float
    task_cells: range
    path: search.Path


@dataclass(eq=False)
class Row:
    attempt: Attempt
    seconds: int
    cache: Cache
    decoding: Generator[Feed, Scores, _Decoded]
    feed: Feed
    """The tokens for the next decoder pass. They are kept if it fails, so it can be retried."""
    decoded: _Decoded | None = None
    context: Sequence[int] = ()
    """The prompt and keywords, for a second decoding that reuses the encoder's output."""
    plain: Generated | None = None
    """The result of the first decoding, while the second runs."""


class ContinuousRuntime(Runtime):
    def __init__(
        self, network: Network, vocabulary: Vocabulary, batch_size: int, slots: int, on_gpu: bool
    ) -> None:
        """`batch_size` is the number of 30 s windows that one lane runs at once."""
        self._network, self._vocabulary, self._on_gpu = network, vocabulary, on_gpu
        self.batch_size, self.slots = batch_size, slots
        self._encoder_batch = min(network.encoder_batch, batch_size)

    def prepare(self, attempt: Attempt) -> Row:
        cache = self._network.prepare(attempt.clip.window.samples, attempt.seconds)
        decoding = self._decode(attempt, dict.fromkeys(attempt.clip.options.languages, 1.0))
        context = self._vocabulary.context(attempt.clip.options)
        return Row(attempt, attempt.seconds, cache, decoding, next(decoding), context=context)

    def warm_up(self, attempt: Attempt) -> None:
        self._encoder_batch = largest_batch(
            self._encoder_batch, lambda size: self.run([self.prepare(attempt) for _ in range(size)])
        )

    def plan(self, job: Row) -> Step:
        if not job.cache.encoded:
            capacity = self._encoder_batch * job.seconds
            return Step("encode", job.seconds, job.seconds, capacity, inputs=0, needs_slot=True)
        return Step(
            "decode",
            cost=job.seconds,
            capacity=self.batch_size * FULL_WINDOW,
            needs_slot=True,
            decodes=True,
            mixes_priorities=self._on_gpu,
        )

    def step(self, jobs: Sequence[Row]) -> list[Generated | None]:
        advance = self._decode_once if jobs[0].cache.encoded else self._encode_once
        deadline, rows = time.monotonic() + STEP_SECONDS, [row for row in jobs if not row.decoded]
        while rows and (rows := advance(rows)) and time.monotonic() < deadline:
            pass
        results = [row.decoded and self._finish(row, row.decoded) for row in jobs]
        # Rows are released last, because a step that fails is retried and needs their caches.
        for row in jobs:
            if row.decoded:
                self.release(row)
        return results

    def release(self, job: Row) -> None:
        self._network.release(job.cache)

    def _encode_once(self, rows: list[Row]) -> list[Row]:
        """Run the next part of the encoder, and return the rows that are not yet fully encoded."""
        self._network.encode([row.cache for row in rows])
        return [row for row in rows if not row.cache.encoded]

    def _decode_once(self, rows: list[Row]) -> list[Row]:
        """Run one decoder pass, and return the rows that have not finished."""
        scored = self._network.decode([row.cache for row in rows], [row.feed for row in rows])
        if not all(math.isfinite(scores.logprobs[0][0]) for scores in scored):
            raise NotFiniteError("Whisper")
        for row, scores in zip(rows, scored, strict=True):
            try:
                row.feed = row.decoding.send(scores)
            except StopIteration as stop:
                row.decoded = stop.value
        return [row for row in rows if not row.decoded]

    def _decode(
        self, attempt: Attempt, languages: dict[str, float], context: Sequence[int] = ()
    ) -> Generator[Feed, Scores, _Decoded]:
        """Detect the language on the first decoding, prefill the prompt, and decode."""
        vocabulary, options = self._vocabulary, attempt.clip.options
        if len(languages) > 1 and not context:
            scores = yield Feed([vocabulary.start], [0], 0, candidates=1, start_token=-1)
            assert scores.control is not None
            languages = renormalized(options.languages, vocabulary.languages(scores.control))
        if options.language_only:
            return _Decoded(languages, 0.0, range(0), search.Path([], [], [], 0.0))

        task = vocabulary.task(most_likely(languages), options.translate)
        prompt = [*context, *task, vocabulary.no_timestamps]
        beams, temperature = attempt.beams(most_likely(languages)), options.temperature
        candidates = search.candidates_for(beams, temperature)
        scores = yield Feed(prompt, range(len(prompt)), 0, candidates, None, -len(task) - 1)
        assert scores.control is not None
        no_speech = math.exp(scores.control[vocabulary.no_speech - vocabulary.control.start])

        bounds = len(prompt), attempt.token_limit, vocabulary.end
        if beams == 1:
            path = yield from search.sample(scores, *bounds, temperature)
        else:
            path = yield from search.beam_search(scores, *bounds, beams)

        return _Decoded(languages, no_speech, range(len(context), len(prompt)), path)

    def _finish(self, row: Row, decoded: _Decoded) -> Generated | None:
        """The row's result, or None if it now starts again with its prompt."""
        result = self._result(row, decoded)
        if row.plain:
            return replace(row.plain, prompted=result)
        if not row.context:
            return result
        row.decoding = self._decode(row.attempt, decoded.languages, row.context)
        row.plain, row.feed, row.decoded = result, next(row.decoding), None
        return None

    def _result(self, row: Row, decoded: _Decoded) -> Generated:
        attempt, path = row.attempt, decoded.path
        spoken = [at for at, token in enumerate(path.tokens) if token < self._vocabulary.end]
        generated = Generated(
            tokens=[path.tokens[at] for at in spoken],
            languages=decoded.languages,
            temperature=attempt.clip.options.temperature,
            avg_logprob=path.avg_logprob,
            no_speech_prob=decoded.no_speech_prob,
            ran_on=len(path.tokens) >= attempt.token_limit,
        )
        if not (attempt.aligns and spoken):
            return generated
        # A token is timed by the cross-attention of the position before it, which predicts it.
        cells = [*decoded.task_cells, *(path.cells[at] for at in spoken)]
        attention = self._network.attention(row.cache, cells, attempt.audio_steps)
        attention, logprobs = attention[-len(spoken) - 1 :], [path.logprobs[at] for at in spoken]
        return replace(generated, align=lambda: Aligned(token_edges(attention), logprobs))
