"""Reads Hugging Face checkpoints, in safetensors or in torch's format, without torch."""

import importlib
import io
import json
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from speechgate.core.errors import StartupError

SAFETENSORS = ("model.safetensors", "model-*.safetensors")
PICKLES = ("pytorch_model.bin", "pytorch_model-*.bin")
"""Patterns for each format's whole and sharded files."""

_STORAGES = {
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
}

_LazyTensors = dict[str, Callable[[], NDArray[Any]]]


def read_json(path: Path, *, optional: bool = False) -> Any:
    """The file's contents; an optional file that is absent reads as an empty object."""
    if not path.is_file():
        if optional:
            return {}
        raise StartupError(f"{path.name} is missing from {path.parent}")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise StartupError(f"{path} is not valid JSON: {error}") from error


def weight_files(folder: Path) -> list[Path]:
    """The files of the folder's checkpoint; none if it has no checkpoint."""
    for whole, _ in (SAFETENSORS, PICKLES):
        if (folder / whole).is_file():
            return [folder / whole]
        if index := read_json(folder / f"{whole}.index.json", optional=True):
            shards = [folder / name for name in sorted(set(index["weight_map"].values()))]
            if any(shard.is_file() for shard in shards):
                return shards
    return []


class Checkpoint:
    """A checkpoint's tensors, whole or sharded, read on demand."""

    def __init__(self, folder: Path, prefix: str) -> None:
        """`prefix` is removed from tensor names. It is the backbone's name, which is present only
        in checkpoints that have a head."""
        files = weight_files(folder)
        if not files:
            raise StartupError(f"there is no {SAFETENSORS[0]} or {PICKLES[0]} in {folder}")
        self._tensors: _LazyTensors = {}
        for path in files:
            read = _read_safetensors if path.suffix == ".safetensors" else read_torch_file
            try:
                self._tensors |= {name.removeprefix(prefix): t for name, t in read(path).items()}
            except Exception as error:
                raise StartupError(f"cannot read {path}: {error}") from error

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise StartupError(f"the checkpoint has no tensor named {name}")
        tensor = self._tensors[name]()
        return tensor.astype(np.float32) if tensor.dtype.name == "bfloat16" else tensor

    def linear(self, *layers: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """The weight and bias. Several layers are fused into one, as for query, key and value."""
        weights = [self[f"{layer}.weight"] for layer in layers]
        biases = [
            self[f"{layer}.bias"] if f"{layer}.bias" in self else np.zeros(len(w), w.dtype)
            for layer, w in zip(layers, weights, strict=True)
        ]
        return np.concatenate(weights), np.concatenate(biases)

    def norm(self, layer: str) -> tuple[NDArray[Any], NDArray[Any]]:
        scale, shift = ("gamma", "beta") if f"{layer}.gamma" in self else ("weight", "bias")
        return self[f"{layer}.{scale}"], self[f"{layer}.{shift}"]

    def fill_linear(self, spec: Any, *layers: str) -> None:
        spec.weight, spec.bias = self.linear(*layers)

    def fill_norm(self, spec: Any, layer: str) -> None:
        spec.gamma, spec.beta = self.norm(layer)


def save_spec(spec: Any, folder: Path, storage: str) -> None:
    spec.validate()
    spec.optimize(quantization=storage)
    spec.save(str(folder))


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy lacks bfloat16. ml_dtypes is imported only for it, so the GPU check can do without."""
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # the import registers bfloat16 with NumPy
    return np.dtype(name)


def _read_safetensors(path: Path) -> _LazyTensors:
    def load(name: str) -> NDArray[Any]:
        # The file is reopened for each tensor, which frees the mapped pages of those already read.
        with safe_open(path, framework="numpy") as file:
            if file.get_slice(name).get_dtype() == "BF16":
                numpy_dtype("bfloat16")  # registers the dtype, which safetensors looks up by name
            return np.asarray(file.get_tensor(name))

    with safe_open(path, framework="numpy") as file:
        names = file.keys()
    return {name: partial(load, name) for name in names}


def read_torch_file(path: Path) -> _LazyTensors:
    """Read pytorch_model.bin, a zip of a pickle and raw storages, as many fine-tunes are published.

    Only the few names that a state dict needs are resolved, so the pickle cannot run code.
    """
    if not zipfile.is_zipfile(path):
        raise ValueError("it is missing, cut short or older than torch 1.6; save it as safetensors")
    with zipfile.ZipFile(path) as archive:
        index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        pickled = archive.read(index)

    def load(storage: Any, offset: int, shape: list[int], strides: list[int]) -> NDArray[Any]:
        _, dtype, member, *_ = storage
        with zipfile.ZipFile(path) as archive:
            data = archive.read(f"{index.removesuffix('.pkl')}/{member}")
        size = dtype.itemsize
        return np.ndarray(shape, dtype, data, offset * size, [n * size for n in strides]).copy()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("collections", "OrderedDict"):
                return OrderedDict
            if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
                return lambda *fields: partial(load, *fields[:4])
            if module == "torch" and name in _STORAGES:
                return numpy_dtype(_STORAGES[name])
            raise ValueError(f"it refers to {module}.{name}, so it is not plain weights")

        def persistent_load(self, storage: Any) -> Any:
            return storage

    return dict(Unpickler(io.BytesIO(pickled)).load())
