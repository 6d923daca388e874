"""The messages between the server and a worker."""

import pickle
import socket
import struct
from typing import Any, NamedTuple

import numpy as np

_HEADER = struct.Struct("QQ")


class Start(NamedTuple):
    """Asks for the first item of `function(*arguments)`. Then None asks for each next one."""

    function: Any
    arguments: tuple[Any, ...]
    sliced: bool = False
    """The function's result is the only item, and the worker pauses until it has one."""


class Paused:
    """The worker has used its slice of time. None gives it another."""


class SharedFile(NamedTuple):
    """Stands for a file among the arguments."""

    size: int
    head: Any
    """The file's first bytes, which for a short clip are all of them."""


class Read(NamedTuple):
    """Asks the server for bytes of the shared file."""

    offset: int
    size: int


def send(connection: socket.socket, message: object) -> None:
    """The contents of arrays follow the pickle, so that neither side copies them under the GIL."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(message, 5, buffer_callback=buffers.append)
    views = [each.raw() for each in buffers]
    sizes = struct.pack(f"{len(views)}Q", *map(len, views))
    connection.sendall(_HEADER.pack(len(pickled), len(views)) + pickled + sizes)
    for view in views:
        connection.sendall(view)


def receive(connection: socket.socket) -> Any:
    length, count = _HEADER.unpack(_read(connection, _HEADER.size))
    body = _read(connection, length + 8 * count)
    sizes = struct.unpack_from(f"{count}Q", body, length)
    return pickle.loads(body, buffers=[_read(connection, size) for size in sizes])


def _read(connection: socket.socket, size: int) -> memoryview:
    whole = rest = np.empty(size, np.uint8).data
    while rest:
        if not (count := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise ConnectionResetError
        rest = rest[count:]
    return whole
