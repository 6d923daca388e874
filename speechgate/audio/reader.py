"""Reads a file's windows of speech in short, bounded steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from speechgate.audio import SPEECH_RATE, AudioError, Floats, channels
from speechgate.audio.decode import decode, decode_mono
from speechgate.audio.demux import scan_duration
from speechgate.audio.tracks import TrackChoice
from speechgate.audio.windows import Chunking, Window, Windower

_STEP_SECONDS = 60
_MONO = (
    "is mono, and with no speaker model this server tells speakers apart only by channel. "
    "Run `speechgate pull` while online and restart it, or start it with --speakers MODEL. "
    "Or send a recording with one speaker on each channel."
)


@dataclass(frozen=True)
class Recording:
    file: BinaryIO
    raw: str | None = None
    """For headerless 16 kHz mono: FFmpeg's name for its samples, such as s16le."""
    by_channel: bool = False
    chunking: Chunking = Chunking()  # noqa: RUF009 - frozen
    name: str = "file"
    """The name of the request's field that held the file, for error messages."""
    track: int | None = None
    """The audio track to read, counted from 0. With None, the reader chooses."""


def check_length(seconds: float, limit: float) -> None:
    if seconds > limit:
        raise AudioError(
            f"is longer than the limit of {limit:,.0f} seconds. "
            "Split it, or raise max_audio_seconds."
        )


class WindowReader:
    def __init__(
        self,
        recording: Recording,
        max_seconds: float,
        longest_window: float,
        languages: Sequence[str] = (),
    ) -> None:
        """A track that is tagged with one of `languages` is read first."""
        self._recording, self._max_seconds = recording, max_seconds
        self._longest_window = longest_window
        self._choice = TrackChoice(recording.track, languages)
        self._source = recording.file, recording.raw, self._choice
        self._start()

    @property
    def has_next_track(self) -> bool:
        return self._choice.has_next

    def next_track(self) -> None:
        """Start again on the next likeliest track."""
        self._choice.advance()
        self._start()

    def _start(self) -> None:
        self.finished = False
        self._blocks = (decode if self._recording.by_channel else decode_mono)(*self._source)
        self._duration_scan: Iterator[float] = iter(())
        self._held: list[Window] = []
        self._windowers: list[Windower] = []
        self._samples = 0
        self._copied = self._distinct = False

    @property
    def seconds(self) -> float:
        return self._samples / SPEECH_RATE

    @property
    def position(self) -> float:
        """No window still to come starts before this time."""
        starts = [*(w.start for w in self._held), *(w.position for w in self._windowers)]
        return np.inf if self.finished else min(starts, default=0)

    def read(self) -> list[Window]:
        """The windows that end in the next stretch of the file."""
        if (ahead := next(self._duration_scan, None)) is not None:
            check_length(ahead - 1, self._max_seconds)  # packets' times are not exact
            return []
        windows, self._held = self._held, []
        if windows:
            return windows
        began = self.seconds
        for block in self._blocks:
            self._samples += len(block)
            check_length(self.seconds, self._max_seconds)
            signals = self._separate(block) if self._recording.by_channel else [block]
            if not self._windowers:
                chunking, longest = self._recording.chunking, self._longest_window
                self._windowers = [Windower(chunking, longest, at) for at in range(len(signals))]
            for windower, signal in zip(self._windowers, signals, strict=True):
                windows += windower.feed(signal)
            if (self.seconds - began) * len(signals) >= _STEP_SECONDS:
                if not began:  # a small file may hold days of audio, so check its length early
                    self._duration_scan = scan_duration(*self._source)
                    self._held, windows = windows, []
                return windows
        if self._copied and not self._distinct:
            raise AudioError(f"has the same sound on every channel, so it {_MONO}")
        self.finished = True
        nothing = np.zeros(0, np.float32)
        return windows + [last for each in self._windowers for last in each.feed(nothing, True)]

    def _separate(self, block: Floats) -> list[Floats]:
        count = block.shape[1]
        if count == 1:
            raise AudioError(_MONO)
        if self._windowers and count != len(self._windowers):
            raise AudioError("changes its number of channels, so they cannot be speakers.")
        repeats = channels.copies(block)
        loudness = block.std(axis=0)
        if loudness.max() > 1e-3:
            same = repeats.sum() == count - 1 and loudness.min() > loudness.max() / 2
            self._copied, self._distinct = self._copied or same, self._distinct or not same
        return list((block * ~repeats).T)
