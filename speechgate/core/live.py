"""Transcribes a turn while it is being spoken.

Drafts of the open phrase give the early words. One is also made as soon as the speaker pauses:
if that pause turns out to end the phrase, the draft is the final result and is already under way.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from speechgate.audio.decode import AudioError
from speechgate.audio.reader import check_length
from speechgate.audio.windows import Window, audible
from speechgate.core.catalog import Served
from speechgate.core.engine import Clip, Heard, Listening, Recognizer
from speechgate.core.errors import InvalidRequestError, StoppedError
from speechgate.core.recognition import Segment, checked, segments_of, what_was_said
from speechgate.core.record import Record
from speechgate.core.scheduler import abandon
from speechgate.core.turns import Turn
from speechgate.text.settling import Settler

_FIRST_DRAFT, _DRAFT_STEP = 1.3, 0.6
"""Seconds of audio, the first with the half second that leads a phrase."""
_RESTRAINT = 2
"""Drafts are at least this many times as far apart as the last took, so load thins them out."""
_SHORT, _SURE, _FAMILIAR = 3.0, 0.9, 10
"""A short phrase is this many times as likely to be in a language that a longer one surely was."""


class LiveTranscription:
    """One turn's pass through the model."""

    def __init__(
        self,
        model: Served[Recognizer],
        record: Record,
        listening: Listening,
        languages: set[str],
        max_seconds: float,
    ) -> None:
        """`languages` are those heard so far on this connection, and are added to."""
        self.segments: list[Segment] = []
        self._model, self._record, self._languages = model, record, languages
        self._listening, self._max_seconds = checked(model, listening), max_seconds
        self._draft: tuple[Window, asyncio.Future[Heard]] | None = None

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).strip()

    async def deltas(self, turn: Turn, early: bool = True) -> AsyncGenerator[str]:
        """Text to append, until the turn is over. `early`: also from an open phrase."""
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
        settler, due, began = Settler(), _FIRST_DRAFT, None
        while not turn.phrases and turn.end is None:
            self._record.receiving = True
            if began is not None and self._draft and self._draft[1].done():
                window, future = self._draft
                due = window.seconds + max(_DRAFT_STEP, _RESTRAINT * (time.monotonic() - began))
                began = None
                if early and not future.exception() and not future.result().retry:
                    yield settler.draft(_text(segments_of(window, future.result(), False)))
            elif began is None and (growing := turn.growing) and not self._drafted(growing):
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
            yield settler.final(_text(await self._final(turn.take())))

    async def _final(self, window: Window) -> list[Segment]:
        clip = self._clip(window)
        if self._draft and self._drafted(window):
            future = self._draft[1]
            self._model.scheduler.hurry(future)
        else:
            self._drop_draft()
            future = self._run(clip)
        self._draft, segments = None, []
        results = await what_was_said(clip, future, self._run)
        if results and window.seconds < _SHORT and (language := self._likelier(results[0][1])):
            clip = replace(clip, listening=replace(clip.listening, languages=(language,)))
            results = await what_was_said(clip, self._run(clip), self._run)
        for part, heard in results:
            segments += segments_of(part, heard, False)
            self._record.tokens += len(heard.tokens)
            if part.seconds >= _SHORT and heard.languages[heard.language] >= _SURE:
                self._languages.add(heard.language)
        self._record.audio_seconds += window.seconds
        self.segments += segments
        return segments

    def _drafted(self, window: Window) -> bool:
        drafted = self._draft and self._draft[0]
        return bool(drafted and (drafted.start, drafted.seconds) == (window.start, window.seconds))

    def _start_draft(self, window: Window) -> asyncio.Future[Heard]:
        self._drop_draft()
        model = self._model
        future = model.scheduler.submit(model.engine, self._clip(window), self._record, draft=True)
        self._draft = window, future
        return future

    def _drop_draft(self) -> None:
        if self._draft:
            abandon([self._draft[1]])
        self._draft = None

    def _run(self, clip: Clip) -> asyncio.Future[Heard]:
        return self._model.scheduler.submit(
            self._model.engine, clip, self._record, time.monotonic()
        )

    def _clip(self, window: Window) -> Clip:
        return Clip(replace(window, samples=audible(window.samples)), self._listening)

    def _likelier(self, heard: Heard) -> str | None:
        """Another language than the detected one, given those of the turns before."""
        odds = heard.languages
        best = max(
            odds, key=lambda code: odds[code] * (_FAMILIAR if code in self._languages else 1)
        )
        return None if best == heard.language else best


def _text(segments: list[Segment]) -> str:
    return "".join(segment.text for segment in segments)
