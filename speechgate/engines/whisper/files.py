"""Gets any Whisper model onto the disk in CTranslate2's format."""

from dataclasses import dataclass
from pathlib import Path

from speechgate.core.errors import StartupError
from speechgate.engines.cache import converted
from speechgate.engines.checkpoint import weight_files
from speechgate.engines.devices import GIB, Device, storage_for
from speechgate.engines.hub import fetch_checkpoint
from speechgate.engines.whisper.convert import convert


@dataclass(frozen=True)
class WhisperFiles:
    folder: Path
    precision: str


def default_model(device: Device) -> str:
    if device.gpu and device.gpu.free_bytes >= 6e9:
        return "Systran/faster-whisper-large-v3"
    return "openai/whisper-small"


def prepare(model: str, device: Device, precision: str | None) -> WhisperFiles:
    source = fetch_checkpoint(model, "config.json", "vocab*")
    ready = source / "model.bin"
    size = sum(file.stat().st_size for file in (weight_files(source) or [ready]) if file.is_file())
    if not device.gpu:
        precision = device.precision(precision, "int8")
    elif device.gpu.free_bytes < size + GIB:  # too tight for 16-bit weights and a batch
        precision = device.precision(precision, "int8_float16", "int8_float32", "float16")
    else:  # cards before Volta refuse float16, and float32 would take twice the memory
        precision = device.precision(precision, "float16", "int8_float32")

    if ready.is_file():
        if not (source / "tokenizer.json").is_file():
            raise StartupError(
                f"tokenizer.json is missing from {source}; copy it from the original model"
            )
        return WhisperFiles(source, precision)
    storage = storage_for(precision)
    folder = converted(source, f"whisper-{storage}", lambda into: convert(source, into, storage))
    return WhisperFiles(folder, precision)
