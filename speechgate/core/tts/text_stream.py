"""Buffers text that is still arriving, and releases it as its sentences are finished."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from speechgate.core.errors import InvalidRequestError
from speechgate.text.sentences import as_sentences, finished, may_end_sentence

_STOP_WAIT_SECONDS = 0.25
"""How long to wait for more text after a full stop, which may be the dot in "example.com"."""
_FIRST_STOP_WAIT_SECONDS = 0.025
"""The wait is shorter for the first sentence, because the listener has no audio to play yet."""
_PEEK_SECONDS = 0.3
_MAX_SEARCH = 2000
"""The characters that are searched for each release. The text may be far ahead of the speech."""
_CLAUSE_END = re.compile(r"(?<=[^\W\d])[,;:](?=\s)|[，；：،؛]")
"""A comma after a digit is left alone, as it may be part of a date or a number."""


class TextStream:
    def __init__(self, max_characters: int) -> None:
        self._limit, self.written = max_characters, 0
        self._text, self._closed, self._changed = "", False, asyncio.Event()

    def write(self, text: str) -> None:
        self.written += len(text)
        if self.written > self._limit:
            raise InvalidRequestError(
                f"The text to speak is over the limit of {self._limit:,} characters. "
                "Split it, or raise max_speech_characters."
            )
        self._text += text
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def sentences(self, speaking: Callable[[], bool] = lambda: False) -> AsyncGenerator[str]:
        """Yield finished sentences, one or more at a time, and the rest after `close`.

        `speaking` tells whether there is audio yet. Sentences of markup or reasoning give none.
        """
        blank: list[str] = []
        while self._text or not self._closed:
            cut = self._ready()
            if not cut:
                self._changed.clear()
                wait_seconds = _STOP_WAIT_SECONDS if speaking() else _FIRST_STOP_WAIT_SECONDS
                timeout = wait_seconds if self._may_be_ready() else None
                try:
                    async with asyncio.timeout(timeout):
                        await self._changed.wait()
                except TimeoutError:
                    cut = len(self._text)
            text, self._text = self._text[:cut], self._text[cut:]
            if text.strip():
                yield "".join(blank) + text
                blank.clear()
            elif text:  # white space goes with the next words, because line ends are markup
                blank.append(text)

    async def peek(self, words: int) -> str:
        """The text that has not been released, after a short wait for this many words of it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PEEK_SECONDS):
                while not self._closed and len(self._text.split(maxsplit=words)) < words:
                    self._changed.clear()
                    await self._changed.wait()
        return self._text

    def _ready(self) -> int:
        """How many characters can be released now."""
        return len(self._text) if self._closed else finished(self._text[:_MAX_SEARCH])

    def _may_be_ready(self) -> bool:
        """Whether all of the text should be released if no more comes soon."""
        return may_end_sentence(self._text)


class ClauseStream(TextStream):
    """For a conversation. It releases the first clause without waiting for the rest of its
    sentence, and then one sentence at a time, so that the time of each in the audio is known.
    """

    def _ready(self) -> int:
        if ready := super()._ready():
            return min(ready, len(next(as_sentences(self._text[: 2 * _MAX_SEARCH]))))
        return self._first_clause(self._text)

    def _may_be_ready(self) -> bool:
        return super()._may_be_ready() or bool(self._first_clause(self._text + " "))

    def _first_clause(self, text: str) -> int:
        found = self.written == len(self._text) and _CLAUSE_END.search(text)
        return found.end() if found else 0
