"""Parakeet's input: a log-mel spectrogram in which each bin is normalized over the clip."""

import numpy as np

from speechgate.audio import Floats
from speechgate.audio.mel import HOP, filters

_FFT_SIZE, _PREEMPHASIS = 512, np.float32(0.97)
_WINDOW = np.pad(np.hanning(400), (_FFT_SIZE - 400) // 2).astype(np.float32)


def features(samples: Floats, bins: int, tempo: float = 1) -> Floats:
    """One row for every `HOP` samples. A higher `tempo` gives fewer, as if speech were faster."""
    hop = round(HOP * tempo)
    samples = np.pad(samples, (0, max(0, 2 * hop - len(samples))))  # a deviation needs two rows
    emphasized = np.concatenate([samples[:1], samples[1:] - _PREEMPHASIS * samples[:-1]])
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(emphasized, _FFT_SIZE // 2), _FFT_SIZE)
    spectrum = np.fft.rfft(frames[::hop][: len(samples) // hop] * _WINDOW)
    mel = np.log((spectrum.real**2 + spectrum.imag**2) @ filters(bins, _FFT_SIZE).T + 2**-24)
    return np.asarray((mel - mel.mean(0)) / (mel.std(0, ddof=1) + 1e-5), np.float32)
