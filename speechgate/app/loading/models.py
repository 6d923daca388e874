"""Turns settings into running engines: chooses devices, downloads, converts, loads, warms up."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from speechgate.app.config.settings import (
    ModelSettings,
    Settings,
    SttSettings,
)
from speechgate.app.loading import retrieval, speakers, speech_tokens, stt, tts, turns
from speechgate.app.serving.memory import freeze_heap
from speechgate.core.catalog import Catalog
from speechgate.core.device_errors import is_out_of_memory
from speechgate.core.engine import Model
from speechgate.core.errors import GatewayError, StartupError
from speechgate.core.models import ModelTask
from speechgate.engines.retrieval import cl100k
from speechgate.engines.runtime.devices import Device, choose_device
from speechgate.engines.tts import piper_defaults

log = logging.getLogger(__name__)

_Loader = Callable[[], Model[Any, Any]]


@dataclass(frozen=True)
class DownloadedModel:
    """A model whose files are all on the disk."""

    task: ModelTask
    settings: ModelSettings
    load: _Loader
    optional: bool = False
    """It is the default Parakeet, whose fallback does its work if it cannot be loaded."""


def pull(settings: Settings, cores: int, retry_optional: bool = False) -> list[DownloadedModel]:
    """Download and convert every configured model.

    `retry_optional` retries optional downloads that failed earlier. The pull command sets it.
    """
    device = cache(lambda name, on_torch: choose_device(name, cores, on_torch))
    recognizers = settings.stt
    if recognizers is None:
        recognizers = [stt.default_fallback(device(settings.device, False))]
    turn_models = (
        [ModelSettings(model=settings.turn_model, device="cpu")] if settings.turn_model else []
    )
    tasks: dict[ModelTask, tuple[list[Any], Callable[[Any, Device], _Loader]]] = {
        ModelTask.STT: (stt.completed(recognizers), stt.prepare),
        ModelTask.SPEAKERS: (settings.speakers or [], speakers.prepare),
        ModelTask.TTS: (settings.tts, tts.prepare),
        ModelTask.EMBEDDING: (settings.embedding, partial(retrieval.prepare, rerank=False)),
        ModelTask.RERANK: (settings.rerank, partial(retrieval.prepare, rerank=True)),
        ModelTask.SPEECH_TOKENS: (settings.speech_tokens, speech_tokens.prepare),
        ModelTask.TURNS: (turn_models, turns.prepare),
    }
    plan = []
    for task, (entries, prepare) in tasks.items():
        names = Counter(name for entry in entries for name in {entry.model, *entry.aliases})
        if repeated := [name for name, count in names.items() if count > 1]:
            raise StartupError(f"Two {task} models are both named {repeated[0]}.")
        for each in entries:
            on_torch = isinstance(each, SttSettings) and each.runtime == "torch"
            model_device = device(each.device or settings.device, on_torch)
            plan.append((task, each, prepare, model_device))
    if not plan and not settings.chat:
        raise StartupError('Every task is set to "none", so there is nothing to serve.')

    # Downloads start only after every device has been checked, so a bad device fails fast.
    if retry_optional and any(
        each.model == piper_defaults.REPOSITORY and not each.voices for each in settings.tts
    ):
        piper_defaults.download_all()
    pulled = []
    for task, entry, prepare, model_device in plan:
        with _reported(task, entry):
            pulled.append(DownloadedModel(task, entry, prepare(entry, model_device)))
    if settings.stt is None:
        table, stt_device = stt.default(recognizers[0]), device(settings.device, False)
        with _reported(ModelTask.STT, table, optional=True):
            stt.check_default(stt_device, to_serve=not retry_optional)
            pulled.insert(
                0, DownloadedModel(ModelTask.STT, table, stt.prepare(table, stt_device), True)
            )
    wants_default = settings.speakers is None and settings.stt != []
    if wants_default and (loader := speakers.prepare_default(cores, retry_optional)):
        pulled.append(DownloadedModel(ModelTask.SPEAKERS, speakers.DEFAULT, loader))
    if settings.embedding:
        cl100k.fetch_table(again=retry_optional)
    return pulled


def load(catalog: Catalog, settings: Settings, cores: int) -> None:
    """Load every model into the catalog, and mark it loaded once all of them have warmed up."""
    models = pull(settings, cores)
    engines = {}
    # An optional model loads last, so that it is the one that goes without if memory runs out.
    for at, model in sorted(enumerate(models), key=lambda pair: pair[1].optional):
        with _reported(model.task, model.settings, model.optional):
            engines[at] = _warmed_up(model)
    loaded = [(models[at], engines[at]) for at in sorted(engines)]
    for model, engine in loaded:
        aliases = [*dict.fromkeys([*model.settings.aliases, *engine.aliases])]
        catalog.add(model.task, model.settings.model, aliases, engine)
    for model, _ in loaded:
        if isinstance(model.settings, SttSettings):
            with _reported(model.task, model.settings):
                stt.connect(catalog, model.settings)
    tts.check_aliases(settings.voice_aliases, [*engines.values()])
    freeze_heap()
    catalog.loaded = True


def _warmed_up(model: DownloadedModel) -> Model[Any, Any]:
    engine = model.load()
    engine.warm_up()
    backend = engine.device, engine.precision, engine.framework
    log.info("Loaded %s model %s on %s in %s, with %s", model.task, model.settings.model, *backend)
    return engine


@contextmanager
def _reported(task: ModelTask, settings: ModelSettings, optional: bool = False) -> Iterator[None]:
    """Give any failure as a start-up error that names the model, or as a warning if `optional`."""
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).split()).rstrip(".")
        if is_out_of_memory(error):
            reason += ". Use a smaller model or batch_size, an int8 precision, or the CPU"
        elif not isinstance(error, StartupError | GatewayError):
            reason = f"{type(error).__name__}: {reason}"
        message = f"Cannot load the {task} model {settings.model}: {reason}."
        if not optional:
            raise StartupError(message) from error
        log.warning("%s Whisper transcribes everything instead.", message)
