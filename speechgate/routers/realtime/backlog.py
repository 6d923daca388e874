"""Queues the frames that a client sends faster than they can be transcribed.

Leaving them unread in the socket would also leave the client's pings unanswered behind them, and
the client would hang up. So they are read at once, and wait in a temporary file.
"""

import asyncio
import struct
import tempfile
from collections import deque
from typing import IO, NamedTuple

from speechgate.core.errors import RefusedError
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.record import Record
from speechgate.core.requests.spool import wait_for_disk

_IN_MEMORY_BYTES, _IN_MEMORY_FRAMES = 2**17, 256
_HEADER = struct.Struct("<I?")


class Frame(NamedTuple):
    data: bytes
    binary: bool


class Backlog:
    """A first-in, first-out queue with one writer and one reader.

    The oldest frames are in memory, and a live call's never go further. A write to the file touches
    no other frame, so a full disk loses none.
    """

    def __init__(self, admission: Admission, record: Record, max_bytes: int) -> None:
        self._admission, self._record, self._max_bytes = admission, record, max_bytes
        self._memory: deque[Frame] = deque()
        self._file: IO[bytes] | None = None
        self._read_at = self._write_at = 0
        self._unspooled: Frame | None = None
        """A frame that the file had no room for. It follows those in the file."""
        self._changed = asyncio.Condition()

    async def put(self, frame: Frame) -> None:
        """If the file has no room, wait until the frame is taken. That slows the client down."""
        async with self._changed:
            if not self._write_at and self._fits_in_memory(frame):
                self._memory.append(frame)
            elif not await self._spool(frame):
                self._unspooled = frame
            self._changed.notify_all()
            await self._changed.wait_for(lambda: self._unspooled is None)

    async def wait(self) -> None:
        """Wait until there is a frame to take. Cancelling this loses nothing."""
        async with self._changed:
            await self._changed.wait_for(lambda: self._memory or self._write_at or self._unspooled)

    async def take(self) -> Frame:
        async with self._changed:
            if self._memory:
                return self._memory.popleft()
            if not self._write_at:
                frame, self._unspooled = self._unspooled, None
                self._changed.notify_all()
                assert frame
                return frame
            frame = await wait_for_disk(self._read)
            self._read_at += _HEADER.size + len(frame.data)
            if self._read_at == self._write_at:
                await wait_for_disk(self.close)
                self._read_at = self._write_at = self._record.spooled = 0
            return frame

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _fits_in_memory(self, frame: Frame) -> bool:
        sizes = [len(each.data) for each in (*self._memory, frame)]
        return len(sizes) <= _IN_MEMORY_FRAMES and sum(sizes) <= _IN_MEMORY_BYTES

    async def _spool(self, frame: Frame) -> bool:
        end = self._write_at + _HEADER.size + len(frame.data)
        if end > self._max_bytes:
            return False
        try:
            self._admission.reserve_spool(self._record, end)
            await wait_for_disk(self._write, frame)
        except (RefusedError, OSError):
            self._record.spooled = self._write_at
            if not self._write_at:
                self.close()  # to free the part of the frame that did fit
            return False
        self._write_at = end
        return True

    def _write(self, frame: Frame) -> None:
        file = self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        file.seek(self._write_at)
        for part in _HEADER.pack(len(frame.data), frame.binary), frame.data:
            if file.write(part) < len(part):
                raise OSError("the disk is full")

    def _read(self) -> Frame:
        file = self._file
        assert file
        file.seek(self._read_at)
        size, binary = _HEADER.unpack(file.read(_HEADER.size))
        return Frame(file.read(size), binary)
