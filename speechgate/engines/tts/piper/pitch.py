"""Tells a man's voice from a woman's by its pitch, for voices whose files do not say."""

import numpy as np

from speechgate.audio import Floats
from speechgate.core.tts.synthesizer import Sex

_LOWEST_HZ, _HIGHEST_HZ = 70, 400
_MALE_BELOW_HZ, _FEMALE_ABOVE_HZ = 160, 175
_FRAME_SECONDS = 0.04


def sex_by_pitch(samples: Floats, rate: int) -> Sex | None:
    """None for a pitch in the range that both share, and for audio that has none."""
    size, shortest = int(rate * _FRAME_SECONDS), rate // _HIGHEST_HZ
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(frames, 2 * size)) ** 2)
    peaks = autocorrelation[:, shortest : rate // _LOWEST_HZ]
    voiced = peaks.max(axis=1) > autocorrelation[:, 0] / 2
    if not voiced.any():
        return None
    pitch = rate / np.median(shortest + peaks[voiced].argmax(axis=1))
    return "male" if pitch < _MALE_BELOW_HZ else "female" if pitch > _FEMALE_ABOVE_HZ else None
