"""Decodes a caller's recording in a worker process, in short, bounded steps."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, TypeVar

from speechgate.audio import SPEECH_RATE, AudioError, Floats, channels
from speechgate.audio.decode import decode, decode_mono
from speechgate.audio.demux import scan_duration
from speechgate.audio.tracks import TrackChoice
from speechgate.audio.windows import Chunking
from speechgate.workers.pool import WorkerCrashedError, iterate

T = TypeVar("T")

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
    """The audio track to read, counted from 0. With None, the decoder chooses."""


class Decoded(NamedTuple):
    blocks: list[list[Floats]]
    """Each block has a signal for each channel, or just one if the channels are mixed."""
    is_last: bool
    choice: TrackChoice
    """The worker's copy, which has seen the file's tracks."""


def check_length(seconds: float, limit: float) -> None:
    if seconds > limit:
        raise AudioError(
            f"is longer than the limit of {limit:,.0f} seconds. "
            "Split it, or raise max_audio_seconds."
        )


def in_worker(read: Callable[..., Iterator[T]], file: BinaryIO, *arguments: Any) -> Generator[T]:
    """`read(file, *arguments)`. FFmpeg is called from Python for each packet, which in the server's
    own process would take up the GIL.
    """
    try:
        yield from iterate(read, *arguments, file=file)
    except WorkerCrashedError:
        raise AudioError("crashed the decoder, and is probably damaged.") from None


class Decoder:
    def __init__(
        self, recording: Recording, max_seconds: float, languages: Sequence[str] = ()
    ) -> None:
        """A track that is tagged with one of `languages` is read first."""
        self._recording, self._max_seconds = recording, max_seconds
        self._choice = TrackChoice(recording.track, languages)
        self._start()

    @property
    def has_next_track(self) -> bool:
        return self._choice.has_next

    def next_track(self) -> None:
        """Start again on the next likeliest track."""
        self._choice.advance()
        self._start()

    def _start(self) -> None:
        source = self._recording
        self._steps = in_worker(
            _steps, source.file, source.raw, self._choice, source.by_channel, self._max_seconds
        )

    def read(self) -> Decoded:
        decoded = next(self._steps)
        self._choice = decoded.choice
        if decoded.is_last:
            self._steps.close()
        return decoded


def _steps(
    file: BinaryIO, raw: str | None, choice: TrackChoice, by_channel: bool, max_seconds: float
) -> Iterator[Decoded]:
    source, blocks, samples = (file, raw, choice), [], 0
    scan = scan_duration(*source)
    for block in _separated(decode(*source)) if by_channel else ([b] for b in decode_mono(*source)):
        samples += len(block[0])
        check_length(samples / SPEECH_RATE, max_seconds)
        blocks.append(block)
        if sum(len(signal) for each in blocks for signal in each) >= _STEP_SECONDS * SPEECH_RATE:
            for ahead in scan:  # a small file may hold days of audio, so check its length early
                check_length(ahead - 1, max_seconds)  # packets' times are not exact
                yield Decoded([], False, choice)
            yield Decoded(blocks, False, choice)
            blocks = []
    yield Decoded(blocks, True, choice)


def _separated(blocks: Iterator[Floats]) -> Iterator[list[Floats]]:
    """Each channel, or silence for one that only repeats another."""
    count, copied, distinct = 0, False, False
    for block in blocks:
        if block.shape[1] == 1:
            raise AudioError(_MONO)
        if (count := count or block.shape[1]) != block.shape[1]:
            raise AudioError("changes its number of channels, so they cannot be speakers.")
        repeats, loudness = channels.copies(block), block.std(axis=0)
        if loudness.max() > 1e-3:
            same = repeats.sum() == count - 1 and loudness.min() > loudness.max() / 2
            copied, distinct = copied or same, distinct or not same
        yield list((block * ~repeats).T)
    if copied and not distinct:
        raise AudioError(f"has the same sound on every channel, so it {_MONO}")
