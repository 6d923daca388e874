"""Gets a Parakeet model onto the disk, in the format that its runtime reads."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from huggingface_hub import metadata_load

from speechgate.core.errors import StartupError
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.onnx_graph import INT8_VARIANT
from speechgate.engines.runtime.onnx_session import EXACT_INT8
from speechgate.engines.runtime.torch_device import torch_precision
from speechgate.engines.stt.parakeet.config import Config
from speechgate.engines.stt.parakeet.onnx_export import export
from speechgate.engines.weights.cache import converted
from speechgate.engines.weights.checkpoint import read_json
from speechgate.engines.weights.hub import fetch, fetch_checkpoint
from speechgate.text.languages import language_code

DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
_EUROPEAN = "en bg cs da de el es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"


@dataclass(frozen=True)
class ParakeetFiles:
    folder: Path
    config: Config
    onnx: Path | None
    """The converted model, or None if it runs on torch."""
    precision: str
    languages: tuple[str, ...]


def prepare(model: str, device: Device, precision: str | None, on_torch: bool) -> ParakeetFiles:
    folder = fetch_checkpoint(model, "config.json", "tokenizer.json")
    config, languages = Config.read(folder), _languages(model, folder)
    if on_torch:
        precision = torch_precision(precision, "float16" if device.gpu else "float32")
        return ParakeetFiles(folder, config, None, precision, languages)
    if precision not in (None, "int8", EXACT_INT8):
        raise StartupError(
            f'on ONNX Runtime it runs in int8; for {precision}, set runtime = "torch"'
        )
    onnx = converted(folder, f"parakeet-{INT8_VARIANT}", partial(export, folder))
    return ParakeetFiles(folder, config, onnx, precision or "int8", languages)


def _languages(model: str, folder: Path) -> tuple[str, ...]:
    """The languages on the model's card. With no card, the vocabulary tells them."""
    card = folder / "README.md"
    if model != DEFAULT_MODEL:
        with suppress(StartupError):
            fetch(model, [card.name], lambda _: card.is_file())
    listed = (metadata_load(card) or {}).get("language") if card.is_file() else None
    if not listed:
        is_multilingual = "<|de|>" in read_json(folder / "tokenizer.json")["model"]["vocab"]
        listed = _EUROPEAN.split() if is_multilingual else "en"
    # YAML reads Norwegian's code as false.
    tags = [each or "no" for each in ([listed] if isinstance(listed, str) else listed)]
    return tuple(filter(None, map(language_code, tags)))
