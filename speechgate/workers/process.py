"""The workers, and the small process that forks them.

The server itself has threads and perhaps CUDA, so it cannot fork safely, and a new interpreter for
each worker would take a third of a second. multiprocessing's fork server would import the server's
main module again in every worker.
"""

import gc
import importlib
import io
import os
import resource
import signal
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from speechgate.workers.messages import Paused, Read, SharedFile, Start, receive, send
from speechgate.workers.priority import never_preempt

READ_BYTES = 2**20
_NICENESS = 5
"""When cores are short, the event loop goes first, since every request waits for it."""
_SLICE_SECONDS = 0.02
_MAX_CPU_SECONDS = 60
"""A worker that spends this long on one item is stuck in a loop, and the kernel ends it."""


class _RemoteFile(io.RawIOBase):
    def __init__(self, connection: socket.socket, shared: SharedFile) -> None:
        self._connection, self._shared, self._position = connection, shared, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._shared.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._shared.head[self._position : self._position + len(buffer)]
        if not data and self._position < self._shared.size:
            send(self._connection, Read(self._position, len(buffer)))
            data = receive(self._connection)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _work(connection: socket.socket) -> None:
    """Answer each message with the next item, or with an exception, which may be StopIteration."""

    def opened(argument: Any) -> Any:
        if not isinstance(argument, SharedFile):
            return argument
        return io.BufferedReader(_RemoteFile(connection, argument), READ_BYTES)

    items: Iterator[Any] = iter(())
    while True:
        start = receive(connection)
        signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_SECONDS)
        try:
            if start and start.sliced:
                send(connection, _call_in_slices(connection, start))
            else:
                if start:
                    items = iter(())
                    gc.collect()  # PyAV's objects are cycles that hold native memory
                    items = start.function(*map(opened, start.arguments))
                send(connection, next(items))
        except Exception as error:
            send(connection, error)
        del start


def _call_in_slices(connection: socket.socket, start: Start) -> Any:
    """A timer pauses the function, even inside a regular expression, until the server answers."""

    def pause(*_: object) -> None:
        try:
            send(connection, Paused())
            receive(connection)
        except ConnectionError:
            os._exit(0)  # the request was cancelled, and the function might catch an exception
        signal.setitimer(signal.ITIMER_REAL, _SLICE_SECONDS)

    signal.signal(signal.SIGALRM, pause)
    signal.setitimer(signal.ITIMER_REAL, _SLICE_SECONDS)
    try:
        return start.function(*start.arguments)
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _main() -> None:
    """Fork a worker for each socket that the server sends, with a module's name, until it exits."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)  # a server that drains still needs its workers
    signal.signal(signal.SIGCHLD, _reap)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold a caller's data
    never_preempt()
    os.nice(_NICENESS)
    server = socket.socket(fileno=0)
    while (request := socket.recv_fds(server, 1024, 1))[1]:
        module, [descriptor], *_ = request
        importlib.import_module(module.decode())
        gc.freeze()
        with socket.socket(fileno=descriptor) as connection:
            if not os.fork():
                try:
                    server.close()
                    _work(connection)
                finally:
                    os._exit(0)
        server.sendall(b".")


if __name__ == "__main__":
    with suppress(ConnectionError):
        _main()
