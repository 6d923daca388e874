"""Works out which words of a spoken message the listener has heard."""

import re
import time
from dataclasses import dataclass, field

import numpy as np

from speechgate.core.tts.speech import Mark

_SPACED_LETTER = "[0-9A-Za-z'\u00c0-\u0dff]"


@dataclass
class Playback:
    marks: list[Mark]
    """Where each sentence ends. The list grows as the sentences are synthesized."""
    sent: float = 0.0
    """Seconds of audio that the listener has been sent."""
    stopped_at: float | None = None
    """The position in the audio at which the listener stopped playing it."""
    _ends_at: float = field(default=0.0, init=False)

    def add(self, seconds: float) -> None:
        self.sent += seconds
        self._ends_at = max(self._ends_at, time.monotonic()) + seconds

    @property
    def remaining(self) -> float:
        """Seconds of audio still to be heard by a listener who plays it as soon as it arrives."""
        return max(0.0, self._ends_at - time.monotonic())

    def interrupt(self) -> None:
        """Stop playback now, unless the listener has said where it stopped."""
        if self.stopped_at is None:
            self.stopped_at = self.sent - self.remaining

    def heard(self, text: str) -> str:
        """The whole words of `text` that were played. Within a sentence, the pace is even."""
        if self.stopped_at is None:
            return text
        seconds, characters = zip(Mark(0, 0), *self.marks, strict=True)
        end = round(np.interp(self.stopped_at, seconds, characters))
        while end and re.fullmatch(_SPACED_LETTER * 2, text[end - 1 : end + 1]):
            end -= 1
        return text[:end].rstrip()
