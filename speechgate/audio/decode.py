"""Decodes an upload, recognized by its content, into blocks of 16 kHz samples."""

import io
from collections.abc import Iterator
from typing import BinaryIO, cast

import av
import numpy as np

from speechgate.audio import SPEECH_RATE, Floats

BLOCK = 10 * SPEECH_RATE

# An upload is data only. With no protocol allowed, a playlist cannot open a file or a URL.
_NO_OTHER_INPUTS = {"protocol_whitelist": "none"}


class AudioError(ValueError):
    """The file cannot be used. The message continues a sentence that starts with its name."""


class _Nameless(io.RawIOBase):
    """Hides a file's name from FFmpeg, and answers a bad seek as FFmpeg expects."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return b"" if self._file.closed else self._file.read(size)  # closed: request cancelled

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError):
            return -1


def decode(file: BinaryIO) -> Iterator[Floats]:
    """Mono blocks of about BLOCK samples."""
    if file.seek(0, io.SEEK_END) == 0:
        raise AudioError("is empty (0 bytes). Send an audio file.")
    file.seek(0)
    try:
        container = av.open(
            _Nameless(file), "r", container_options=_NO_OTHER_INPUTS, metadata_errors="ignore"
        )
    except av.FFmpegError as error:
        raise AudioError(
            f"is not audio that can be decoded ({error.strerror}). "
            "Send a format such as wav, mp3, flac, ogg, m4a or webm."
        ) from error
    with container:
        stream = cast(av.AudioStream | None, container.streams.best("audio"))
        if stream is None:
            raise AudioError("has no audio track that can be decoded.")
        try:
            for block in _resampled(container.decode(stream)):
                yield block.mean(axis=1)
        except av.FFmpegError as error:
            raise AudioError(f"has audio that cannot be decoded ({error.strerror}).") from error


def _resampled(frames: Iterator[av.AudioFrame]) -> Iterator[Floats]:
    resampler = av.AudioResampler("flt", rate=SPEECH_RATE, frame_size=BLOCK)
    for frame in frames:
        frame.pts = None
        yield from map(_columns, resampler.resample(frame))
    yield from map(_columns, resampler.resample(None))


def _columns(frame: av.AudioFrame) -> Floats:
    samples = frame.to_ndarray().reshape(frame.samples, -1)
    return np.nan_to_num(samples, posinf=0, neginf=0).astype(np.float32, copy=False)
