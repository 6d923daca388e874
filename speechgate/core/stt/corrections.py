"""Applies `[replacements]` to a transcript as it arrives, also where a name arrives in parts."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from speechgate.core.stt.segments import Segment
from speechgate.text.replacements import Replacements
from speechgate.text.words import join


async def corrected_segments(
    segments: AsyncGenerator[Segment], replacements: Replacements
) -> AsyncGenerator[Segment]:
    """A segment that may end inside a name waits for the next, and joins it if the name goes on."""
    held: Segment | None = None
    async with aclosing(segments):
        async for segment in segments:
            same_voice = held and held.channel == segment.channel
            if held and same_voice and replacements.crosses(held.text, segment.text):
                text, words = held.text + segment.text, [*held.words, *segment.words]
                segment = replace(held, text=text, words=words, end=segment.end)
            elif held:
                yield _corrected(held, replacements)
            held = segment if replacements.settled(segment.text) < len(segment.text) else None
            if not held:
                yield _corrected(segment, replacements)
    if held:
        yield _corrected(held, replacements)


async def corrected_deltas(
    deltas: AsyncGenerator[str], replacements: Replacements
) -> AsyncGenerator[str]:
    """Each delta must end with a whole word. Words that may begin a name wait for the next ones."""
    held = ""
    async with aclosing(deltas):
        async for delta in deltas:
            held += delta
            if settled := replacements.settled(held):
                yield replacements.correct(held[:settled])
                held = held[settled:]
    if held:
        yield replacements.correct(held)


def _corrected(segment: Segment, replacements: Replacements) -> Segment:
    words = replacements.correct_words(segment.words)
    text = join(words) if words else replacements.correct(segment.text)
    return replace(segment, text=text, words=words)
