"""Finds where speech starts and stops in live audio, as soon as each is known.

For a file, `Windower` looks ahead for the best cut. Live audio cannot, as that would add latency.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.audio.vad import FRAME, VoiceDetector
from speechgate.audio.windows import WEAK_SPEECH_RATIO, Chunking, SpeechBuffer, Window, frames

_LEAD_FRAMES = frames(0.5)
"""The model is given at least this much audio from before the speech starts."""
_TAIL_FRAMES = frames(0.26)
"""The model is given at most this much audio from after the speech stops."""
_PAUSE_TAIL_FRAMES = frames(0.1)
"""A turn model is given only this much of a pause, as more makes any phrase sound finished."""
_LONG_PHRASE_FRAMES = frames(20)
"""A phrase of this length ends at the next short pause."""
_SHORT_PAUSE_FRAMES = frames(0.16)
_MAX_PHRASE_FRAMES = frames(28)
"""A phrase of this length is cut at the quietest frame of its last two seconds."""


class SpeechStart(NamedTuple):
    time: float


class Phrase(NamedTuple):
    window: Window
    end: float
    """When the phrase ended, including the silence that ended it."""


class Pause(NamedTuple):
    window: Window
    """The phrase up to the start of the pause."""


class Endpointer(SpeechBuffer):
    def __init__(self, rules: Chunking) -> None:
        super().__init__()
        self.rules = rules
        self.stops_at_pauses = False
        """`feed` returns at each `Pause`, for `wait_out` to be called. The next call goes on."""
        self._patience: int | None = None
        # `_seen` is the number of frames examined, and `_spoken` is where the last speech ended, or
        # 0 outside a phrase. Both count from the start of `_samples`.
        self._seen = self._spoken = 0

    @property
    def seconds(self) -> float:
        return self.time() + len(self._samples) / SPEECH_RATE

    @property
    def growing(self) -> Window | None:
        """The audio so far of the unfinished phrase, or None outside a phrase."""
        return self._window(min(self._spoken + _TAIL_FRAMES, self._seen)) if self._spoken else None

    @property
    def paused(self) -> bool:
        """Whether `growing` is already the whole phrase, unless the speaker goes on."""
        return self._seen >= self._spoken + _TAIL_FRAMES

    def feed(self, samples: Floats) -> list[SpeechStart | Pause | Phrase]:
        self._append(samples)
        return list(self._events())

    def wait_out(self, seconds: float) -> None:
        """End the phrase if its present pause lasts this much longer, whatever the rules say."""
        self._patience = self._seen - self._spoken + frames(seconds)

    def flush(self) -> Window | None:
        """End the unfinished phrase here. No audio from before this point is used again."""
        window = self.growing
        self._drop(self._seen)
        # Reset the detector, or its memory of the speech that was cut off would start a new phrase.
        self._detect, self._samples = VoiceDetector(), np.zeros_like(self._samples)
        return window

    def _events(self) -> Iterator[SpeechStart | Pause | Phrase]:
        rules = self.rules
        padding, pause = frames(rules.margin), max(2, frames(rules.pause))
        while self._seen < len(self._speech):
            probability = self._speech[self._seen]
            self._seen += 1
            if not self._spoken:
                if probability < rules.threshold:
                    self._drop(max(0, self._seen - max(_LEAD_FRAMES, padding)))
                    continue
                yield SpeechStart(self.time(max(0, self._seen - 1 - padding)))
            if probability >= WEAK_SPEECH_RATIO * rules.threshold:
                self._spoken, self._patience = self._seen, None
            quiet = self._seen - self._spoken
            is_long = self._seen >= _LONG_PHRASE_FRAMES
            if quiet >= (min(pause, _SHORT_PAUSE_FRAMES) if is_long else self._patience or pause):
                yield self._close(self._spoken + min(quiet, _TAIL_FRAMES), self._seen)
            elif self._seen >= _MAX_PHRASE_FRAMES:
                first = self._seen - frames(2)
                recent = self._samples[first * FRAME : self._seen * FRAME].reshape(-1, FRAME)
                cut = first + int(recent.std(axis=1).argmin())
                yield self._close(cut, cut)
                self._seen = 0  # what follows the cut starts the next phrase
            elif quiet == _TAIL_FRAMES and self.stops_at_pauses:
                yield Pause(self._window(self._spoken + _PAUSE_TAIL_FRAMES))
                return

    def _close(self, cut: int, end: int) -> Phrase:
        phrase = Phrase(self._window(cut), self.time(end))
        self._drop(cut)
        return phrase

    def _drop(self, count: int) -> None:
        super()._drop(count)
        self._seen, self._spoken = self._seen - count, 0
