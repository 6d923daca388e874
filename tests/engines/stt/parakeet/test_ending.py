import math

import numpy as np
import pytest

from speechgate.audio.windows import Window, frames
from speechgate.engines.stt.parakeet.ending import without_invented_ending
from speechgate.text.words import Token, Word, join


def word(text, start, probability=1.0):
    return Word(text, start, start + 0.1, [Token(1, text.encode(), math.log(probability))])


@pytest.mark.parametrize(
    ("endings", "speech_ends", "expected"),
    [
        ([word(" and", 1.5, 0.3)], 1.6, " Cold today."),
        ([word(" but", 1.2, 0.4)], 1.6, " Cold today."),
        ([word(" we", 1.4, 0.5), word(" said", 1.6, 0.2)], 1.6, " Cold today."),
        ([word(" Ann", 1.5, 0.9)], 1.6, " Cold today, Ann"),
        ([word(" Ann.", 1.5, 0.3)], 1.6, " Cold today, Ann."),
        ([word(" Ann", 1.1, 0.3)], 1.6, " Cold today, Ann"),
        ([word(" and", 1.9, 0.3)], 2.0, " Cold today, and"),
    ],
)
def test_only_a_doubtful_open_ending_after_the_speech_is_dropped(endings, speech_ends, expected):
    speech = (np.arange(frames(2)) < frames(speech_ends)).astype(np.float32)
    window = Window(0, np.zeros(32_000, np.float32), speech)
    kept = without_invented_ending([word(" Cold", 0.2), word(" today,", 0.6), *endings], window)
    assert join(kept) == expected == b"".join(t.text for each in kept for t in each.tokens).decode()
