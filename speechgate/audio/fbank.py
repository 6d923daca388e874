"""Kaldi's log-mel filterbank features, with the options that WeSpeaker trains its models on."""

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats

BINS = 80
_FRAME, _HOP, _FFT_SIZE = 400, 160, 512
_PREEMPHASIS, _LOWEST_HERTZ = 0.97, 20
_WINDOW = np.hamming(_FRAME).astype(np.float32) * 2**15  # Kaldi's samples have the 16-bit range
_MELS = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SPEECH_RATE) / 700)
_CORNERS, _WIDTH = np.linspace(np.log1p(_LOWEST_HERTZ / 700), _MELS[-1], BINS + 2, retstep=True)
FILTERS = np.maximum(0, 1 - np.abs(_MELS - _CORNERS[1:-1, None]) / _WIDTH).astype(np.float32)
"""Triangles of equal height and of equal width on the mel scale."""


def fbank(samples: Floats) -> Floats:
    """A row of `BINS` log energies for each 10 ms."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, _FRAME)[::_HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= _PREEMPHASIS * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    power = np.abs(np.fft.rfft(frames * _WINDOW, _FFT_SIZE)) ** 2
    return np.asarray(np.log(np.maximum(power @ FILTERS.T, np.finfo(np.float32).eps)), np.float32)
