"""Transcribes a turn while it is being spoken.

A draft is a provisional transcription of the unfinished phrase, and gives the early words. A draft
also starts as soon as the speaker pauses: if that pause turns out to end the phrase, the draft is
the final result and is already under way.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from speechgate.audio.decode import AudioError
from speechgate.audio.reader import check_length
from speechgate.audio.windows import Window, amplified
from speechgate.core.concurrency import cancel_all
from speechgate.core.errors import InvalidRequestError, StoppedError
from speechgate.core.models import LoadedModel
from speechgate.core.requests.record import Record
from speechgate.core.stt.recognizer import Clip, Hypothesis, RecognitionOptions, Recognizer
from speechgate.core.stt.segments import Segment, segments_of, validated_options
from speechgate.core.stt.turns import Turn
from speechgate.text.local_agreement import LocalAgreement

_FIRST_DRAFT_SECONDS = 1.3
"""The audio that a phrase needs for its first draft, including the half second before speech."""
_MIN_DRAFT_INTERVAL = 0.6
"""The fewest seconds of new audio between two drafts."""
_DRAFT_BACKOFF = 2
"""Drafts are at least this many times as far apart as the last one took, so load makes fewer."""
_SHORT_PHRASE_SECONDS = 3.0
"""A shorter phrase is too short for its detected language to be trusted."""
_CONFIDENT_PROBABILITY = 0.9
"""A longer phrase whose language has this probability makes that language known."""
_KNOWN_LANGUAGE_WEIGHT = 10
"""For a short phrase, the probability of a language known on this connection is scaled by this."""


class LiveTranscription:
    """One turn's pass through the model."""

    def __init__(
        self,
        model: LoadedModel[Recognizer],
        record: Record,
        options: RecognitionOptions,
        languages: set[str],
        max_seconds: float,
    ) -> None:
        """`languages` holds the languages known on this connection. This turn adds to the set."""
        self.segments: list[Segment] = []
        self.on_pause: Callable[[str], None] | None = None
        """Is given the turn's text when the speaker has paused. It is final unless they go on."""
        self._model, self._record, self._languages = model, record, languages
        self._options, self._max_seconds = validated_options(model, options), max_seconds
        self._draft: tuple[Window, asyncio.Future[list[Hypothesis]]] | None = None

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).strip()

    async def deltas(self, turn: Turn, early: bool = True) -> AsyncGenerator[str]:
        """Yield new text until the turn ends. `early` includes words of an unfinished phrase."""
        record = self._record
        try:
            while turn.phrases or turn.end is None:
                async with aclosing(self._phrase(turn, early)) as deltas:
                    async for delta in deltas:
                        if delta := delta.lstrip() if record.first_output is None else delta:
                            record.mark_output()
                            yield delta
                check_length(record.audio_seconds, self._max_seconds)
        except AudioError as error:
            raise InvalidRequestError(f"The turn {error}") from error
        finally:
            self._drop_draft()
            record.input_ended = turn.ended_at
        if turn.cleared:
            raise StoppedError("The turn was cleared.")

    async def _phrase(self, turn: Turn, early: bool) -> AsyncGenerator[str]:
        agreement, due, began = LocalAgreement(), _FIRST_DRAFT_SECONDS, None
        while not turn.phrases and turn.end is None:
            self._record.receiving = True
            if began is not None and self._draft and self._draft[1].done():
                window, future = self._draft
                elapsed = time.monotonic() - began
                due = window.seconds + max(_MIN_DRAFT_INTERVAL, _DRAFT_BACKOFF * elapsed)
                began = None
                if future.exception():
                    continue
                drafted = _segments(future.result())
                if (
                    self.on_pause
                    and turn.paused
                    and turn.growing
                    and self._has_draft_of(turn.growing)
                ):
                    self.on_pause(_text(self.segments + drafted).strip())
                if early:
                    yield agreement.draft(_text(drafted))
            elif began is None and (growing := turn.growing) and not self._has_draft_of(growing):
                if turn.paused or (early and growing.seconds >= due):
                    self._start_draft(growing).add_done_callback(lambda _: turn.changed.set())
                    began = time.monotonic()
                await turn.wait()
            else:
                await turn.wait()
        self._record.receiving = False
        if turn.cleared:
            turn.phrases.clear()
        elif turn.phrases:
            yield agreement.final(_text(await self._final(turn.take())))

    async def _final(self, window: Window) -> list[Segment]:
        clip = self._clip(window)
        if self._draft and self._has_draft_of(window):
            future = self._draft[1]
            self._model.scheduler.promote(future)
        else:
            self._drop_draft()
            future = self._run(clip)
        self._draft = None
        results = await future
        is_short = window.seconds < _SHORT_PHRASE_SECONDS
        if results and is_short and (language := self._corrected_language(results[0])):
            clip = replace(clip, options=replace(clip.options, languages=(language,)))
            results = await self._run(clip)
        for each in results:
            self._record.tokens += each.token_count
            confident = each.languages.get(each.language, 0) >= _CONFIDENT_PROBABILITY
            if confident and each.end - each.start >= _SHORT_PHRASE_SECONDS:
                self._languages.add(each.language)
        self._record.audio_seconds += window.seconds
        segments = _segments(results)
        self.segments += segments
        return segments

    def _has_draft_of(self, window: Window) -> bool:
        drafted = self._draft and self._draft[0]
        return bool(drafted and (drafted.start, drafted.seconds) == (window.start, window.seconds))

    def _start_draft(self, window: Window) -> asyncio.Future[list[Hypothesis]]:
        self._drop_draft()
        future = self._run(self._clip(window), draft=True)
        self._draft = window, future
        return future

    def _drop_draft(self) -> None:
        if self._draft:
            cancel_all([self._draft[1]])
        self._draft = None

    def _run(self, clip: Clip, draft: bool = False) -> asyncio.Future[list[Hypothesis]]:
        scheduler, engine = self._model.scheduler, self._model.engine
        needed_by = math.inf if draft else time.monotonic()
        return scheduler.submit(engine, engine.start(clip), self._record, needed_by, draft)

    def _clip(self, window: Window) -> Clip:
        return Clip(replace(window, samples=amplified(window.samples)), self._options)

    def _corrected_language(self, hypothesis: Hypothesis) -> str | None:
        """The likeliest language given the earlier phrases, or None if it is the detected one."""
        probabilities = hypothesis.languages or {hypothesis.language: 1.0}
        weights = dict.fromkeys(self._languages, _KNOWN_LANGUAGE_WEIGHT)
        best = max(probabilities, key=lambda code: probabilities[code] * weights.get(code, 1))
        return None if best == hypothesis.language else best


def _segments(hypotheses: list[Hypothesis]) -> list[Segment]:
    return [segment for each in hypotheses for segment in segments_of(each, 0, translated=False)]


def _text(segments: list[Segment]) -> str:
    return "".join(segment.text for segment in segments)
