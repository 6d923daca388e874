"""Giving words to speakers by their times."""

import numpy as np
import pytest

from speechgate.core.speakers.attribution import labelled, speakers_of
from speechgate.core.stt.recognizer import Hypothesis
from speechgate.core.stt.segments import segments_of
from speechgate.text.words import Word, join

WORDS = [Word(f" w{at}", 10 + at / 2, 10.5 + at / 2) for at in range(6)]
[SENTENCE] = segments_of(Hypothesis(join(WORDS), "en", 10, 13, WORDS), 0, False)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([(9, 11, 4), (11, 14, 2)], [4, 4, 2, 2, 2, 2]),
        ([(9, 11, 0), (11, 12, 1), (12, 14, 0)], [0, 0, 1, 1, 0, 0]),
        ([(9, 10.3, 0), (10.4, 14, 1)], [1] * 6),
        ([(9, 10.9, 0), (12.1, 14, 1)], [0, 0, 0, 1, 1, 1]),
        ([(0, 1, 0), (14, 15, 1)], [1] * 6),
        ([(0, 1, 1), (2, 3, 0)], [0] * 6),
    ],
    ids=["change", "interruption", "early first word", "overlap", "nearest", "after the last"],
)
def test_each_word_goes_to_the_speaker_of_its_time(pieces, expected):
    rows = np.array(pieces)
    assert speakers_of(SENTENCE, rows[:, :2], rows[:, 2].astype(int)) == expected


def test_a_segment_ends_where_the_speaker_changes():
    runs = [(s.text, s.start, s.end, s.words[0].speaker) for s in labelled(SENTENCE, "AABBBB")]
    assert runs == [(" w0 w1", 10, 11, "A"), (" w2 w3 w4 w5", 11, 13, "B")]


def test_a_segment_without_word_times_is_labelled_whole():
    [segment] = segments_of(Hypothesis(" Two words", "en", 1, 2), 0, False)
    [run] = labelled(segment, ["A"])
    assert (run.text, run.start, run.end, run.words[0].speaker) == (" Two words", 1, 2, "A")
