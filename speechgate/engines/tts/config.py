"""A [[tts]] table of the config file, as a speech engine receives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Reference:
    """A recording of a voice to clone."""

    audio: str
    """A path, on the machine where the model runs."""
    text: str
    language: str | None


@dataclass(frozen=True)
class TtsConfig:
    model: str
    voices: Sequence[str]
    voices_folder: str | None
    precision: str | None
    vocoder: str | None
    language: str | None
    url: str | None
    references: Mapping[str, Reference]
