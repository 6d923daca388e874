"""Reads the tensors of a CTranslate2 model.bin."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgate.core.errors import StartupError
from speechgate.engines.weights.checkpoint import numpy_dtype

_TYPES = ("float32", "int8", "int16", "int32", "float16", "bfloat16")
_VERSIONS = range(4, 7)


def read_ct2_file(path: Path, spec: str) -> dict[str, NDArray[Any]]:
    """The tensors by name, memory-mapped."""
    data = np.memmap(path, np.uint8, "r")
    offset = 0

    def take(size: int) -> NDArray[np.uint8]:
        nonlocal offset
        offset += size
        if offset > len(data):
            raise StartupError(f"{path} is cut short")
        return data[offset - size : offset]

    def number(format: str) -> int:
        return int(struct.unpack(format, take(struct.calcsize(format)).tobytes())[0])

    def text() -> str:
        return take(number("<H")).tobytes()[:-1].decode()

    if number("<I") not in _VERSIONS or text() != spec:
        raise StartupError(f"{path} is not a CTranslate2 {spec} model of a known version")
    number("<I")  # the specification's revision
    tensors: dict[str, NDArray[Any]] = {}
    for _ in range(number("<I")):
        name = text()
        shape = [number("<I") for _ in range(number("B"))]
        dtype = numpy_dtype(_TYPES[number("B")])
        tensors[name] = take(number("<I")).view(dtype).reshape(shape)
    for _ in range(number("<I")):
        alias, name = text(), text()
        tensors[alias] = tensors[name]
        if f"{name}_scale" in tensors:
            tensors[f"{alias}_scale"] = tensors[f"{name}_scale"]
    return tensors


def dequantized(tensors: dict[str, NDArray[Any]], name: str) -> NDArray[np.float32]:
    stored = np.asarray(tensors[name], np.float32)
    scale = np.asarray(tensors.get(f"{name}_scale", 1), np.float32)
    return (stored.T / scale).T
