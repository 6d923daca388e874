"""Downmixes channels, and finds duplicate ones. A block has one column for each channel."""

from collections.abc import Iterator

import av
import numpy as np
from numpy.typing import NDArray

from speechgate.audio import Floats
from speechgate.audio.vad import FRAME, VoiceDetector
from speechgate.audio.windows import frames

_BACKGROUND = 0.05
"""How loud the other channels may be beside dialogue in the centre: 26 dB quieter."""
_WORD_FRAMES = frames(0.16)
_SENTENCE_FRAMES = frames(1)
"""The voice detector takes some music for a word or two, but seldom for this much speech."""
_FADE_SAMPLES = 800


def mix(block: Floats) -> Floats:
    """The mean of the channels. Any of opposite polarity are inverted, so they do not cancel."""
    if block.shape[1] == 1:
        return block[:, 0]
    return block @ (polarities(block) / np.float32(block.shape[1]))


def mix_all(blocks: Iterator[Floats], layout: av.AudioLayout) -> Iterator[Floats]:
    """Mix each block of a stream, in the way that suits its layout."""
    names = [channel.name for channel in layout.channels]
    if len(names) > 2 and "FC" in names:
        return _mix_surround(blocks, names.index("FC"))
    # PCM often comes with no layout. Six or eight channels are then in the order of 5.1 or 7.1.
    if len(names) in (6, 8) and "FL" not in names:
        return _mix_surround(blocks, 2)
    return map(mix, blocks)


def _mix_surround(blocks: Iterator[Floats], centre_index: int) -> Iterator[Floats]:
    """Dialogue is usually in the centre and music is around it. So this favours the centre, unless
    the speech is elsewhere: a layout's name may be only a default, as in a recording of a meeting
    with a microphone on each channel.
    """
    before = 0.0  # the other channels' share of the last block's mix
    for block in blocks:
        centre, others = block[:, centre_index], mix(np.delete(block, centre_index, 1))
        in_centre, in_others = _speech_frames(centre), _speech_frames(others)
        if in_others >= max(_WORD_FRAMES, 4 * in_centre):
            share = 1 - 1 / block.shape[1]  # the mean of all the channels
        elif in_others >= _SENTENCE_FRAMES:
            share = 0.5
        elif in_centre >= _WORD_FRAMES:
            allowed = _BACKGROUND * float(centre.std())
            share = allowed / (allowed + max(allowed, float(others.std()), 1e-9))
        else:
            share = before or _BACKGROUND
        # The share fades to its new value, as a jump would click.
        shares = np.interp(np.arange(len(block)), (0, _FADE_SAMPLES), (before or share, share))
        centre = centre * polarities(np.column_stack([others, centre]))[1]
        yield np.asarray(centre + shares * (others - centre), np.float32)
        before = share


def _speech_frames(samples: Floats) -> int:
    speech = VoiceDetector()(np.pad(samples, (0, -len(samples) % FRAME)))
    return int((speech >= 0.5).sum())


def polarities(block: Floats) -> Floats:
    """For each channel, -1 if it is an inverted copy of the sound, and otherwise 1.

    The first channel always gets 1, so that a mix keeps its polarity from one block to the next.
    """
    correlation, loudness = _compare(block)
    signs = np.where(correlation[loudness.argmax()] < -0.5, -1, 1)
    return np.asarray(signs * signs[0], np.float32)


def copies(block: Floats) -> NDArray[np.bool_]:
    """Which channels only repeat another, as in dual mono or crosstalk. The louder is kept."""
    correlation, loudness = _compare(block)
    order = np.argsort(-loudness, kind="stable")
    repeats = np.zeros(len(order), bool)
    repeats[order] = np.tril(np.abs(correlation[np.ix_(order, order)]) > 0.98, -1).any(axis=1)
    return repeats


def _compare(block: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The correlation of each pair of channels, and each channel's loudness."""
    centred = block.T.astype(np.float64)
    centred -= centred.mean(axis=1, keepdims=True)
    products = np.vecdot(centred[:, None], centred)
    loudness = np.sqrt(products.diagonal())
    return products / np.outer(loudness, loudness).clip(1e-12), loudness
