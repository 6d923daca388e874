"""Lists the models that the settings ask for, each with its device."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from speechgate.app.config.settings import ModelSettings, Settings, SttSettings, TtsSettings
from speechgate.app.loading import retrieval, speakers, speech_tokens, stt, tts, turns
from speechgate.core.engine import Model
from speechgate.core.errors import StartupError
from speechgate.core.models import ModelTask
from speechgate.engines.runtime.devices import Device

Load = Callable[[], Model[Any, Any]]

_PREPARE: dict[ModelTask, Callable[[Any, Device], Load]] = {
    ModelTask.STT: stt.prepare,
    ModelTask.SPEAKERS: speakers.prepare,
    ModelTask.TTS: tts.prepare,
    ModelTask.EMBEDDING: partial(retrieval.prepare, rerank=False),
    ModelTask.RERANK: partial(retrieval.prepare, rerank=True),
    ModelTask.SPEECH_TOKENS: speech_tokens.prepare,
    ModelTask.TURNS: turns.prepare,
}


@dataclass(frozen=True, eq=False)
class PlannedModel:
    task: ModelTask
    settings: ModelSettings
    device: Device
    optional: bool = False
    """It is the default Parakeet or speaker model, and the server can do without it."""

    def prepare(self, retry: bool = False, check_memory: bool = False) -> Load | None:
        """Download and convert the model, and return the function that loads it.

        The default speaker model gives None if it cannot be had, unless `retry` succeeds.
        """
        if self.optional and self.task is ModelTask.SPEAKERS:
            return speakers.prepare_default(self.device.cores, retry)
        if self.optional:
            stt.check_default(self.device, to_serve=check_memory)
        return _PREPARE[self.task](self.settings, self.device)

    def identity(self) -> Hashable:
        """A value that changes with anything that the engine is built from, local files too."""
        table = self.settings.model_dump_json(exclude={"aliases", "fallback"})
        return self.task, table, self.device.name, self.stamps()

    def stamps(self) -> frozenset[tuple[Path, int, int]]:
        files = ((file, file.stat()) for file in _local_files(self.settings) if file.is_file())
        return frozenset((file, stat.st_size, stat.st_mtime_ns) for file, stat in files)


def plan(settings: Settings, device: Callable[[str, bool], Device]) -> list[PlannedModel]:
    """Each task's default model comes first. `device` takes a name, and whether it is for torch."""
    recognizers, planned = settings.stt, []
    if recognizers is None:
        shared = device(settings.device, False)
        recognizers = [stt.default_fallback(shared)]
        planned.append(PlannedModel(ModelTask.STT, stt.default(recognizers[0]), shared, True))
    turn_models = (
        [ModelSettings(model=settings.turn_model, device="cpu")] if settings.turn_model else []
    )
    tables: dict[ModelTask, list[Any]] = {
        ModelTask.STT: stt.completed(recognizers),
        ModelTask.SPEAKERS: settings.speakers or [],
        ModelTask.TTS: tts.with_languages(settings.tts, settings.speech_languages),
        ModelTask.EMBEDDING: settings.embedding,
        ModelTask.RERANK: settings.rerank,
        ModelTask.SPEECH_TOKENS: settings.speech_tokens,
        ModelTask.TURNS: turn_models,
    }
    for task, entries in tables.items():
        names = Counter(name for entry in entries for name in {entry.model, *entry.aliases})
        if repeated := [name for name, count in names.items() if count > 1]:
            raise StartupError(f"Two {task} models are both named {repeated[0]}.")
        for each in entries:
            on_torch = isinstance(each, SttSettings) and each.runtime == "torch"
            planned.append(
                PlannedModel(task, each, device(each.device or settings.device, on_torch))
            )
    if settings.speakers is None and recognizers:
        cpu = device("cpu", False)
        planned.append(PlannedModel(ModelTask.SPEAKERS, speakers.DEFAULT, cpu, True))
    if not planned and not settings.chat:
        raise StartupError('Every task is set to "none", so there is nothing to serve.')
    return planned


def _local_files(table: ModelSettings) -> Iterator[Path]:
    """The paths that a table's names would stand for, if they are not Hugging Face ids."""
    names = [getattr(table, key, None) for key in ("model", "voices_folder", "vocoder", "voice")]
    if isinstance(table, TtsSettings):
        names += [each.audio for each in table.references.values()]
    for path in (Path(name).expanduser() for name in names if name):
        yield from (path, Path(f"{path}.json"))  # a Piper voice's config lies beside it
        yield from (each for each in path.rglob("*") if each.suffix != ".pyc")
