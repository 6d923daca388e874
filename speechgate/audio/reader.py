"""Finds the windows of speech in one track of a recording, on each of its channels."""

import math

import numpy as np

from speechgate.audio import SPEECH_RATE
from speechgate.audio.recording import Decoded
from speechgate.audio.windows import Chunking, Window, Windower


class WindowReader:
    def __init__(self, chunking: Chunking, longest_window: float) -> None:
        self._chunking, self._longest_window = chunking, longest_window
        self._windowers: list[Windower] = []
        self._samples, self.finished = 0, False

    @property
    def seconds(self) -> float:
        return self._samples / SPEECH_RATE

    @property
    def position(self) -> float:
        """No window still to come starts before this time."""
        return math.inf if self.finished else min((w.position for w in self._windowers), default=0)

    def read(self, decoded: Decoded) -> list[Window]:
        """The windows that end in this part of the track."""
        windows: list[Window] = []
        for signals in decoded.blocks:
            self._samples += len(signals[0])
            self._windowers = self._windowers or [
                Windower(self._chunking, self._longest_window, at) for at in range(len(signals))
            ]
            for windower, signal in zip(self._windowers, signals, strict=True):
                windows += windower.feed(signal)
        if decoded.is_last:
            self.finished, nothing = True, np.zeros(0, np.float32)
            windows += [last for each in self._windowers for last in each.feed(nothing, True)]
        return windows
