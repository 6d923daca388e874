"""From a window of speech to its segments, for a file and for a live turn alike."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from speechgate.audio.windows import Window
from speechgate.core.catalog import Served
from speechgate.core.engine import Clip, Heard, Listening, Recognizer
from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.text.languages import UNSPACED, language_code
from speechgate.text.words import Word, join, sentences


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


async def what_was_said(
    clip: Clip, future: asyncio.Future[Heard], run: Callable[[Clip], asyncio.Future[Heard]]
) -> list[tuple[Window, Heard]]:
    """Nothing, one result, or one for each part of the window. `future` is the first attempt."""
    heard = await future
    while heard.retry:
        heard = await run(heard.retry)
    if heard.split_near is None:
        return [(clip.window, heard)] if heard.text else []
    results = []
    for part in clip.window.split(heard.split_near):
        again = replace(clip, window=part)
        results += await what_was_said(again, run(again), run)
    return results


def segments_of(window: Window, heard: Heard, translated: bool) -> list[Segment]:
    at = window.start
    # Some fine-tunes write no space before their first word, which would glue it to the last.
    spaced = translated or heard.language not in UNSPACED
    lead = " " if spaced and not heard.text[:1].isspace() else ""
    if not heard.words:
        return [Segment(lead + heard.text, at, at + window.seconds, (), window.channel, at, heard)]
    words = [replace(word, start=at + word.start, end=at + word.end) for word in heard.words]
    words[0] = replace(words[0], text=lead + words[0].text)
    return [
        Segment(join(run), run[0].start, run[-1].end, run, window.channel, at, heard)
        for run in sentences(words)
    ]


def checked(model: Served[Recognizer], listening: Listening) -> Listening:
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
