"""Piper's settings, its default voices, and a voice for each language."""

import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from speechgate.core.errors import StartupError
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.tables import Name
from speechgate.engines.tts.piper import catalogue, graph
from speechgate.engines.tts.piper.engine import Piper, VoiceFiles
from speechgate.engines.tts.piper.files import JOHN, LJSPEECH, REPOSITORY, fetch_voices
from speechgate.engines.weights.cache import converted
from speechgate.engines.weights.checkpoint import read_json

_EXTRAS = {"pinyin": "zh", "japanese": "ja", "thai": "th"}


class PiperSettings(ModelSettings):
    voices: list[Name] = []

    published = (REPOSITORY,)
    default_model = REPOSITORY

    def prepare(self, device: Device) -> Load:
        # john says numbers less clearly than the other default voices.
        last_resorts = [JOHN] if self._has_default_voices() else []
        return partial(Piper, fetch_files(self.model, self.voices), device, last_resorts)

    def paths(self) -> Sequence[str]:
        return [self.model, f"{self.model}.json"]

    @classmethod
    def for_languages(cls, tags: Sequence[str], loaded: Sequence[ModelSettings]) -> list[Self]:
        own = [each for each in loaded if isinstance(each, cls)]
        present = {name for each in own for name in (each.model, *each.voices)}
        if any(each._has_default_voices() for each in own):
            present.add(LJSPEECH)
        voices = dict.fromkeys(catalogue.choose_voices(tags))
        return [cls(model=voice) for voice in voices if voice not in present]

    def _has_default_voices(self) -> bool:
        return self.model == REPOSITORY and not self.voices


def fetch_files(model: str, names: Sequence[str]) -> dict[str, VoiceFiles]:
    prepared = {}
    for name, file in fetch_voices(model, names).items():
        _check_phonemizer(name, read_json(config := Path(f"{file}.json")))
        folder = converted(file, graph.VARIANT, partial(graph.split, file))
        parts = [folder / graph.PLANNER, folder / graph.RENDERER]
        prepared[name] = VoiceFiles(config, parts if parts[0].is_file() else [file])
    return prepared


def _check_phonemizer(name: str, config: Mapping[str, Any]) -> None:
    """A voice that does not use eSpeak needs the packages of one of piper-tts's extras."""
    extra = _EXTRAS.get(config.get("phoneme_type", ""))
    needed = (each for each in metadata.requires("piper-tts") or () if f'== "{extra}"' in each)
    packages = (re.split(r"[^\w.-]", each)[0] for each in needed)
    if missing := [each for each in packages if not any(metadata.distributions(name=each))]:
        raise StartupError(
            f"the voice {name} needs {', '.join(missing)}. "
            f"Run `{sys.executable} -m pip install 'piper-tts[{extra}]'`"
        )
