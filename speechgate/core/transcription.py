"""The transcription pipeline: decode, find the speech, and recognize it a window at a time."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, replace

from speechgate.audio.decode import AudioError
from speechgate.audio.reader import Recording, WindowReader
from speechgate.audio.windows import Window
from speechgate.core.catalog import Served
from speechgate.core.engine import Clip, Heard, Listening, Recognizer
from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.record import Record
from speechgate.core.scheduler import RunChore, abandon
from speechgate.text.languages import UNSPACED, language_code
from speechgate.text.words import Word, join, sentences

_SURE, _ENOUGH_SECONDS, _MOST_SECONDS = 0.9, 10, 60
"""The language is settled once it is this likely over enough speech, or after the most speech."""
_AHEAD = 8
"""Windows in flight, beyond which the file is not read on."""


@dataclass(frozen=True)
class Segment:
    """A sentence if word times were asked for, and otherwise a whole window."""

    text: str
    """With any space before it, so that segments concatenate to the transcript."""
    start: float
    end: float
    words: Sequence[Word]
    channel: int
    window_start: float
    heard: Heard
    """The window's result, for its language and its measures of confidence."""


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
        self._listening = _checked(model, listening)
        self._reader = WindowReader(recording, max_seconds)
        self._by_channel = recording.by_channel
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
                held += _segments(window, heard, self._listening.translate)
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
            raise InvalidRequestError(f"'file' {error}", param="file") from error
        self._record.audio_seconds = self._reader.seconds

    def _submit(self, window: Window) -> tuple[Window, asyncio.Future[Heard]]:
        return window, self._run(Clip(window, self._listening))

    def _run(self, clip: Clip) -> asyncio.Future[Heard]:
        return self._model.scheduler.submit(self._model.engine, clip, self._record)

    async def _results(
        self, window: Window, future: asyncio.Future[Heard]
    ) -> list[tuple[Window, Heard]]:
        """What was said in the window: nothing, one result, or one for each of its parts."""
        heard = await future
        while heard.retry:
            heard = await self._run(heard.retry)
        if heard.split_near is not None:
            first, second = window.split(heard.split_near)
            results = await self._results(*self._submit(first))
            return results + await self._results(*self._submit(second))
        return [(window, heard)] if heard.text else []


def _segments(window: Window, heard: Heard, translated: bool) -> list[Segment]:
    at = window.start
    # Some fine-tunes write no space before their first word, which would glue it to the last.
    spaced = translated or heard.language not in UNSPACED
    lead = " " if spaced and not heard.text[0].isspace() else ""
    if not heard.words:
        return [Segment(lead + heard.text, at, at + window.seconds, (), window.channel, at, heard)]
    words = [replace(word, start=at + word.start, end=at + word.end) for word in heard.words]
    words[0] = replace(words[0], text=lead + words[0].text)
    return [
        Segment(join(run), run[0].start, run[-1].end, run, window.channel, at, heard)
        for run in sentences(words)
    ]


def _checked(model: Served[Recognizer], listening: Listening) -> Listening:
    """With the languages as the model's codes; refused if the model cannot do what is asked."""
    known = model.engine.languages
    if listening.translate and not model.engine.translates:
        why = "is English-only" if list(known) == ["en"] else "was not trained to translate"
        raise InvalidRequestError(
            f"{model.name} cannot translate, because it {why}. "
            "Use a multilingual model such as openai/whisper-small.",
            param="model",
        )
    codes = {code: given for given in listening.languages if (code := language_code(given))}
    for code, given in codes.items():
        if code not in known:
            able = "is English-only" if list(known) == ["en"] else f"knows {', '.join(known)}"
            raise InvalidRequestError(
                f"The language {quoted(given)} cannot be used: {model.name} {able}.",
                param="languages" if len(listening.languages) > 1 else "language",
            )
    return replace(listening, languages=tuple(codes or model.engine.expected_languages))
