"""The alignment pipeline: recognize a recording, and give its word times to the caller's text."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing

from speechgate.core.errors import InvalidRequestError, TooLargeError
from speechgate.core.scheduling import host
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.core.stt.transcription import Transcription
from speechgate.text.alignment import Alignment, align
from speechgate.text.identify import identify
from speechgate.text.languages import language_code
from speechgate.text.words import Word

MAX_CHARACTERS = 500_000
"""About nine hours of English."""
_CHARACTERS_PER_SECOND, _SPARE_CHARACTERS = 100, 1000
"""Fast speech has about 25 characters a second. The rest is room for passages that are unread."""
_MIN_IDENTIFIED_BYTES = 100
"""A shorter text is too short for its identified language to be trusted."""
_CONFIDENT_PROBABILITY = 0.99


async def align_recording(
    transcribe: Callable[[RecognitionOptions], Transcription],
    candidates: Sequence[str],
    text: str,
    language: str,
) -> Alignment:
    """`candidates` are the languages that the text may be in, if `language` names none."""
    if len(text) > MAX_CHARACTERS:
        raise text_too_long()
    if not any(map(str.isalnum, text)):
        raise InvalidRequestError("'text' has no words. Send what is said in 'file'.", param="text")
    if not language_code(language):
        language = await host.run(_language_of, text, candidates)
    # The text decides the words, so with its language known, no second opinion on them is needed.
    job = transcribe(RecognitionOptions((language,), timed=True, fast=bool(language)))
    heard: list[Word] = []
    characters = Counter[str]()
    async with aclosing(job.segments()) as segments:
        async for segment in segments:
            heard += (Word(word.text, word.start, word.end) for word in segment.words)
            characters[segment.hypothesis.language] += len(segment.text)
    code = language_code(language) or max(characters, key=characters.__getitem__, default="")
    _check_fit(text, job.audio_seconds)
    return await host.run_in_worker(align, text, heard, code, job.audio_seconds)


def text_too_long() -> TooLargeError:
    return TooLargeError(
        f"'text' is over the limit of {MAX_CHARACTERS:,} characters. Align a chapter at a time.",
        param="text",
    )


def _check_fit(text: str, seconds: float) -> None:
    if (size := len(" ".join(text.split()))) > _SPARE_CHARACTERS + _CHARACTERS_PER_SECOND * seconds:
        raise InvalidRequestError(
            f"'text' has {size:,} characters, which cannot be said in the {seconds:,.1f} seconds "
            "of 'file'. Send only the text of this recording.",
            param="text",
        )


def _language_of(text: str, candidates: Sequence[str]) -> str:
    """The language of the text's start, middle and end if they agree, and otherwise ""."""
    size = len(text.encode())
    if size < _MIN_IDENTIFIED_BYTES:
        return ""
    # The identifier misjudges text in capitals.
    starts = range(0, len(text), len(text) // min(3, size // _MIN_IDENTIFIED_BYTES) + 1)
    guesses = [identify(text[start:].lower(), candidates) for start in starts]
    sure = (code for code in candidates if min(p[code] for p in guesses) >= _CONFIDENT_PROBABILITY)
    return next(sure, "")
