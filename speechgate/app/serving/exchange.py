"""Wraps one HTTP request's ASGI receive and send, to detect stalls, disconnects and size limits."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from speechgate.core.concurrency import race
from speechgate.core.errors import StalledError
from speechgate.core.requests.record import Record
from speechgate.routers.http.streams import EVENT_STREAM

_CHUNK_BYTES = 2**16
"""Replies are sent in chunks, because uvicorn buffers any one write whole, hiding a stalled client.
"""
_MIN_PROGRESS_BYTES = 1024
"""An upload must advance this far in each `stall_seconds`, or a trickle could hold a slot for ever.
"""
_LINGER_SECONDS = 2


class Exchange:
    def __init__(
        self, scope: Scope, receive: Receive, send: Send, id: str | None, stall_seconds: float
    ) -> None:
        self._receive, self._send, self._id, self._stall_seconds = receive, send, id, stall_seconds
        self._started = self._finished = self._is_event_stream = self._stalled = False
        headers = Headers(scope=scope)
        self._closes = scope.get("http_version") == "1.0" or _says_close(headers)
        self._unread = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
        """Some of the request's body has not been received."""
        self._end_withheld = False
        self.record: Record | None = None
        """The record whose timings go in the Server-Timing header."""
        self.on_sent: Callable[[], None] = lambda: None
        """Called as soon as the reply's last byte is sent, before any other task runs."""

    @property
    def incomplete(self) -> bool:
        return self._started and not self._finished

    async def receive(self) -> Message:
        message = await self._receive()
        self._unread &= message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(raw=[*message["headers"]])
            self._is_event_stream = headers.get("content-type", "").startswith(EVENT_STREAM)
            self._closes |= _says_close(headers)
            if self._id:
                headers.append("x-request-id", self._id)
            if self.record:
                headers.append("server-timing", _server_timing(self.record))
            await self._send_with_timeout({**message, "headers": headers.raw})
            self._started = True
            return
        body, more = message.get("body", b""), message.get("more_body", False)
        self._end_withheld = self._closes and self._unread and not more
        for start in range(0, len(body) or 1, _CHUNK_BYTES):
            chunk, rest = body[start : start + _CHUNK_BYTES], start + _CHUNK_BYTES < len(body)
            goes_on = more or rest or self._end_withheld
            await self._send_with_timeout({**message, "body": chunk, "more_body": goes_on})
        if not more:
            self._finished = True
            self.on_sent()

    async def linger(self) -> None:
        """After an early reply, read and drop the rest of the request's body.

        Closing with input unread resets the connection, and most clients read no reply until they
        have sent everything.
        """
        if not self._end_withheld:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(self._stall_seconds):
                while self._unread:
                    await asyncio.wait_for(self.receive(), _LINGER_SECONDS)
        with suppress(StalledError):
            await self._send_with_timeout({"type": "http.response.body", "body": b""})

    async def fail(self, reply: Response, scope: Scope) -> None:
        """Send the error `reply`, or as much of it as is still possible.

        An event stream that has started gets an error event. Any other reply that has started is
        left unfinished, so the connection drops and the client cannot mistake it for a complete
        one.
        """
        if not self._started:
            await reply(scope, self.receive, self.send)
        elif self._is_event_stream and not self._finished and not self._stalled:
            event = b"data: %b\n\n" % bytes(reply.body)
            await self.send({"type": "http.response.body", "body": event})

    async def run(
        self, app: ASGIApp, scope: Scope, record: Record, check_size: Callable[[int], None]
    ) -> None:
        """Run the handler until it ends, the client leaves, or a limit is passed."""
        body: asyncio.Queue[Message] = asyncio.Queue(1)
        await race(app(scope, body.get, self.send), self._receive_body(body, record, check_size))

    async def _receive_body(
        self, body: asyncio.Queue[Message], record: Record, check_size: Callable[[int], None]
    ) -> None:
        """Pass the request body to the handler, and then wait for the client to disconnect."""
        clock = asyncio.get_running_loop().time
        size, size_at_progress, deadline = 0, 0, clock() + self._stall_seconds
        record.receiving = True
        while True:
            try:
                async with asyncio.timeout_at(deadline if record.receiving else None):
                    message = await self.receive()
            except TimeoutError:
                raise StalledError(
                    f"The upload stalled for {self._stall_seconds:g} s. "
                    "Send it again, or raise stall_seconds."
                ) from None
            if message["type"] != "http.request":
                # ASGI servers also report a disconnect when the reply has ended normally.
                if self._finished:
                    await asyncio.Future()
                raise ConnectionAbortedError
            size += len(message.get("body", b""))
            check_size(size)
            record.receiving = message.get("more_body", False)
            await body.put(message)
            if size - size_at_progress >= _MIN_PROGRESS_BYTES:
                size_at_progress, deadline = size, clock() + self._stall_seconds

    async def _send_with_timeout(self, message: Message) -> None:
        try:
            async with asyncio.timeout(self._stall_seconds):
                await self._send(message)
        except TimeoutError:
            self._stalled = True
            raise StalledError(f"The reply was not read for {self._stall_seconds:g} s.") from None


def _server_timing(record: Record) -> str:
    timings = record.timings() | {"total": record.elapsed}
    return ", ".join(f"{stage};dur={1000 * seconds:.1f}" for stage, seconds in timings.items())


def _says_close(headers: Headers) -> bool:
    return "close" in headers.get("connection", "").lower()
