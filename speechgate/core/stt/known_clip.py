"""A recording whose words are known. Piper's public-domain voice en_US-ljspeech-medium spoke it."""

from pathlib import Path

import numpy as np
import regex

from speechgate.audio.decode import decode_mono
from speechgate.audio.vad import FRAME, VoiceDetector
from speechgate.audio.windows import Window

TEXT = "The small boat left the island before dark."


def window() -> Window:
    with Path(__file__).with_suffix(".opus").open("rb") as file:
        samples = np.concatenate([*decode_mono(file)])
    samples = samples[: len(samples) // FRAME * FRAME]
    return Window(0, samples, VoiceDetector()(samples))


def matches(text: str) -> bool:
    """The smallest models may get one word wrong."""
    expected, heard = (regex.findall(r"\w+", each.lower()) for each in (TEXT, text))
    return len(heard) <= len(expected) + 1 and sum(word not in heard for word in expected) <= 1
