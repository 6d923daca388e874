"""Cuts a recording into windows of speech, in pauses, holding only a window's worth at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.audio.decode import AudioError, decode
from speechgate.audio.vad import FRAME, VoiceDetector


def _frames(seconds: float) -> int:
    return int(seconds * SPEECH_RATE / FRAME)


_THRESHOLD = 0.5
_LONGEST = _frames(28)
_MARGIN = _frames(0.5)
"""Kept on both sides of speech, because the detector is late and misses soft word endings."""
_LONG_PAUSE = _frames(3)
"""A pause this long always ends a window: Whisper invents words in long silences."""
_READ_SECONDS = 60


@dataclass(frozen=True)
class Window:
    start: float
    """Seconds from the start of the recording to the first sample."""
    samples: Floats


class Windower:
    """Takes samples as they come and gives each window as soon as its end is known."""

    def __init__(self) -> None:
        self._detect = VoiceDetector()
        self._samples: Floats = np.zeros(0, np.float32)
        self._speech: Floats = np.zeros(0, np.float32)  # one for each whole frame of _samples
        self._first_frame = 0

    def feed(self, samples: Floats, last: bool = False) -> Iterator[Window]:
        self._samples = np.concatenate([self._samples, samples])
        unjudged = self._samples[len(self._speech) * FRAME :]
        if last:
            unjudged = np.pad(unjudged, (0, -len(unjudged) % FRAME))
        if whole := len(unjudged) // FRAME * FRAME:
            self._speech = np.concatenate([self._speech, self._detect(unjudged[:whole])])
        while self._skip_silence() and (end := self._window_end(last)):
            start = self._first_frame * FRAME / SPEECH_RATE
            yield Window(start, self._samples[: end * FRAME].copy())
            self._drop(end)

    def _skip_silence(self) -> bool:
        """Drop what comes before the next speech, and say whether there is any."""
        spoken = np.flatnonzero(self._speech >= _THRESHOLD)
        self._drop(max(0, (int(spoken[0]) if len(spoken) else len(self._speech)) - _MARGIN))
        return len(spoken) > 0

    def _window_end(self, last: bool) -> int | None:
        spoken = np.flatnonzero(self._speech >= _THRESHOLD)
        pauses = np.diff(spoken, append=len(self._speech) + (_LONG_PAUSE if last else 0))
        ends = spoken[pauses >= _LONG_PAUSE] + 1
        if len(ends) and ends[0] <= _LONGEST:
            return min(int(ends[0]) + _MARGIN, len(self._speech))
        if len(self._speech) < _LONGEST + _LONG_PAUSE and not last:
            return None
        # The middle of the clearest pause in the second half.
        smooth = np.convolve(self._speech, np.hanning(_frames(1)), "same")
        cut = _LONGEST // 2 + int(np.argmin(smooth[_LONGEST // 2 : _LONGEST - _MARGIN]))
        return min(cut, int(spoken[spoken < cut][-1]) + 1 + _MARGIN)

    def _drop(self, frames: int) -> None:
        self._samples, self._speech = self._samples[frames * FRAME :], self._speech[frames:]
        self._first_frame += frames


class WindowReader:
    """Reads a file in short, bounded steps."""

    def __init__(self, file: BinaryIO, max_seconds: float) -> None:
        self.seconds = 0.0
        self.finished = False
        self._blocks = decode(file)
        self._windower = Windower()
        self._max_seconds = max_seconds

    def read(self) -> list[Window]:
        """The windows that end in the next stretch of the file."""
        windows: list[Window] = []
        until = self.seconds + _READ_SECONDS
        for block in self._blocks:
            self.seconds += len(block) / SPEECH_RATE
            if self.seconds > self._max_seconds:
                raise AudioError(
                    f"is longer than the limit of {self._max_seconds:,.0f} seconds. "
                    "Split it, or raise max_audio_seconds."
                )
            windows += self._windower.feed(block)
            if self.seconds >= until:
                return windows
        self.finished = True
        return [*windows, *self._windower.feed(np.zeros(0, np.float32), last=True)]
