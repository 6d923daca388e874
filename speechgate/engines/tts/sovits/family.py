"""GPT-SoVITS's settings."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from speechgate.core.errors import StartupError
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.tables import Name, Url
from speechgate.engines.tts.shared.references import Reference
from speechgate.engines.tts.sovits.engine import Sovits


class SovitsSettings(ModelSettings):
    url: Url | None = None
    language: Name = "en"
    references: dict[Name, Reference] = {}

    @classmethod
    def recognizes(cls, table: Mapping[str, Any]) -> bool:
        return "url" in table or "sovits" in Path(table["model"]).name.lower()

    def prepare(self, device: Device) -> Load:
        if not self.url:
            raise StartupError("GPT-SoVITS needs a [[tts]] table with the url of its api_v2 server")
        return partial(Sovits, self.url, self.references, self.language)
