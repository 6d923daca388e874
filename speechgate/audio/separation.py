"""Tells a recording with a speaker on each channel, such as a call, from ordinary stereo."""

from collections.abc import Generator, Iterator
from itertools import islice

import numpy as np

from speechgate.audio import SPEECH_RATE, AudioError, Floats

_FRAME = SPEECH_RATE // 10
_MAX_BLOCKS = 120
"""The first ten minutes decide."""
_SILENCE = 1e-4
_OVER_NOISE_DB = 10
_APART_DB, _MIN_APART_SHARE = 15, 0.15
"""Microphones in one room seldom differ by this much, and the lines of a call nearly always do. The
share is low to allow for two people who talk at once.
"""
_LEAD_DB, _MIN_LEADING_FRAMES = 6, 3


def count_separate_channels(blocks: Iterator[Floats]) -> Generator[None, None, int]:
    """How many channels have a speaker to themselves. This pauses after each block."""
    levels: list[Floats] = []
    try:
        for block in islice(blocks, _MAX_BLOCKS):
            levels.append(_levels(block))
            if not 1 < block.shape[1] == levels[0].shape[1]:
                return 0
            yield
    except AudioError:
        return 0  # reading the file for its words will report this
    return _leading_channels(np.concatenate(levels)) if levels else 0


def _levels(block: Floats) -> Floats:
    """Each channel's level in each frame, in decibels."""
    padded = np.pad(block, ((0, -len(block) % _FRAME), (0, 0)))
    frames = padded.T.reshape(block.shape[1], -1, _FRAME)
    return np.asarray(20 * np.log10(frames.std(axis=2).T + _SILENCE), np.float32)


def _leading_channels(levels: Floats) -> int:
    """If the channels are far apart in level, how many of them are at some time the loudest."""
    active = levels > np.percentile(levels, 10, axis=0) + _OVER_NOISE_DB
    leads = np.where(active, levels - np.sort(levels, axis=1)[:, -2:-1], 0)
    if (leads > _APART_DB).sum() < _MIN_APART_SHARE * active.any(axis=1).sum():
        return 0
    return int(((leads > _LEAD_DB).sum(axis=0) >= _MIN_LEADING_FRAMES).sum())
