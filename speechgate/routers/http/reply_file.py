"""A temporary file for a whole audio reply, which counts against `max_spool_bytes` as it grows."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, cast

from speechgate.core.requests.spool import spool_error
from speechgate.core.tts.audio_stream import AudioStream

_MAX_IN_MEMORY = 2**22


class ReplyFile(tempfile.SpooledTemporaryFile[bytes]):
    def __init__(self, reserve: Callable[[int], None]) -> None:
        """`reserve` is called with the file's size, and raises if there is no room for it."""
        super().__init__(_MAX_IN_MEMORY)
        self.size, self._reserve = 0, reserve
        self._failure: OSError | None = None

    async def fill(self, job: AudioStream) -> None:
        """Write the job's audio, and rewind."""
        try:
            await job.save(cast(IO[bytes], self), self._account)
        except Exception:
            if not self._failure:
                raise
        self._account()
        self.seek(0)

    def write(self, data: Any) -> int:
        """This runs on the encoder's thread, inside FFmpeg, so `_account` raises its errors."""
        try:
            super().write(data)
            self.flush()
            self.size = max(self.size, self.tell())
        except OSError as error:
            self._failure = error
        return len(data)

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing tries the failed write again
            super().close()

    def _account(self) -> None:
        if self._failure:
            raise spool_error(self._failure)
        self._reserve(self.size)
