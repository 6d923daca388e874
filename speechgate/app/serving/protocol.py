"""Adds limits to uvicorn's HTTP parser, which would hold any amount of headers before a key check.

A WebSocket's handshake passes through the same parser.
"""

import logging

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from speechgate.core.errors import HeadersTooLargeError
from speechgate.core.requests.record import new_id
from speechgate.routers.http.errors import error_response

log = logging.getLogger(__name__)

MAX_HEADER_BYTES = 2**16
"""For a request's URL and headers together, and for the trailers of a chunked body."""
MAX_HEADERS = 256
MAX_PIPELINED = 64
"""The most requests that may wait on a connection behind the one that is being answered."""
_LINGER_SECONDS = 5


class LimitedHttp(HttpToolsProtocol):
    _head_bytes = 0
    """The size of the current request's URL and of its complete headers."""
    _unfinished_bytes = 0
    """Bytes since the parser last gave us a head or some body. It buffers a header until it ends.
    """
    _over_limit = _refused = False

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._unfinished_bytes += len(data)
        super().data_received(data)
        if self._unfinished_bytes > MAX_HEADER_BYTES and not self._refused:
            self._refuse()
        elif self._discarding():
            # Nothing else slows a refused body down, and one in tiny chunks is costly to parse.
            self.flow.pause_reading()
            self.loop.call_soon(self._resume)

    def on_url(self, url: bytes) -> None:
        self._count(len(url))
        super().on_url(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._count(len(name) + len(value) + len(b": \r\n"))
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._unfinished_bytes = 0
        self._stop_if(len(self.pipeline) >= MAX_PIPELINED)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unfinished_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = self._unfinished_bytes = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        """uvicorn calls this when the parser fails, which includes a callback that raises."""
        if self._over_limit:
            self._refuse()
        else:
            super().send_400_response(msg)

    def _count(self, size: int) -> None:
        self._head_bytes += size
        self._stop_if(self._head_bytes > MAX_HEADER_BYTES or len(self.headers) >= MAX_HEADERS)

    def _stop_if(self, over_limit: bool) -> None:
        if over_limit:
            self._over_limit = True
            raise ValueError("over a limit")  # the only way to stop the parser within a read

    def _discarding(self) -> bool:
        if self.transport.is_closing() or self.transport.get_protocol() is not self:
            return False
        return bool(self.cycle and self.cycle.response_complete and self.cycle.more_body)

    def _resume(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _refuse(self) -> None:
        self._refused = True
        if self.transport.is_closing():
            return
        if self.cycle and not self.cycle.response_complete:
            # A reply now would be taken for the answer to an earlier request.
            self.cycle.disconnected = True
            for cycle, _ in self.pipeline:
                cycle.disconnected = True
            self.pipeline.clear()
            self.transport.abort()
            return
        error = HeadersTooLargeError(
            f"The URL and headers are over the limit of {MAX_HEADER_BYTES:,} bytes or "
            f"{MAX_HEADERS} headers. Send less."
        )
        reply = error_response(error, id := new_id())
        reply.headers["x-request-id"] = id
        log.info("%s refused error=%s", id, error.code)
        head = b"".join(b"%b: %b\r\n" % header for header in reply.raw_headers)
        self.transport.write(STATUS_LINE[reply.status_code] + head + b"\r\n" + reply.body)
        # Closing with input unread resets the connection, and most clients read no reply until they
        # have sent everything. So the rest is read and dropped for a short while.
        if self.transport.can_write_eof():  # TLS cannot close only one direction
            self.transport.write_eof()
        self.loop.call_later(_LINGER_SECONDS, self.transport.abort)
