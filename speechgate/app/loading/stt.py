"""Builds the transcription engines from their settings, and chooses the default ones."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec

from speechgate.app.config.settings import SttSettings
from speechgate.core.catalog import Catalog
from speechgate.core.errors import StartupError
from speechgate.core.models import ModelTask
from speechgate.core.stt.recognizer import Recognizer
from speechgate.core.stt.segments import languages_of
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.extras import install_advice
from speechgate.engines.runtime.memory import available_bytes
from speechgate.engines.runtime.torch_device import import_extra, torch_device
from speechgate.engines.stt.parakeet import files as parakeet_files
from speechgate.engines.stt.parakeet.engine import Parakeet
from speechgate.engines.stt.whisper import engine as whisper
from speechgate.engines.stt.whisper import files as whisper_files
from speechgate.engines.weights.hub import require_available

log = logging.getLogger(__name__)

_DEFAULT_BYTES = 2.5e9
"""The memory that the default models need with Parakeet, under load."""
_NEEDS_TORCH = "Parakeet needs the extra 'torch' on a GPU"


def default_fallback(device: Device) -> SttSettings:
    return SttSettings(model=whisper_files.default_model(device))


def default(fallback: SttSettings) -> SttSettings:
    return SttSettings(model=parakeet_files.DEFAULT_MODEL, fallback=fallback.model)


def check_default(device: Device, to_serve: bool) -> None:
    """Raise if Parakeet would not work here, or would be slower than its fallback."""
    if device.gpu and not _has_torch():
        raise StartupError(f"{_NEEDS_TORCH}; {install_advice('torch')}")
    if device.gpu and not torch_device(device).gpu:
        raise StartupError("torch cannot use the GPU")
    if to_serve and (free := available_bytes()) < _DEFAULT_BYTES:
        raise StartupError(
            f"it needs {_DEFAULT_BYTES / 1e9:g} GB of memory beside the other models, and there is "
            f"{free / 1e9:.1f} GB"
        )
    require_available(parakeet_files.DEFAULT_MODEL, "model.safetensors")


def completed(tables: Sequence[SttSettings]) -> list[SttSettings]:
    """The tables with full model ids, and a table for each fallback that has none."""
    tables = [*map(_with_full_name, tables)]
    for at, table in enumerate(tables):
        if table.fallback:
            own = SttSettings(model=table.fallback, device=table.device, languages=table.languages)
            own = _with_full_name(own)
            listed = (each for each in tables if own.model in (each.model, *each.aliases))
            if not (fallback := next(listed, None)):
                tables.append(fallback := own)
            tables[at] = table.model_copy(update={"fallback": fallback.model})
    return tables


def prepare(settings: SttSettings, device: Device) -> Callable[[], Recognizer]:
    """Download and convert the model, and return the function that loads it."""
    if device.only_torch and settings.runtime == "ctranslate2":
        device = device.without_gpu(device.only_torch)
    elif device.only_torch:
        settings = settings.model_copy(update={"runtime": "torch"})
    if settings.runtime == "torch":
        import_extra("torch", "torch", because="its runtime is torch, so it")
        device = torch_device(device)
    if parakeet_files.is_parakeet(settings.model):
        return _prepare_parakeet(settings, device)
    if settings.fallback:
        raise StartupError("only a Parakeet model takes a fallback; remove it from this table")
    files = whisper_files.prepare(settings.model, device, settings.precision, settings.runtime)
    options = whisper.WhisperOptions(
        settings.short_windows, settings.beam_size, settings.batch_size, settings.languages
    )
    return partial(whisper.Whisper, files, device, options)


def connect(catalog: Catalog, settings: SttSettings) -> None:
    """Give a loaded model its fallback, and check that the two know the expected languages."""
    model = catalog.link(ModelTask.STT, settings.model, settings.fallback)
    if model.fallback and not model.fallback.engine.detects_language:
        raise StartupError(f"its fallback has to be a Whisper, and {settings.fallback} is not")
    if model.fallback and not {*model.engine.languages} <= {*model.fallback.engine.languages}:
        raise StartupError(f"its fallback has to be multilingual, and {settings.fallback} is not")
    if unknown := {*model.engine.expected_languages} - {*languages_of(model)}:
        raise StartupError(f"it does not know the language {min(unknown)!r}")


def _prepare_parakeet(settings: SttSettings, device: Device) -> Callable[[], Recognizer]:
    if settings.runtime == "ctranslate2":
        raise StartupError('CTranslate2 cannot run Parakeet; set runtime to "auto" or "torch"')
    if settings.beam_size is not None or settings.short_windows is not None:
        raise StartupError(
            "beam_size and short_windows are for Whisper; give it a table of its own"
        )
    if device.gpu and not _has_torch():
        device = device.without_gpu(f"{_NEEDS_TORCH}; {install_advice('torch')}")
    elif device.gpu:
        device = torch_device(device)
    on_torch = settings.runtime == "torch" or device.gpu is not None
    if on_torch:
        import_extra("transformers", "torch")
    files = parakeet_files.prepare(settings.model, device, settings.precision, on_torch)
    return partial(Parakeet, files, device, settings.batch_size, settings.languages)


def _with_full_name(settings: SttSettings) -> SttSettings:
    """Replace a short name such as `turbo` with the model's id, and keep it as an alias."""
    name = whisper_files.full_name(settings.model)
    if name == settings.model:
        return settings
    aliases = [*settings.aliases, settings.model]
    return settings.model_copy(update={"model": name, "aliases": aliases})


def _has_torch() -> bool:
    return all(map(find_spec, ("torch", "transformers")))
