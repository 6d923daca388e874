"""Finds where a window's speech is audible, to trim the pauses from a model's word times."""

import numpy as np
from numpy.typing import NDArray

from speechgate.audio import SPEECH_RATE
from speechgate.audio.vad import FRAME
from speechgate.audio.windows import Window

STEP = 0.02
"""The seconds that one step covers."""
_SILENCE_RATIO = 0.03
"""A step is silent below this fraction of the window's 95th-percentile level (-30 dB)."""


class Audible:
    def __init__(self, window: Window) -> None:
        self._window = window
        self._steps = _audible_steps(window)

    def times(self, start: int, end: int) -> tuple[float, float]:
        """These steps without the silence at their ends, in seconds from the recording's start."""
        if len(loud := np.flatnonzero(self._steps[start:end])):
            start, end = start + int(loud[0]), start + int(loud[-1]) + 1
        offset, seconds = self._window.start, self._window.seconds
        return offset + min(start * STEP, seconds), offset + min(end * STEP, seconds)

    def trim(self, start: float, end: float) -> tuple[float, float]:
        """The same for a span that is given in seconds from the recording's start."""
        offset = self._window.start
        return self.times(round((start - offset) / STEP), round((end - offset) / STEP))


def _audible_steps(window: Window) -> NDArray[np.bool_]:
    """Whether each step is above silence, with some probability of speech within 0.1 s."""
    size = int(STEP * SPEECH_RATE)
    levels = np.pad(window.samples, (0, -len(window.samples) % size)).reshape(-1, size).std(axis=1)
    voice = np.convolve(window.speech >= 0.1, np.ones(7))[3:] > 0
    loud = levels > _SILENCE_RATIO * np.percentile(levels, 95)
    return np.asarray(loud & voice[np.arange(len(levels)) * size // FRAME])
