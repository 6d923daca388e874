"""Parakeet's input: a log-mel spectrogram in which each bin is normalized over the clip."""

import numpy as np

from speechgate.audio import Floats
from speechgate.audio.mel import HOP, filters

FFT_SIZE, PREEMPHASIS = 512, 0.97
WINDOW = np.hanning(400).astype(np.float32)
LOG_FLOOR, MIN_DEVIATION = 2**-24, 1e-5
_SCALED_WINDOW = np.pad(WINDOW * FFT_SIZE, (0, FFT_SIZE - len(WINDOW)))
"""NumPy stays in float32 only for a transform that it normalizes, and the scale undoes that."""


def row_count(samples: int, hop: int) -> int:
    return max(2, samples // hop)  # a deviation needs two rows


def features(samples: Floats, bins: int, hop: int = HOP) -> Floats:
    """One row for every `hop` samples. A longer one gives fewer, as if speech were faster."""
    rows, lead = row_count(len(samples), hop), len(WINDOW) // 2
    padded = np.zeros((rows + 1) * hop + FFT_SIZE, np.float32)
    emphasized = padded[lead : lead + len(samples)]
    np.multiply(samples[:-1], -PREEMPHASIS, out=emphasized[1:])
    emphasized += samples
    frames = np.ndarray((rows, FFT_SIZE), np.float32, padded, strides=(4 * hop, 4))
    power = np.square(np.abs(np.fft.rfft(frames * _SCALED_WINDOW, norm="forward")))
    mel = np.log(power @ filters(bins, FFT_SIZE).T + LOG_FLOOR)
    mel -= mel.mean(0)
    return np.asarray(mel / (np.sqrt(np.einsum("ij,ij->j", mel, mel) / (rows - 1)) + MIN_DEVIATION))
