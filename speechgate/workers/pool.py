"""Lends out workers. A worker runs only while its caller's thread waits for it, so a scheduler that
counts threads also counts the workers' cores.
"""

import io
import os
import socket
import subprocess
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any, BinaryIO, TypeVar, cast

from speechgate.workers import process
from speechgate.workers.messages import Paused, Read, SharedFile, Start, receive, send

T = TypeVar("T")

_MAX_USES = 2000
"""Then a worker is replaced, which frees whatever its libraries have leaked."""
MAX_IDLE = min(os.cpu_count() or 1, 16) + 1
"""How many workers of each kind are kept for reuse."""
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**24), "MALLOC_TRIM_THRESHOLD_": str(2**24)}
"""With these, glibc reuses the memory of large arrays instead of paging in new memory for each."""


class WorkerCrashedError(Exception):
    """The worker's process ended, or was ended because it was stuck."""


@dataclass
class _Worker:
    connection: socket.socket
    uses: int = 0


class _ForkServer:
    """Starts the process that forks the workers, at first and whenever it has been killed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._control = socket.socket(socket.AF_UNIX)

    def fork(self, module: str) -> _Worker:
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            if not self._ask(module, theirs):
                self._start()
                if not self._ask(module, theirs):
                    raise RuntimeError("a worker process cannot be started; the log has the cause")
        return _Worker(ours)

    def _ask(self, module: str, connection: socket.socket) -> bool:
        with suppress(OSError):
            socket.send_fds(self._control, [module.encode()], [connection.fileno()])
            return bool(self._control.recv(1))
        return False

    def _start(self) -> None:
        self._control.close()
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", process.__name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=_ALLOCATOR | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )


_fork_server = _ForkServer()
_idle = defaultdict[str, deque[_Worker]](deque)
"""By the module that they have imported."""


def iterate(
    function: Callable[..., Iterator[T]], *arguments: Any, file: BinaryIO | None = None
) -> Generator[T]:
    """`function(file, *arguments)` in a worker, which is the caller's until this ends or is closed.

    The worker reads the file through the caller's thread, so it may be any kind of file.
    """
    if file:
        size = 0 if file.closed else file.seek(0, io.SEEK_END)
        arguments = SharedFile(size, _read(file, Read(0, process.READ_BYTES))), *arguments
    return _replies(Start(function, arguments), file)


def call_in_slices(function: Callable[..., T], *arguments: Any) -> Generator[None, None, T]:
    """Return `function(*arguments)` from a worker, which runs for one slice of time between yields.

    Closing this before its end stops the worker.
    """
    with closing(_replies(Start(function, arguments, sliced=True), None)) as replies:
        while isinstance(reply := next(replies), Paused):
            yield
    return cast(T, reply)


def _replies(start: Start, file: BinaryIO | None) -> Generator[Any]:
    module = start.function.__module__
    worker, reusable = _started(module, start), False
    del start
    try:
        while True:
            while isinstance(reply := receive(worker.connection), Read):
                send(worker.connection, _read(file, reply))
            reusable = worker.uses < _MAX_USES and not isinstance(reply, Paused)
            if isinstance(reply, Exception):
                break
            yield reply
            reusable = False
            send(worker.connection, None)
    except ConnectionError:
        raise WorkerCrashedError from None
    finally:
        if reusable and len(_idle[module]) < MAX_IDLE:
            _idle[module].append(worker)
        else:
            worker.connection.close()
    if not isinstance(reply, StopIteration):
        raise reply


def _started(module: str, start: Start) -> _Worker:
    while True:
        try:
            worker = _idle[module].pop()
        except IndexError:
            worker = _fork_server.fork(module)
        try:
            send(worker.connection, start)
        except OSError:
            # An idle worker may have been killed, or had its socket closed by the garbage collector
            # together with its last caller. It is simply passed over.
            worker.connection.close()
            if not worker.uses:
                raise WorkerCrashedError from None
        else:
            worker.uses += 1
            return worker


def _read(file: BinaryIO | None, wanted: Read) -> PickleBuffer:
    assert file
    try:
        file.seek(wanted.offset)
        return PickleBuffer(file.read(wanted.size))
    except ValueError:  # the file is closed, because the request was cancelled
        return PickleBuffer(b"")
