"""Reads the headers of WAV, W64, AIFF and CAF files, and repairs a wrong size of the samples.

A recorder writes the true size when it closes the file, so one that was interrupted leaves zero or
an earlier size.
"""

import re
import struct
from typing import Literal, NamedTuple

from speechgate.audio import AudioError
from speechgate.audio.parts import Part

CUT_OFF = "is cut off or damaged: its header announces audio, but none follows."
_UNKNOWN_SIZE = 0x7F000000
"""A program that streams a file writes a size of this or more, as it does not know the true one."""
_MAX_CHUNKS = 1000
_MIN_TRAILING_BYTES = 1024
"""Fewer bytes than this after the data chunk are too short to hold a word, and are ignored."""
_WAV_PACKETS = {"max_size": "16384", "max_probe_packets": "1"}
"""FFmpeg searches PCM for a compressed stream in disguise. One packet of this size shows that, and
the usual 32 take longer than decoding a whole clip.
"""
_CHUNK = re.compile(rb"[\w ]{4}")
_TAG = re.compile(rb"ID3|TAG|APETAGEX|LYRICSBE|LIST|id3 |RIFF")
"""Metadata that may follow the samples with no valid chunk size, or be truncated."""


class _Format(NamedTuple):
    """How a format lays out its chunks. Each has a name, a size and a body."""

    demuxer: str
    first_chunk: int
    name_bytes: int
    size_bytes: int
    order: Literal["little", "big"]
    alignment: int
    data: bytes = b"data"
    counted_header: int = 0
    """The bytes of a chunk's own header that its size includes."""
    preamble: int = 0
    """The bytes in the data chunk before the first sample."""

    @property
    def header_bytes(self) -> int:
        return self.name_bytes + self.size_bytes

    def chunk(self, part: Part, at: int) -> tuple[bytes, int]:
        """The name of the chunk at this offset, and the size of its body."""
        header = part.read_at(at, self.header_bytes)
        size = int.from_bytes(header[self.name_bytes :], self.order)
        return header[:4], max(0, size - self.counted_header)

    def size_field(self, size: int) -> bytes:
        return min(size, 256**self.size_bytes - 2).to_bytes(self.size_bytes, self.order)


_FORMATS = {
    rb"RIFX....WAVE": _Format("wav", 12, 4, 4, "big", 2),
    rb"........WAVE": _Format("wav", 12, 4, 4, "little", 2),
    rb"riff\x2e\x91": _Format("w64", 40, 16, 8, "little", 8, counted_header=24),
    rb"FORM....AIF[FC]": _Format("aiff", 12, 4, 4, "big", 2, b"SSND", preamble=8),
    rb"caff\0\x01": _Format("caf", 8, 4, 8, "big", 1, preamble=4),
}


def prepare(part: Part) -> tuple[str | None, dict[str, str]]:
    """Make the part show all its samples. Returns FFmpeg's demuxer, if known, and its options."""
    head = part.read_at(0, 36)
    format = next((each for magic, each in _FORMATS.items() if re.match(magic, head, re.S)), None)
    if not format:
        return None, {}
    at, earlier = format.first_chunk, set()
    for _ in range(_MAX_CHUNKS):
        name, size = format.chunk(part, at)
        at += format.header_bytes
        if name == format.data:
            break
        earlier.add(name)
        at += size + -size % format.alignment
    else:
        return format.demuxer, {}
    size = int.from_bytes(head[28:], "little") if head[12:16] == b"ds64" else size
    announced = format.preamble < size < _UNKNOWN_SIZE
    if at > part.size or (announced and part.size - at < min(size, format.preamble + 8)):
        raise AudioError(CUT_OFF)
    unfinished = _has_samples(part, format, at + size)
    if format.demuxer == "wav":
        # Recorders pad files with zeros, and FFmpeg searches a seekable file's padding for tags at
        # a second a megabyte. So allow seeking only if the format chunk follows the samples.
        part.can_seek = b"fmt " not in earlier
        return "wav", _WAV_PACKETS | {"ignore_length": str(int(unfinished))}
    if unfinished or at + size > part.size:
        size = part.size - at
        part.patches[at - format.size_bytes] = format.size_field(size + format.counted_header)
    if format.demuxer != "caf":  # the others also start with the size of the whole file
        header = format.header_bytes - format.counted_header
        part.patches[format.name_bytes] = format.size_field(part.size - header)
    return format.demuxer, {}


def _has_samples(part: Part, format: _Format, at: int) -> bool:
    """Whether the bytes from offset `at` are audio, and not padding or tags."""
    at = part.skip_padding(at)
    name, size = format.chunk(part, at)
    left = part.size - at
    tagged = _TAG.match(part.read_at(at, 8)) or (_CHUNK.match(name) and size <= left)
    return left >= _MIN_TRAILING_BYTES and not tagged


def describe(head: bytes) -> str | None:
    """FFmpeg does not say which WAV encoding it lacks, so read that from the header."""
    at = head.find(b"fmt ") + 8
    if head[8:12] != b"WAVE" or at < 8 or len(head) < at + 16:
        return None
    big = head.startswith(b"RIFX")
    tag, bits = struct.unpack_from(">H12xH" if big else "<H12xH", head, at)
    codec = {1: "PCM", 3: "float PCM", 0xFFFE: "PCM"}.get(tag, f"codec 0x{tag:04X}")
    return f"is a WAV file of {'big-endian ' * big}{bits}-bit {codec}, and holds no audio"
