"""A recording whose words are known. Piper's public-domain voice en_US-ljspeech-medium spoke it."""

from pathlib import Path

import regex

from speechgate.audio.recording import Recording
from speechgate.audio.windows import Window

TEXT = "The small boat left the island before dark."


def window() -> Window:
    """It is read as an upload is, which also starts a worker for the first request."""
    from speechgate.audio.reader import WindowReader

    with Path(__file__).with_suffix(".opus").open("rb") as file:
        [found] = WindowReader(Recording(file), max_seconds=10, longest_window=10).read()
    return found


def matches(text: str) -> bool:
    """The smallest models may get one word wrong."""
    expected, heard = (regex.findall(r"\w+", each.lower()) for each in (TEXT, text))
    return len(heard) <= len(expected) + 1 and sum(word not in heard for word in expected) <= 1
