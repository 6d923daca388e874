"""A caller's recording, and the worker process in which it is read."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

from speechgate.audio import AudioError
from speechgate.audio.windows import Chunking
from speechgate.workers.pool import WorkerCrashedError, iterate

T = TypeVar("T")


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


def in_worker(read: Callable[..., Iterator[T]], file: BinaryIO, *arguments: Any) -> Generator[T]:
    """`read(file, *arguments)`. FFmpeg is called from Python for each packet, which in the server's
    own process would take up the GIL.
    """
    try:
        yield from iterate(read, *arguments, file=file)
    except WorkerCrashedError:
        raise AudioError("crashed the decoder, and is probably damaged.") from None
