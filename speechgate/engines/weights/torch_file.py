"""Reads pytorch_model.bin, in which many fine-tunes are published, without torch.

The file is a zip of a pickle and raw storages. Only the few names that a state dict needs are
resolved, so the pickle cannot run code.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgate.engines.weights.dtypes import numpy_dtype

_STORAGES = {
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
}


def read_torch_file(path: Path) -> dict[str, Callable[[], NDArray[Any]]]:
    """For each tensor's name, a function that loads it."""
    if not zipfile.is_zipfile(path):
        raise ValueError("it is missing, cut short or older than torch 1.6; save it as safetensors")
    with zipfile.ZipFile(path) as archive:
        index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        root = index.removesuffix("/data.pkl")

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if (module, name) == ("collections", "OrderedDict"):
                    return OrderedDict
                if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
                    return lambda *fields: partial(_load, path, *fields[:4])
                if module == "torch" and name in _STORAGES:
                    return numpy_dtype(_STORAGES[name])
                raise ValueError(f"it refers to {module}.{name}, so it is not plain weights")

            def persistent_load(self, reference: Any) -> tuple[str, np.dtype[Any]]:
                _, dtype, storage, *_ = reference
                return f"{root}/data/{storage}", dtype

        with archive.open(index) as file:
            return dict(Unpickler(file).load())


def _load(
    path: Path,
    storage: tuple[str, np.dtype[Any]],
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> NDArray[Any]:
    member, dtype = storage
    with zipfile.ZipFile(path) as archive:
        data = archive.read(member)
    size = dtype.itemsize
    return np.ndarray(shape, dtype, data, offset * size, [step * size for step in strides]).copy()
