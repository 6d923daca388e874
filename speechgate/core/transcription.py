"""The transcription pipeline: decode, find the speech, and recognize it a window at a time."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncGenerator
from dataclasses import replace

from speechgate.audio.decode import AudioError
from speechgate.audio.reader import Recording, WindowReader
from speechgate.audio.windows import Window
from speechgate.core.catalog import Served
from speechgate.core.engine import Clip, Heard, Listening, Recognizer
from speechgate.core.errors import InvalidRequestError
from speechgate.core.recognition import Segment, checked, segments_of, what_was_said
from speechgate.core.record import Record
from speechgate.core.scheduler import RunChore, abandon

_SURE, _ENOUGH_SECONDS, _MOST_SECONDS = 0.9, 10, 60
"""The language is settled once it is this likely over enough speech, or after the most speech."""
_AHEAD = 8
"""Windows in flight, beyond which the file is not read on."""


class Transcription:
    """One request's pass over its file."""

    def __init__(
        self,
        model: Served[Recognizer],
        chore: RunChore[list[Window]],
        record: Record,
        recording: Recording,
        listening: Listening,
        max_seconds: float,
    ) -> None:
        self._model, self._chore, self._record = model, chore, record
        self._listening = checked(model, listening)
        self._reader = WindowReader(recording, max_seconds)
        self._by_channel, self._name = recording.by_channel, recording.name
        # A window moves through these three in order.
        self._unsent: deque[Window] = deque()
        self._pending: deque[tuple[Window, asyncio.Future[Heard]]] = deque()
        self._heard: list[tuple[Window, Heard]] = []

    async def language(self) -> tuple[str, float] | None:
        """The language of the first speech and its probability; None if there is no speech."""
        votes: Counter[str] = Counter()
        seconds = 0.0
        while seconds < _MOST_SECONDS and (self._unsent or not self._reader.finished):
            if not self._unsent:
                await self._read()
                continue
            for window, heard in await self._results(*self._submit(self._unsent.popleft())):
                self._heard.append((window, heard))
                seconds += window.seconds
                votes.update({code: p * window.seconds for code, p in heard.languages.items()})
            if seconds >= _ENOUGH_SECONDS and max(votes.values()) >= _SURE * seconds:
                break
        return next(((code, vote / seconds) for code, vote in votes.most_common(1)), None)

    async def segments(self) -> AsyncGenerator[Segment]:
        """The transcript, in order of time."""
        held: list[Segment] = []
        try:
            # Each window of a call is on its own, as its two sides may not share a language.
            if len(self._listening.languages) > 1 and not self._by_channel:
                await self._settle_language()
            while self._heard or await self._advance():
                window, heard = self._heard.pop(0)
                self._record.tokens += len(heard.tokens)
                held += segments_of(window, heard, self._listening.translate)
                held.sort(key=lambda segment: segment.start)
                while held and held[0].start <= self._settled():
                    yield held.pop(0)
            for segment in held:
                yield segment
        finally:
            abandon(future for _, future in self._pending)

    def _settled(self) -> float:
        """Until when the transcript is complete. Another channel may still bring earlier words."""
        if not self._by_channel:
            return math.inf
        windows = [*self._unsent, *(window for window, _ in [*self._pending, *self._heard])]
        return min([self._reader.position, *(window.start for window in windows)])

    async def _settle_language(self) -> None:
        if found := await self.language():
            self._listening = replace(self._listening, languages=(found[0],))
            early, self._heard = self._heard, []
            for window, heard in early:
                if heard.language == found[0]:
                    self._heard.append((window, heard))
                else:
                    self._heard += await self._results(*self._submit(window))

    async def _advance(self) -> bool:
        """Keep the model supplied until more speech has been heard; False at the end."""
        pending = self._pending
        while not self._heard:
            pending.extend(map(self._submit, self._unsent))
            self._unsent.clear()
            if pending and (
                pending[0][1].done() or len(pending) >= _AHEAD or self._reader.finished
            ):
                self._heard += await self._results(*pending.popleft())
            elif self._reader.finished:
                return False
            else:
                await self._read()
        return True

    async def _read(self) -> None:
        try:
            self._unsent += await self._chore(self._reader.read, self._record)
        except AudioError as error:
            raise InvalidRequestError(f"'{self._name}' {error}", param=self._name) from error
        self._record.audio_seconds = self._reader.seconds

    def _submit(self, window: Window) -> tuple[Window, asyncio.Future[Heard]]:
        return window, self._run(Clip(window, self._listening))

    def _run(self, clip: Clip) -> asyncio.Future[Heard]:
        return self._model.scheduler.submit(self._model.engine, clip, self._record)

    async def _results(
        self, window: Window, future: asyncio.Future[Heard]
    ) -> list[tuple[Window, Heard]]:
        return await what_was_said(Clip(window, self._listening), future, self._run)
