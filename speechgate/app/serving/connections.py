"""Opens listening sockets, and closes idle connections so that they do not use up descriptors."""

import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from speechgate.core.errors import StartupError

KEEP_ALIVE = 75
"""Seconds to keep an idle connection. This is longer than clients and proxies keep theirs."""
_MAX_UNSENT_BYTES = 2**17


def listen(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise StartupError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another --host or {flag}."
        ) from error
    # Limit the kernel's send buffer, which by default takes megabytes, or minutes of MP3. With that
    # much buffered, a client that reads at playback speed would look stalled, and we would
    # synthesize all of the audio for a client that really has stalled.
    with suppress(AttributeError, OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class IdleReaper:
    """Closes stalled connections that neither uvicorn nor the request middleware would time out.

    These are connections whose headers never end, whose refused body never ends, or whose last
    bytes are never read.
    """

    def __init__(self) -> None:
        self._idle: dict[Any, tuple[object, float]] = {}

    def close_idle(self, connections: Iterable[Any], stall_seconds: float) -> None:
        """Abort each idle connection whose request and send buffer have not changed in time."""
        now, previous, self._idle = time.monotonic(), self._idle, {}
        for connection in list(connections):
            transport, websocket = connection.transport, not hasattr(connection, "cycle")
            cycle = None if websocket else connection.cycle
            in_use = websocket or (cycle and not cycle.response_complete)
            if in_use and not transport.is_closing():
                continue
            unsent = transport.get_write_buffer_size()
            state, since = previous.get(connection, (None, now))
            since = since if state == (cycle, unsent) else now
            self._idle[connection] = (cycle, unsent), since
            if now - since > stall_seconds + (KEEP_ALIVE if cycle and not unsent else 0):
                transport.abort()
