"""Speaks an LLM's answer while it is being written."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar

from speechgate.core.concurrency import merged
from speechgate.core.tts.text_stream import TextStream

T = TypeVar("T")


def narrated(
    answer: AsyncGenerator[T],
    text_of: Callable[[T], str],
    script: TextStream,
    audio: AsyncGenerator[bytes],
) -> AsyncGenerator[T | bytes]:
    """Yield the pieces of `answer` and their audio, in the order that they are made.

    The text of each piece is written to `script`, and `audio` is the speech of that script.
    """

    async def write() -> AsyncGenerator[T | bytes]:
        async with aclosing(answer):
            async for piece in answer:
                yield piece
                if text := text_of(piece):
                    script.write(text)
        script.close()

    async def speak() -> AsyncGenerator[T | bytes]:
        async with aclosing(audio):
            async for chunk in audio:
                if script.written:  # an answer that only calls functions has no audio
                    yield chunk

    return merged(write(), speak())
