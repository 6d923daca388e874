"""The definition of Parakeet's input: a log-mel spectrogram in which each bin is normalized over
the clip. Each network computes it on its own device, from these matrices.
"""

import numpy as np

from speechgate.audio import Floats
from speechgate.audio.mel import filters

WIDTH, _FFT_SIZE = 400, 512
"""Each row covers `WIDTH` samples, centred on a multiple of the hop."""
PREEMPHASIS, LOG_FLOOR, MIN_DEVIATION = 0.97, 2**-24, 1e-5


def row_count(samples: int, hop: int) -> int:
    """A longer `hop` gives fewer rows, as if the speech were faster."""
    return max(2, samples // hop)  # a deviation needs two rows


def fourier() -> Floats:
    """The windowed transform as a real matrix, with the real parts first. On a GPU, an FFT would
    make a plan for each shape, and torch would compile its complex arithmetic at run time.
    """
    basis = np.fft.rfft(np.diag(np.hanning(WIDTH)), _FFT_SIZE)
    return np.hstack([basis.real, basis.imag]).astype(np.float32)


def mel_filters(bins: int) -> Floats:
    """Takes the squares of `fourier`'s outputs to the power in each bin."""
    return np.tile(filters(bins, _FFT_SIZE).T, (2, 1))
