"""Adds limits to uvicorn's HTTP parser, which would hold any amount of headers before a key check.

uvicorn has such a limit only for h11, which is slower and answers with a bare 400. A WebSocket's
handshake passes through the same parser.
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
    _unfinished_bytes = 0
    """Bytes since the parser last gave us a head or some body. It buffers a header until it ends.
    """
    _refused = False

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._unfinished_bytes += len(data)
        super().data_received(data)
        if self._is_too_large(self._unfinished_bytes):
            self._refuse()
        elif self._discarding():
            # Nothing else slows a refused body down, and one in tiny chunks is costly to parse.
            self.flow.pause_reading()
            self.loop.call_soon(self._resume)

    def on_headers_complete(self) -> None:
        self._unfinished_bytes = 0
        size = len(self.url) + sum(len(b"%b: %b\r\n" % header) for header in self.headers)
        if self._is_too_large(size) or len(self.pipeline) >= MAX_PIPELINED:
            self._refuse()
            raise ValueError("over a limit")  # the only way to stop the parser within a read
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unfinished_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unfinished_bytes = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        """uvicorn calls this when the parser fails, which includes a callback that raises."""
        if not self._refused:
            super().send_400_response(msg)

    def _is_too_large(self, size: int) -> bool:
        return size > MAX_HEADER_BYTES or len(self.headers or ()) > MAX_HEADERS

    def _discarding(self) -> bool:
        if self.transport.is_closing() or self.transport.get_protocol() is not self:
            return False
        return bool(self.cycle and self.cycle.response_complete and self.cycle.more_body)

    def _resume(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _refuse(self) -> None:
        if self._refused or self.transport.is_closing():
            return
        self._refused = True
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
