"""Replies that are sent in pieces: plain chunks, whole audio files, and server-sent events.

FastAPI's and sse-starlette's event responses are not used because they send the 200 before the
first event, so a request that fails early could not get its error status.
"""

import asyncio
import tempfile
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing, suppress
from typing import IO, Any, cast

import orjson
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from speechgate.core.requests.spool import spool_error, wait_for_disk
from speechgate.core.tts.audio_stream import AudioStream

KEEP_ALIVE_SECONDS = 10.0
EVENT_STREAM = "text/event-stream"
_UNBUFFERED = {"cache-control": "no-cache", "x-accel-buffering": "no"}
_MAX_IN_MEMORY = 2**22


class StreamedReply(StreamingResponse):
    """Delays the 200 until the first chunk is ready, so an early failure gets its own status."""

    def __init__(self, chunks: AsyncGenerator[bytes], media_type: str) -> None:
        super().__init__(chunks, headers=_UNBUFFERED, media_type=media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks) as chunks:
            first = await anext(chunks, b"")
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": b""})


class ReplyFile(tempfile.SpooledTemporaryFile[bytes]):
    """A temporary file for a whole audio reply, which counts against a limit as it grows."""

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


class WholeFile(Response):
    """A complete audio file. It is spooled to disk, since it can be hours long."""

    def __init__(self, job: AudioStream) -> None:
        super().__init__(headers=_UNBUFFERED, media_type=job.media_type)
        self._job = job

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        admission, record = scope["app"].state.admission, scope["record"]
        uploaded = record.spooled
        with closing(ReplyFile(lambda n: admission.reserve_spool(record, uploaded + n))) as file:
            await file.fill(self._job)
            self.headers["content-length"] = str(file.size)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            # The last chunk ends the reply. A client that has every byte may disconnect at once,
            # which would count as a cancellation if the reply were still open.
            more = True
            while more:
                chunk = await wait_for_disk(file.read, 2**20)
                more = file.tell() < file.size
                await send({"type": "http.response.body", "body": chunk, "more_body": more})


def event_stream(events: AsyncGenerator[dict[str, Any]], named: bool = False) -> StreamedReply:
    """With `named`, as in the Responses API, events get an `event:` line and no `[DONE]`."""
    return StreamedReply(_encode_events(events, named), EVENT_STREAM)


async def _encode_events(
    events: AsyncGenerator[dict[str, Any]], named: bool
) -> AsyncGenerator[bytes]:
    """Encode the events, and send a comment during long gaps so that proxies do not time out."""
    async with aclosing(events):
        while True:
            next_event = asyncio.ensure_future(anext(events, None))
            try:
                while not (await asyncio.wait([next_event], timeout=KEEP_ALIVE_SECONDS))[0]:
                    yield b": keep-alive\n\n"
            finally:
                if next_event.cancel():
                    await asyncio.wait([next_event])
            if (event := next_event.result()) is None:
                break
            name = f"event: {event['type']}\n".encode() if named else b""
            yield name + b"data: " + orjson.dumps(event) + b"\n\n"
    if not named:
        yield b"data: [DONE]\n\n"
