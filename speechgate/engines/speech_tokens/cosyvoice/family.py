"""CosyVoice2's settings and files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from speechgate.audio import AudioError, Floats
from speechgate.core.errors import StartupError
from speechgate.core.speech_tokens.voice import read_voice
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.speech_tokens.cosyvoice import decoder
from speechgate.engines.speech_tokens.cosyvoice.codec import TOKENIZER, CosyVoice
from speechgate.engines.tables import LocalPath
from speechgate.engines.weights.hub import fetch


class CosyVoiceSettings(ModelSettings):
    cosyvoice: LocalPath | None = None
    voice: LocalPath | None = None

    def prepare(self, device: Device) -> Load:
        """Download only the files that the codec needs, which leaves out the 3 GB LLM."""
        if self.voice and not self.cosyvoice:
            raise StartupError("its voice is for decoding, which needs `cosyvoice` to be set")
        voice = _read_voice(Path(self.voice).expanduser()) if self.voice else None
        if self.cosyvoice:
            decoder.import_code(Path(self.cosyvoice).expanduser())
        names = [TOKENIZER, *(decoder.FILES if self.cosyvoice else ())]
        folder = fetch(self.model, names)
        if missing := [name for name in names if not (folder / name).is_file()]:
            raise StartupError(f"it has no {missing[0]}, so it is not a CosyVoice2 model")
        return partial(CosyVoice, folder, bool(self.cosyvoice), voice, device)

    def paths(self) -> Sequence[str | None]:
        return [self.model, self.voice]


def _read_voice(path: Path) -> Floats:
    try:
        with path.open("rb") as file:
            return read_voice(file)
    except AudioError as error:
        raise StartupError(f"its voice {error}") from None
