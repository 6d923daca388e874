"""Finds the two graphs that diarization needs."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from speechgate.core.errors import StartupError
from speechgate.engines.weights.hub import fetch

SEGMENTATION = "onnx-community/pyannote-segmentation-3.0"
DEFAULT_EMBEDDING = "onnx-community/wespeaker-voxceleb-resnet34-LM"
HUB_GRAPH = "onnx/model.onnx"
_GRAPHS = ("model.onnx", HUB_GRAPH)


def fetch_graph(model: str) -> Path:
    # A graph may keep its weights beside it, in model.onnx_data or model.onnx.data.
    folder = fetch(model, [f"{name}*" for name in _GRAPHS], lambda found: bool(_graph_in(found)))
    if not (graph := _graph_in(folder)):
        raise StartupError(f"{model} has neither {' nor '.join(_GRAPHS)}")
    return graph


def is_cached(model: str) -> bool:
    return any(isinstance(try_to_load_from_cache(model, name), str) for name in _GRAPHS)


def _graph_in(folder: Path) -> Path | None:
    return next((folder / name for name in _GRAPHS if (folder / name).is_file()), None)
