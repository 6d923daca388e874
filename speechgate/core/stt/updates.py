"""What a caller is told while a file is transcribed. The last update is the whole transcript."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from speechgate.core.stt.segments import Segment
from speechgate.core.stt.transcription import Transcription


class Heard(NamedTuple):
    number: int
    segment: Segment
    track: tuple[int, int]
    """The number of the audio track that is being read, and how many the file has."""


class Labelled(NamedTuple):
    """Words that were heard earlier, now with their one speaker."""

    number: int
    segment: Segment


class Transcript(NamedTuple):
    segments: list[Segment]
    seconds: float
    token_count: int


Update = Heard | Labelled | Transcript


async def updates_of(job: Transcription) -> AsyncGenerator[Update]:
    heard: list[Segment] = []
    async with aclosing(job.segments()) as segments:
        async for segment in segments:
            yield Heard(len(heard), segment, job.track)
            heard.append(segment)
    yield Transcript(heard, job.audio_seconds, job.token_count)
