"""Telling a speaker on each channel from ordinary stereo."""

import io

import numpy as np
import pytest

from benchmarks.harness.audio import samples_of, wav
from speechgate.audio.decode import decode
from speechgate.audio.separation import count_separate_channels
from tests.support.helpers import finished


def surveyed(file):
    return finished(count_separate_channels(decode(io.BytesIO(file))))


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ([1], [1], 0),
        ([1, 1], [1, 1], 0),
        ([1, -1], [1, -1], 0),
        ([1, 0.4], [0.4, 1], 0),
        ([1, 0], [1, 0], 1),
        ([1, 0], [0, 1], 2),
        ([1, 0], [0, 0.02], 2),
        ([1, 0.1], [0.1, 1], 2),
        ([1, 0, 0, 0], [0, 0, 1, 0], 2),
    ],
    ids=str,
)
def test_channels_count_only_if_each_has_a_sound_to_itself(spoken, first, second, count):
    turns = np.concatenate([np.outer(samples_of(spoken), gains) for gains in (first, second)])
    hiss = np.random.default_rng(0).normal(0, 1e-4, turns.shape)
    assert surveyed(wav(turns + hiss)) == count


def test_two_people_who_talk_at_once_count(data):
    assert surveyed((data / "wild/stereo_diarization.wav").read_bytes()) == 2


def test_a_file_that_cannot_be_read_is_left_to_the_transcription():
    assert surveyed(b"not audio") == 0
