"""Builds a speech engine from its settings."""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path

from speechgate.app.config.settings import ModelSettings, TtsSettings
from speechgate.core.errors import StartupError
from speechgate.core.tts.synthesizer import Synthesizer
from speechgate.engines.runtime.devices import Device
from speechgate.engines.tts import ENGINES, piper_catalogue, piper_defaults
from speechgate.engines.tts.config import Reference, TtsConfig
from speechgate.engines.weights.checkpoint import read_json
from speechgate.text.identify import identifiable

_COMMON_KEYS = {*ModelSettings.model_fields, "engine"}


def with_languages(tables: Sequence[TtsSettings], languages: Sequence[str]) -> list[TtsSettings]:
    """The tables, and after them one for each language's Piper voice that they do not have."""
    present = {name for table in tables for name in (table.model, *table.voices)}
    if any(table.model == piper_defaults.REPOSITORY and not table.voices for table in tables):
        present.add(piper_defaults.LJSPEECH)
    voices = dict.fromkeys(piper_catalogue.choose_voices(languages))
    return [*tables, *(TtsSettings(model=voice) for voice in voices if voice not in present)]


def prepare(settings: TtsSettings, device: Device) -> Callable[[], Synthesizer]:
    """Download the model, and return the function that loads it."""
    engine = settings.engine or _infer_engine(settings)
    module = importlib.import_module(ENGINES[engine])
    if unused := settings.model_fields_set - _COMMON_KEYS - set(module.SETTINGS):
        raise StartupError(f"the {engine} engine has no setting {min(unused)!r}")
    values = {each.name: getattr(settings, each.name) for each in fields(TtsConfig)}
    values["references"] = {
        name: Reference(**each.model_dump()) for name, each in settings.references.items()
    }
    load_engine: Callable[[], Synthesizer] = module.prepare(TtsConfig(**values), device)

    def load() -> Synthesizer:
        identifiable()  # so that no request waits for the identifier to load
        return load_engine()

    return load


def _infer_engine(settings: TtsSettings) -> str:
    """Infer the engine from the model's name and files, when the settings do not name one."""
    path = Path(settings.model).expanduser()
    config = read_json(path / "config.json", optional=True)
    if settings.url or "sovits" in path.name.lower():
        return "gpt-sovits"
    if "kokoro-82m" in path.name.lower() or config.get("model_type") == "style_text_to_speech_2":
        return "kokoro"
    if settings.model.startswith("tts_models/") or path.suffix == ".pth" or "model" in config:
        return "coqui"
    return "piper"


def check_aliases(aliases: Mapping[str, str], loaded_engines: Iterable[object]) -> None:
    engines = [each for each in loaded_engines if isinstance(each, Synthesizer)]
    for alias, voice in aliases.items():
        if engines and not any(engine.language_of(voice) for engine in engines):
            loaded = [name for engine in engines for name in engine.voices]
            raise StartupError(
                f"The voice alias {alias} names {voice}, which is not loaded. "
                f"Use one of {', '.join(loaded[:20])}."
            )
