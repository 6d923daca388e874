"""Encodes a response's audio, piece by piece, as one file."""

import io
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import Literal, NamedTuple, cast

import av
import av.filter
import numpy as np

from speechgate.audio import Floats

AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]

RATE = 24_000
"""OpenAI's rate. Players assume it for `pcm`, which has no header to say otherwise."""

MEDIA_TYPES: dict[AudioFormat, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": f"audio/pcm;rate={RATE}",
}


class _Codec(NamedTuple):
    container: str
    name: str
    bit_rate: int
    options: dict[str, str]


_CODECS = {
    "mp3": _Codec("mp3", "libmp3lame", 64_000, {}),
    "opus": _Codec("ogg", "libopus", 48_000, {"page_duration": "100000"}),  # 0.1 s, not 1 s
    "aac": _Codec("adts", "aac", 64_000, {}),
    "flac": _Codec("flac", "flac", 0, {}),
}
_UNKNOWN_SIZE = 0xFFFFFFFF


class _Pipe(io.BytesIO):
    """A sink that cannot seek, so that a muxer never rewrites what has already been sent."""

    def seekable(self) -> bool:
        return False


class Encoder:
    """Changes speed and rate, then encodes. Not for use from two threads at once."""

    def __init__(self, format: AudioFormat, speed: float = 1.0) -> None:
        self._format = format
        self._speed = speed
        self._graph: av.filter.Graph | None = None
        self._samples_in = self._samples_out = 0

    @property
    def seconds(self) -> float:
        return self._samples_out / RATE

    def encode(self, samples: Floats, rate: int, last: bool) -> bytes:
        """The next bytes of the file. If the first piece is the last, the header has true sizes."""
        first = self._graph is None
        frames = list(self._convert(samples, rate, last))
        if self._format in _CODECS:
            if first:
                self._open(io.BytesIO() if last else _Pipe())
            return self._compress(frames, last)
        data = b"".join(frame.to_ndarray().astype("<i2").tobytes() for frame in frames)
        if self._format == "wav" and first:
            return _wav_header(len(data) if last else None) + data
        return data

    def _convert(self, samples: Floats, rate: int, last: bool) -> Iterator[av.AudioFrame]:
        graph = self._graph = self._graph or _filters(rate, self._speed)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
        frame.rate, frame.time_base, frame.pts = rate, Fraction(1, rate), self._samples_in
        self._samples_in += len(samples)
        graph.push(frame)
        if last:
            graph.push(None)
        while True:
            try:
                frame = cast(av.AudioFrame, graph.pull())
            except (av.BlockingIOError, av.EOFError):
                return
            frame.time_base, frame.pts = Fraction(1, RATE), self._samples_out
            self._samples_out += frame.samples
            yield frame

    def _open(self, sink: io.BytesIO) -> None:
        codec = _CODECS[self._format]
        options = codec.options | {"flush_packets": "1"}
        self._sink = sink
        self._muxer = av.open(sink, "w", codec.container, container_options=options)
        self._stream = cast(av.AudioStream, self._muxer.add_stream(codec.name, RATE, layout="mono"))
        self._stream.bit_rate = codec.bit_rate

    def _compress(self, frames: list[av.AudioFrame], last: bool) -> bytes:
        for frame in frames:
            self._muxer.mux(self._stream.encode(frame))
        if last:
            self._muxer.mux(self._stream.encode(None))
            self._muxer.close()
        data = self._sink.getvalue()
        self._sink.seek(0)
        self._sink.truncate()
        return data


def _filters(rate: int, speed: float) -> av.filter.Graph:
    graph = av.filter.Graph()
    source = graph.add_abuffer(
        sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
    )
    # atempo keeps the pitch. One stage is clean from half to double speed, so wider takes two.
    stages = [] if speed == 1 else [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
    graph.link_nodes(
        source,
        *(graph.add("atempo", str(stage)) for stage in stages),
        graph.add("aformat", f"sample_fmts=s16:sample_rates={RATE}"),
        graph.add("abuffersink"),
    ).configure()
    return graph


def _wav_header(size: int | None) -> bytes:
    riff, data = (_UNKNOWN_SIZE, _UNKNOWN_SIZE) if size is None else (size + 36, size)
    mono_16_bit = struct.pack("<IHHIIHH", 16, 1, 1, RATE, RATE * 2, 2, 16)
    return struct.pack("<4sI8s20s4sI", b"RIFF", riff, b"WAVEfmt ", mono_16_bit, b"data", data)
