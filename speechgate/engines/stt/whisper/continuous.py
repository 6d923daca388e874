"""Continuous batching: rows of any language, prompt and length join and leave between steps.

A row is one attempt at transcribing one window of audio.
"""

import math
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial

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

_Decoding = Generator[Feed, Scores, Generated]


class Row:
    def __init__(self, seconds: int, cache: Cache, decode: Callable[[], _Decoding]) -> None:
        self.seconds, self.cache, self._decode = seconds, cache, decode
        self.generated: Generated | None = None
        self._start()

    def _start(self) -> None:
        self._decoding = self._decode()
        self.feed = next(self._decoding)
        """The tokens for the next decoder pass. They are kept if it fails, so it can be retried."""

    def advance(self, scores: Scores) -> None:
        try:
            self.feed = self._decoding.send(scores)
        except StopIteration as stop:
            self.generated = stop.value
        except Exception:
            self._start()  # a generator that has raised cannot go on when the step is retried
            raise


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
        context = self._vocabulary.context(attempt.clip.options)
        return Row(attempt.seconds, cache, partial(self._generate, attempt, cache, context))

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
        deadline, rows = time.monotonic() + STEP_SECONDS, [row for row in jobs if not row.generated]
        while rows and (rows := advance(rows)) and time.monotonic() < deadline:
            pass
        # Rows are released last, because a step that fails is retried and needs their caches.
        for row in jobs:
            if row.generated:
                self.release(row)
        return [row.generated for row in jobs]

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
            row.advance(scores)
        return [row for row in rows if not row.generated]

    def _generate(self, attempt: Attempt, cache: Cache, context: Sequence[int]) -> _Decoding:
        """Detect the language, decode, and decode again after the `context` if there is one."""
        vocabulary, options = self._vocabulary, attempt.clip.options
        languages = dict.fromkeys(options.languages, 1.0)
        if len(languages) > 1:
            scores = yield Feed([vocabulary.start], [0], 0, candidates=1, start_token=-1)
            assert scores.control is not None
            languages = renormalized(options.languages, vocabulary.languages(scores.control))
        if options.language_only:
            return Generated([], languages)
        decode = partial(self._decode, attempt, cache, languages)
        plain = yield from decode(())
        return replace(plain, prompted=(yield from decode(context))) if context else plain

    def _decode(
        self, attempt: Attempt, cache: Cache, languages: dict[str, float], context: Sequence[int]
    ) -> _Decoding:
        vocabulary, options = self._vocabulary, attempt.clip.options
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
        tokens = vocabulary.text_tokens(path.tokens)
        ran_on = len(path.tokens) >= attempt.token_limit
        generated = Generated(tokens, languages, temperature, path.avg_logprob, no_speech, ran_on)
        if not (attempt.aligns and tokens):
            return generated

        # A token is timed by the cross-attention of the position before it, which predicts it.
        spoken = [at for at, token in enumerate(path.tokens) if token < vocabulary.end]
        cells = [*range(len(context), len(prompt)), *(path.cells[at] for at in spoken)]
        attention = self._network.attention(cache, cells, attempt.audio_steps)
        attention, logprobs = attention[-len(spoken) - 1 :], [path.logprobs[at] for at in spoken]
        return replace(generated, align=lambda: Aligned(token_edges(attention), logprobs))
