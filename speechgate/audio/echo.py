"""Silences a channel of a call wherever it holds only an echo of the other channels.

An echo's spectrum changes as its source's did a moment before. That shows how late and how loud the
echo is. A sound then counts as the channel's own only if it is louder than the echo would be.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechgate.audio import Floats

_HOP = 200
"""The samples in a frame: 12.5 ms."""
_WINDOW = np.hanning(2 * _HOP).astype(np.float32)
_BINS = slice(8, 80)
"""From 320 to 3,200 Hz, which a telephone line passes."""
_MAX_DELAY, _CONTEXT = 48, 120
"""In frames: the latest echo, and how much of each neighbouring block a block is judged with."""
_MIN_LIKENESS, _SPAN = 0.15, 64
"""An echo has this mean correlation with its source over this many frames."""
_EDGE, _BRIDGE = 16, 24
"""The frames kept around a channel's own sound, and half of the longest gap that is kept."""
_MIN_LOSS_DB, _MARGIN_DB = 6, 8
_REVERBERATION_DB = np.maximum(0, np.arange(40)[::-1] - 4, dtype=np.float32)
"""How far a room's sound has died away at least, for each of the frames up to the present one."""


class _Path(NamedTuple):
    delay: int
    loss: float


def without_echo(blocks: Iterable[Floats]) -> Iterator[Floats]:
    """A block has a column for each channel. An echo that has been found once is remembered."""
    paths: dict[int, _Path] = {}
    for before, block, after in _with_context(iter(blocks)):
        powers = _powers(np.concatenate([before, block, after]))
        cleaned, total = block.copy("F"), powers.sum(axis=0, dtype=np.float64)
        for channel, own in enumerate(powers):
            others = (total - own).clip(0).astype(np.float32)
            if path := _find_path(own, others) or paths.get(channel):
                paths[channel] = path
                kept = _kept_frames(_level(own), _level(others), path)
                frames = (len(before) + np.arange(len(block))) / _HOP
                cleaned[:, channel] *= np.interp(frames, np.arange(len(kept)), kept)
        yield cleaned


def _with_context(blocks: Iterator[Floats]) -> Iterator[tuple[Floats, Floats, Floats]]:
    if (block := next(blocks, None)) is None:
        return
    before = block[:0]
    for after in blocks:
        yield before, block, after[: _CONTEXT * _HOP]
        before, block = block[-_CONTEXT * _HOP :], after
    yield before, block, block[:0]


def _powers(block: Floats) -> Floats:
    """By channel, frame and bin."""
    frames = sliding_window_view(np.pad(block.T, ((0, 0), (_HOP, _HOP))), 2 * _HOP, axis=1)
    spectra = np.fft.rfft(frames[:, ::_HOP] * _WINDOW, norm="forward")[:, :, _BINS]
    return np.asarray(np.square(np.abs(spectra)), np.float32)


def _level(powers: Floats) -> Floats:
    return np.asarray(10 * np.log10(powers.sum(axis=1) + 1e-12))


def _changes(powers: Floats) -> Floats:
    """How the shape of each frame's spectrum differs from just before, as a unit vector."""
    logs = np.log(powers + 1e-14)
    changes = logs - np.roll(logs, 2, axis=0)
    changes -= changes.mean(axis=1, keepdims=True)
    return np.asarray(changes / (np.linalg.norm(changes, axis=1, keepdims=True) + 1e-6))


def _find_path(own: Floats, others: Floats) -> _Path | None:
    if len(own) < _SPAN:
        return None
    # These are by frame and delay.
    losses = _delayed(_level(others)) - _level(own)[:, None]
    likeness = np.einsum("fb,dfb->fd", _changes(own), _delayed(_changes(others)).transpose(2, 0, 1))
    likeness *= losses > _MIN_LOSS_DB
    sums = likeness.cumsum(axis=0)
    means = (sums[_SPAN - 1 :] - sums[: 1 - _SPAN]) / _SPAN
    delay = int(means.max(axis=0).argmax())
    alike = np.convolve(means[:, delay] > _MIN_LIKENESS, np.ones(_SPAN)) > 0
    clearest = losses[alike & (likeness[:, delay] > 2 * _MIN_LIKENESS), delay]
    return _Path(delay, float(np.median(clearest))) if len(clearest) >= _SPAN // 8 else None


def _delayed(values: Floats) -> Floats:
    """Adds a last axis, with each frame's value after each delay."""
    padded = np.concatenate([values[[0] * _MAX_DELAY], values])
    return sliding_window_view(padded, _MAX_DELAY + 1, axis=0)[..., ::-1]


def _kept_frames(own: Floats, others: Floats, path: _Path) -> Floats:
    """Given the levels, 0 for each frame that the echo accounts for, and otherwise 1."""
    reach = len(_REVERBERATION_DB)
    source = np.pad(others, (path.delay + reach - 3, 2), "edge")
    echo = (sliding_window_view(source, reach)[: len(own)] - _REVERBERATION_DB).max(axis=1)
    echo, noise = echo - path.loss, np.percentile(own, 5)
    louder = own > np.maximum(echo, noise) + min(_MARGIN_DB, path.loss / 3)
    lasting = _count_near(louder, 2) >= 4
    # The weak parts of a sentence are kept too, if they lie between stronger ones.
    far = _count_near(lasting, _EDGE + _BRIDGE) == 0
    return np.asarray((_count_near(far, _BRIDGE) == 0) | (echo < noise - _MARGIN_DB), np.float32)


def _count_near(flags: np.ndarray, reach: int) -> np.ndarray:
    return np.convolve(flags, np.ones(2 * reach + 1))[reach:-reach]
