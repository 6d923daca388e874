"""Coqui TTS, in process, on torch."""

import logging
import tempfile
import wave
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from speechgate.audio import SPEECH_RATE, AudioError, Floats, channels
from speechgate.audio.decode import decode
from speechgate.audio.level import normalized_loudness
from speechgate.core.errors import StartupError
from speechgate.core.tts.synthesizer import AudioChunk, Sentence, Synthesizer
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.torch_device import import_extra, torch_device
from speechgate.text.languages import language_code
from speechgate.text.numbers import spell_digits

CATALOGUE = "tts_models/"

_XTTS_CLONING = {
    "gpt_cond_len": "gpt_cond_len",
    "gpt_cond_chunk_len": "gpt_cond_chunk_len",
    "max_ref_length": "max_ref_len",
    "sound_norm_refs": "sound_norm_refs",
}
"""The arguments of XTTS's `clone_voice`, and the settings in config.json that give them."""

log = logging.getLogger(__name__)


def _read_clip(clip: Path | str) -> Floats:
    try:
        with Path(clip).open("rb") as file:
            return np.concatenate([channels.mix(block) for block in decode(file)])
    except AudioError as error:
        raise StartupError(f"the reference clip {clip} {error}") from None


def _load_tensor(clip: Path | str) -> tuple[Any, int]:
    """Replaces `torchaudio.load`, which needs FFmpeg's libraries to be installed on the system."""
    return import_extra("torch", "coqui").tensor(_read_clip(clip))[None], SPEECH_RATE


def _convert_clip(clip: Path, target: Path) -> None:
    """Write the clip as 16-bit WAV, the one format that all of Coqui's models read."""
    samples = (_read_clip(clip).clip(-1, 1) * 32767).astype("<i2")
    with wave.open(str(target), "wb") as file:
        file.setparams((1, 2, SPEECH_RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


def _xtts_reads(model: Any, name: str) -> bool:
    """XTTS lists Chinese and Japanese even when the packages that they need are missing."""
    try:
        model.tokenizer.preprocess_text("a", name.split("-")[0])
    except ImportError:
        log.info("XTTS does not offer %s, which needs coqui-tts[%s].", name, language_code(name))
        return False
    return True


def _rename_cache(module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Recent versions of transformers pass as `cache` what XTTS takes as `past_key_values`."""
    return args, {"past_key_values" if k == "cache" else k: each for k, each in kwargs.items()}


class Coqui(Synthesizer):
    """Runs one text at a time: Coqui's models keep state between steps, so concurrent runs fail."""

    framework, precision = "coqui-tts", "float32"

    def __init__(
        self,
        model: str,
        paths: Mapping[str, str],
        language: str | None,
        clips: Mapping[str, Path],
        device: Device,
    ) -> None:
        """`clips` has a recording for each voice to clone."""
        device = torch_device(device)
        self._tts = tts = import_extra("TTS.api", "coqui").TTS(**paths).to(device.name)
        self.device, self.threads = device.name, device.threads

        names, config = tts.languages or [], tts.synthesizer.tts_config
        if config.model == "xtts":
            xtts = tts.synthesizer.tts_model
            names = [name for name in names if _xtts_reads(xtts, name)]
            xtts.gpt.gpt_inference.register_forward_pre_hook(_rename_cache, with_kwargs=True)
        self._language_names = {language_code(name): name for name in reversed(names)}
        self.languages = tuple(filter(None, map(language_code, names)))
        catalogue_language = model.split("/")[1] if model.startswith(CATALOGUE) else ""
        default_language = (
            catalogue_language
            if 2 <= len(catalogue_language) <= 3
            else config.get("phoneme_language") or "en"
        )
        if names and language_code(default_language) not in self.languages:
            default_language = names[0]
        default_language = language or default_language
        if names and language_code(default_language) not in self.languages:
            raise StartupError(
                f"it does not speak {default_language}; it speaks {', '.join(names)}"
            )

        self._speakers: dict[str, dict[str, Any]] = self._clone(clips)
        self._speakers |= {name.strip(): {"speaker": name} for name in tts.speakers or []}
        if not self._speakers and config.supports_cloning:
            raise StartupError("it has no speakers of its own; give it a [tts.references.NAME]")
        self._speakers = self._speakers or {"default": {}}
        self.voices = dict.fromkeys(self._speakers, default_language)

    def _clone(self, clips: Mapping[str, Path]) -> dict[str, dict[str, Any]]:
        """Compute each cloned voice once, and cache it in a private temporary folder."""
        model, config = self._tts.synthesizer.tts_model, self._tts.synthesizer.tts_config
        if clips and not config.supports_cloning:
            raise StartupError("it cannot clone a voice, so remove its references")
        self._clones = tempfile.TemporaryDirectory(prefix="speechgate-voices-")
        import_extra("torchaudio", "coqui").load = _load_tensor
        speakers, settings = {}, {}
        if config.model == "xtts":
            settings = {argument: config[name] for argument, name in _XTTS_CLONING.items()}
            # XTTS looks for every voice among its own speakers, and fails if it came with none.
            no_speakers = SimpleNamespace(speakers={}, speaker_names=[])
            model.speaker_manager = model.speaker_manager or no_speakers
        for index, (name, clip) in enumerate(clips.items()):
            if not clip.is_file():
                raise StartupError(f"the reference clip {clip} does not exist")
            speakers[name] = {"speaker": f"clone{index}", "voice_dir": self._clones.name}
            _convert_clip(clip, converted := Path(self._clones.name, "reference.wav"))
            model.clone_voice(str(converted), f"clone{index}", self._clones.name, **settings)
        return speakers

    def synthesize(self, sentence: Sentence) -> Iterator[AudioChunk]:
        code = language_code(sentence.language) or ""
        samples = self._tts.tts(
            spell_digits(sentence.text, code),
            language=self._language_names.get(code),
            split_sentences=False,
            **self._speakers[sentence.voice],
        )
        rate = self._tts.synthesizer.output_sample_rate
        yield AudioChunk(normalized_loudness(np.array(samples, np.float32), rate), rate)

    def close(self) -> None:
        self._tts.to("meta")  # cycles among the library's objects would keep the weights
        super().close()
