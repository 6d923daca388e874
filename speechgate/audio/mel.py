"""Whisper's log-mel spectrogram of a stream, equal to that of the whole but made in blocks."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats

HOP, _SIZE = 160, 400
_HANN = np.hanning(_SIZE + 1)[:-1].astype(np.float32)


def log_mel(blocks: Iterable[Floats], bins: int) -> Iterator[Floats]:
    """Blocks with a column for each `HOP` samples. They still have to be `scaled`."""
    held, started, edge = np.zeros(0, np.float32), False, _SIZE // 2
    for block in blocks:
        held = np.concatenate([held, block])
        if not started and len(held) > edge:
            held, started = np.pad(held, (edge, 0), "reflect"), True
        if started and (count := (len(held) - _SIZE) // HOP) > 0:
            yield _frames(held, count, bins)
            held = held[count * HOP :]
    if started and (count := (len(held) - edge) // HOP):
        yield _frames(np.pad(held, (0, edge), "reflect"), count, bins)


def scaled(mel: Floats, peak: float) -> Floats:
    """`peak` is the highest value in the whole recording."""
    return np.asarray((np.maximum(mel, peak - 8) + 4) / 4, np.float32)


def _frames(samples: Floats, count: int, bins: int) -> Floats:
    frames = np.lib.stride_tricks.sliding_window_view(samples, _SIZE)[::HOP][:count]
    power = np.abs(np.fft.rfft(frames * _HANN)) ** 2
    return np.asarray(np.log10(np.maximum(_filters(bins) @ power.T, 1e-10)), np.float32)


@cache
def _filters(bins: int) -> Floats:
    from faster_whisper.feature_extractor import FeatureExtractor

    return np.asarray(FeatureExtractor.get_mel_filters(SPEECH_RATE, _SIZE, bins), np.float32)
