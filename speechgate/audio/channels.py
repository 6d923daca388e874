"""Downmixes channels, and finds duplicate ones. A block has one column for each channel."""

import numpy as np
from numpy.typing import NDArray

from speechgate.audio import Floats


def mix(block: Floats) -> Floats:
    """The mean of the channels. Any of opposite polarity are inverted, so they do not cancel."""
    if block.shape[1] == 1:
        return block[:, 0]
    return block @ (polarities(block) / np.float32(block.shape[1]))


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
