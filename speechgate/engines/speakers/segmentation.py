"""Turns the output of pyannote's segmentation model into pieces of one speaker each.

The model hears a chunk of 10 s, and says which of up to three speakers talk in each frame. Its
numbering of the speakers holds only within the chunk.
"""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats

_CHUNK = 10 * SPEECH_RATE
_HOP, _RECEPTIVE_FIELD = 270, 990
_FRAMES_PER_SECOND = SPEECH_RATE / _HOP
_POWERSET = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]])
"""Who speaks in each of the model's classes."""
_ALONE = slice(1, 4)
_ORDERS = np.array([*permutations(range(3))])

_MIN_SECONDS, _MAX_SECONDS = 0.2, 3.0
_MAX_GAP_SECONDS = 0.25
"""A longer pause ends a piece, because the model may have missed a change of speaker there."""


def chunks(samples: Floats) -> list[Floats]:
    """Chunks that cover the samples, and overlap by at least half."""
    padded = np.pad(samples, (0, max(0, _CHUNK - len(samples))))
    return [padded[first * _HOP :][:_CHUNK] for first in _first_frames(len(samples))]


def find_pieces(logits: Sequence[Floats], length: int) -> tuple[list[slice], Floats]:
    """Each piece's samples, and `Pieces.links`, from the outputs for `length` samples' chunks."""
    firsts, classes = _first_frames(length), [np.exp(each) for each in logits]
    activity = _stitched(firsts, classes)[: max(0, length - _RECEPTIVE_FIELD + _HOP) // _HOP]
    spans = _spans(activity > 0.5)
    margin = (_RECEPTIVE_FIELD - _HOP) // 2
    samples = [slice(start * _HOP + margin, end * _HOP + margin) for start, end in spans]
    return samples, _links(spans, firsts, classes)


def _first_frames(length: int) -> list[int]:
    last = max(0, length - _CHUNK)
    return [int(at) // _HOP for at in np.linspace(0, last, math.ceil(2 * last / _CHUNK) + 1)]


def _stitched(firsts: Sequence[int], classes: Sequence[Floats]) -> Floats:
    """Each speaker's probability in each frame, with each chunk renumbered to match the last."""
    size = len(classes[0])
    taper = np.hanning(size + 2)[1:-1, None]  # the model knows least at a chunk's edges
    total = np.zeros((firsts[-1] + size, 3), np.float32)
    weight = np.zeros_like(total)
    for first, chunk in zip(firsts, classes, strict=True):
        activity, frames = chunk @ _POWERSET, slice(first, first + size)
        agreement = total[frames].T @ activity
        order = _ORDERS[agreement[range(3), _ORDERS].sum(axis=1).argmax()]
        total[frames] += activity[:, order] * taper
        weight[frames] += taper
    return total / weight


def _spans(speaking: np.ndarray) -> list[tuple[int, int]]:
    """The first and past-the-end frames of the stretches in which one speaker talks alone."""
    alone = np.flatnonzero(speaking.sum(axis=1) == 1)
    changes = np.diff(speaking[alone].argmax(axis=1)) != 0
    pauses = np.diff(alone) > _MAX_GAP_SECONDS * _FRAMES_PER_SECOND
    # Even a short clip gets two pieces, since clustering needs to see how much one voice varies.
    longest = min(_MAX_SECONDS * _FRAMES_PER_SECOND, len(alone) / 2 + 1)
    return [
        (int(piece[0]), int(piece[-1]) + 1)
        for run in np.split(alone, np.flatnonzero(changes | pauses) + 1)
        if len(run) >= _MIN_SECONDS * _FRAMES_PER_SECOND
        for piece in np.array_split(run, math.ceil(len(run) / longest))
    ]


def _links(
    spans: Sequence[tuple[int, int]], firsts: Sequence[int], classes: Sequence[Floats]
) -> Floats:
    """Each chunk votes on each pair, as far as it heard both pieces spoken by one person."""
    same, heard = np.zeros((2, len(spans), len(spans)), np.float32)
    for first, chunk in zip(firsts, classes, strict=True):
        shares = np.zeros((len(spans), 3), np.float32)
        for row, (start, end) in zip(shares, spans, strict=True):
            row += chunk[max(0, start - first) : max(0, end - first), _ALONE].sum(0) / (end - start)
        same += shares @ shares.T
        heard += np.outer(shares.sum(axis=1), shares.sum(axis=1))
    links: Floats = (2 * same - heard) / np.maximum(heard, 1)
    np.fill_diagonal(links, 0)
    return links
