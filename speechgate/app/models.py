"""From settings to running engines: choose devices, download, convert, load and warm up."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from speechgate.app.settings import (
    EncoderSettings,
    ModelSettings,
    Settings,
    SttSettings,
    TtsSettings,
)
from speechgate.core.catalog import Task
from speechgate.core.engine import Model
from speechgate.core.errors import StartupError
from speechgate.core.gateway import Gateway
from speechgate.engines import piper
from speechgate.engines.bert import engine as bert
from speechgate.engines.devices import Device, choose_device
from speechgate.engines.whisper import engine as whisper
from speechgate.engines.whisper import files as whisper_files

log = logging.getLogger(__name__)

_Loader = Callable[[], Model[Any, Any]]


@dataclass(frozen=True)
class Pulled:
    """A model whose files are all on the disk."""

    task: Task
    settings: ModelSettings
    load: _Loader


def pull(settings: Settings, cores: int) -> list[Pulled]:
    device = cache(partial(choose_device, cores=cores))
    stt = settings.stt
    if stt is None:
        stt = [SttSettings(model=whisper_files.default_model(device(settings.device)))]
    tasks: dict[Task, tuple[list[Any], Callable[[Any, Device], _Loader]]] = {
        Task.STT: (stt, _whisper),
        Task.TTS: (settings.tts, _piper),
        Task.EMBEDDING: (settings.embedding, _embedder),
        Task.RERANK: (settings.rerank, _reranker),
    }
    plan = []
    for task, (entries, prepare) in tasks.items():
        names = Counter(name for entry in entries for name in {entry.model, *entry.aliases})
        if repeated := [name for name, count in names.items() if count > 1]:
            raise StartupError(f"Two {task} models are both named {repeated[0]}.")
        plan += [(task, each, prepare, device(each.device or settings.device)) for each in entries]
    if not plan:
        raise StartupError('Every task is set to "none", so there is nothing to serve.')

    pulled = []  # only now, with every device proven, is anything downloaded
    for task, entry, prepare, place in plan:
        with _explained(task, entry):
            pulled.append(Pulled(task, entry, prepare(entry, place)))
    return pulled


def load(gateway: Gateway, models: list[Pulled]) -> None:
    """The gateway is ready once every model has run."""
    for model in models:
        name = model.settings.model
        with _explained(model.task, model.settings):
            engine = model.load()
            engine.warm_up()
        gateway.add(model.task, name, model.settings.aliases, engine)
        log.info(
            "Loaded %s model %s on %s in %s", model.task, name, engine.device, engine.precision
        )
    gateway.ready = True


@contextmanager
def _explained(task: Task, settings: ModelSettings) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).split()).rstrip(".")
        if "out of memory" in reason:
            reason += ". Use a smaller model, an int8 precision, or the CPU"
        elif not isinstance(error, StartupError):
            reason = f"{type(error).__name__}: {reason}"
        raise StartupError(f"Cannot load the {task} model {settings.model}: {reason}.") from error


def _whisper(settings: SttSettings, device: Device) -> _Loader:
    onnx = settings.runtime == "auto" and settings.beam_size == 1
    files = whisper_files.prepare(settings.model, device, settings.precision, onnx)
    options = whisper.WhisperOptions(
        settings.short_windows, settings.beam_size, settings.batch_size, settings.languages
    )
    return partial(whisper.Whisper, files, device, options)


def _piper(settings: TtsSettings, device: Device) -> _Loader:
    return partial(piper.Piper, piper.fetch_voices(settings.model, settings.voices), device)


def _embedder(settings: EncoderSettings, device: Device) -> _Loader:
    files = bert.prepare(settings.model, device, settings.precision, "modules.json")
    return partial(bert.Embedder, files, device)


def _reranker(settings: EncoderSettings, device: Device) -> _Loader:
    files = bert.prepare(settings.model, device, settings.precision)
    return partial(bert.CrossEncoder, files, device)
