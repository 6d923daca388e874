"""Speaks a text while it is being written, as an LLM's answer is."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import NamedTuple, TypeVar

from speechgate.core.concurrency import merged
from speechgate.core.tts.speech import Speech
from speechgate.core.tts.text_stream import TextStream

T = TypeVar("T")


class Narration(NamedTuple):
    script: TextStream
    speech: Speech
    """Says what is written to `script`."""

    def along(
        self, answer: AsyncGenerator[T], text_of: Callable[[T], str], audio: AsyncGenerator[bytes]
    ) -> AsyncGenerator[T | bytes]:
        """Yield the pieces of `answer` and of the speech's `audio`, in the order they are made."""

        async def write() -> AsyncGenerator[T | bytes]:
            async with aclosing(answer):
                async for piece in answer:
                    yield piece
                    if text := text_of(piece):
                        self.script.write(text)
            self.script.close()

        async def speak() -> AsyncGenerator[T | bytes]:
            async with aclosing(audio):
                async for chunk in audio:
                    if self.script.written:  # an answer that only calls functions has no audio
                        yield chunk

        return merged(write(), speak())
