"""Whisper's settings, and its default model."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from speechgate.engines.family import Load
from speechgate.engines.runtime.devices import Device
from speechgate.engines.stt.settings import SttSettings
from speechgate.engines.stt.whisper import files
from speechgate.engines.stt.whisper.engine import Whisper


class WhisperSettings(SttSettings):
    short_windows: bool | None = None
    beam_size: Annotated[int, Field(ge=1, le=16)] | None = None

    published = ("openai/whisper-", "Systran/faster-whisper-", "distil-whisper/")

    @model_validator(mode="before")
    @classmethod
    def _with_full_name(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Replace a short name such as `turbo` with the model's id, and keep it as an alias."""
        model, aliases = str(table.get("model")), table.get("aliases", [])
        if (name := files.full_name(model)) == model or not isinstance(aliases, list):
            return table
        return table | {"model": name, "aliases": [*aliases, model]}

    @classmethod
    def default(cls, device: Callable[[], Device]) -> Self:
        return cls(model=files.default_model(device()))

    def prepare(self, device: Device) -> Load:
        runtime, device = self.runtime_on(device)
        prepared = files.prepare(self.model, device, self.precision, runtime)
        options = self.batch_size, self.languages, self.short_windows, self.beam_size
        return partial(Whisper, prepared, device, *options)
