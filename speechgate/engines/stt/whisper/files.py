"""Gets any Whisper model onto the disk, in the format that its runtime reads."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from speechgate.core.errors import StartupError
from speechgate.engines.runtime.devices import GIB, Device, storage_for
from speechgate.engines.runtime.onnx_graph import INT8_VARIANT
from speechgate.engines.runtime.onnx_session import EXACT_INT8
from speechgate.engines.runtime.torch_device import torch_precision
from speechgate.engines.stt.whisper.ct2.convert import convert
from speechgate.engines.stt.whisper.onnx.export import export
from speechgate.engines.weights.cache import converted
from speechgate.engines.weights.checkpoint import read_json, weight_files
from speechgate.engines.weights.hub import fetch_checkpoint

# These models carry the multilingual vocabulary, so only their names tell what they cannot do.
_DISTILLED = re.compile(r"distil-(whisper-)?large-v[\d.]+(-ct2)?/?$", re.IGNORECASE)
_PRUNED = re.compile("turbo|distil", re.IGNORECASE)
_MEASURED = re.compile(r"^(openai/|Systran/faster-)whisper-(base|small)$")
_SHORT_NAME = re.compile(
    r"(whisper-)?(?P<size>(tiny|base|small|medium)(\.en)?|large(-v[123]|-v3-turbo)?|turbo)"
    r"|distil-(whisper-)?(?P<distilled>(small|medium)\.en|large-v(2|3|3\.5))"
)
# The sizes whose repository has another name. To Whisper's own tools, `large` is the newest one.
_RENAMED = {"large": "large-v3", "large-v1": "large", "turbo": "large-v3-turbo"}


@dataclass(frozen=True)
class WhisperFiles:
    folder: Path
    runtime: Literal["onnxruntime", "ctranslate2", "torch"]
    onnx: Path | None
    precision: str
    measured: bool
    """Whether the model's accuracy with short windows has been measured."""
    english_only: bool
    translates: bool


def default_model(device: Device) -> str:
    if device.gpu and device.gpu.free_bytes >= 6e9:
        return "Systran/faster-whisper-large-v3"
    return "openai/whisper-small"


def full_name(model: str) -> str:
    """The Hugging Face id for a name such as `large-v3`. Other names and folders are kept."""
    short = _SHORT_NAME.fullmatch(model.lower())
    if not short or Path(model).is_dir():
        return model
    if size := short["size"]:
        return f"openai/whisper-{_RENAMED.get(size, size)}"
    return f"distil-whisper/distil-{short['distilled']}"


def prepare(
    model: str, device: Device, precision: str | None, runtime: str = "auto"
) -> WhisperFiles:
    """`auto` is ONNX Runtime for int8 on a CPU, and otherwise CTranslate2."""
    folder = source = fetch_checkpoint(model, "config.json", "vocab*")
    is_ct2 = (source / "model.bin").is_file()
    if is_ct2 and not (source / "tokenizer.json").is_file():
        raise StartupError(
            f"tokenizer.json is missing from {source}; copy it from the original model"
        )
    onnx = None
    if runtime == "torch":  # torch reads either format without conversion
        precision = torch_precision(precision, "float16" if device.gpu else "float32")
    else:
        suits_onnx = runtime == "auto" and not device.gpu
        if not (suits_onnx and precision == EXACT_INT8):
            precision = _ctranslate2_precision(source, device, precision)
        if suits_onnx and "int8" in precision:
            onnx = converted(source, f"whisper-layers-{INT8_VARIANT}", partial(export, source))
        elif not is_ct2:
            storage = storage_for(precision)
            folder = converted(
                source, f"whisper-{storage}", lambda to: convert(source, to, storage)
            )
    return WhisperFiles(
        folder,
        "torch" if runtime == "torch" else "onnxruntime" if onnx else "ctranslate2",
        onnx,
        precision,
        measured=bool(_MEASURED.search(model)),
        english_only=bool(_DISTILLED.search(model)),
        translates=not (_PRUNED.search(Path(model).name) or _has_pruned_decoder(source, folder)),
    )


def _ctranslate2_precision(source: Path, device: Device, requested: str | None) -> str:
    if not device.gpu:
        return device.precision(requested, "int8")
    files = weight_files(source) or [source / "model.bin"]
    size = sum(file.stat().st_size for file in files if file.is_file())
    if device.gpu.free_bytes < size + GIB:  # too tight for 16-bit weights and a batch
        return device.precision(requested, "int8_float16", "int8_float32", "float16")
    # Cards before Volta refuse float16, and float32 would take twice the memory.
    return device.precision(requested, "float16", "int8_float32")


def _has_pruned_decoder(source: Path, folder: Path) -> bool:
    """Detect turbo and distilled models by shape: large-v3's encoder with few decoder layers."""
    config = read_json(source / "config.json")
    features = read_json(source / "preprocessor_config.json", optional=True)
    heads = read_json(folder / "config.json").get("alignment_heads") or [(0, 0)]
    layers: int = config.get("decoder_layers") or max(layer for layer, _ in heads) + 1
    return layers <= 4 and config.get("num_mel_bins", features.get("feature_size")) == 128
