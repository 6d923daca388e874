"""Coqui TTS, in process, on torch."""

import logging
import tempfile
import wave
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from speechgate.audio import SPEECH_RATE, AudioError, Floats, channels
from speechgate.audio.decode import decode
from speechgate.audio.level import normalized_loudness
from speechgate.core.errors import StartupError
from speechgate.core.tts.synthesizer import AudioChunk, Sentence, Synthesizer
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.torch_device import import_extra, torch_device
from speechgate.engines.tables import LocalPath, Name
from speechgate.engines.tts.shared.references import Reference
from speechgate.engines.weights.checkpoint import read_json
from speechgate.text.languages import language_code
from speechgate.text.numbers import spell_digits

_CATALOGUE = "tts_models/"

_XTTS_CLONING = {
    "gpt_cond_len": "gpt_cond_len",
    "gpt_cond_chunk_len": "gpt_cond_chunk_len",
    "max_ref_length": "max_ref_len",
    "sound_norm_refs": "sound_norm_refs",
}
"""The arguments of XTTS's `clone_voice`, and the settings in config.json that give them."""

log = logging.getLogger(__name__)


class LocalReference(Reference):
    audio: LocalPath


class CoquiSettings(ModelSettings):
    vocoder: LocalPath | None = None
    language: Name | None = None
    references: dict[Name, LocalReference] = {}

    @classmethod
    def recognizes(cls, table: Mapping[str, Any]) -> bool:
        path = Path(model := table["model"]).expanduser()
        config = read_json(path / "config.json", optional=True)
        return model.startswith(_CATALOGUE) or path.suffix == ".pth" or "model" in config

    def prepare(self, device: Device) -> Load:
        return partial(Coqui, self, _fetch_files(self.model, self.vocoder), device)

    def paths(self) -> Sequence[str | None]:
        return [self.model, self.vocoder, *(each.audio for each in self.references.values())]


def _fetch_files(model: str, vocoder: str | None) -> dict[str, str]:
    """Download the model if necessary, and return the path arguments for `TTS.api.TTS`."""
    api = import_extra("TTS.api", "coqui")
    logging.getLogger("TTS").setLevel(logging.ERROR)  # its warnings repeat the caller's text
    manager = api.ModelManager(progress_bar=True)
    manager.ask_tos = _refuse_terms
    weights, config, entry = _locate(manager, model, _CATALOGUE)
    paths = {"model_path": str(weights), "config_path": str(config)}
    if vocoder := vocoder or entry.get("default_vocoder"):
        weights, config, _ = _locate(manager, vocoder, "vocoder_models/")
        paths |= {"vocoder_path": str(weights), "vocoder_config_path": str(config)}
    return paths


def _refuse_terms(folder: Path) -> bool:
    """Replaces Coqui's licence prompt on standard input, since only the operator may accept it."""
    folder.rmdir()
    raise StartupError(
        "its licence has terms to accept. Read them, and if you agree, set COQUI_TOS_AGREED=1"
    )


def _locate(manager: Any, name: str, catalogue: str) -> Any:
    """The checkpoint, its config, and its entry in the catalogue, which a local one lacks."""
    if Path(name).exists() or not name.startswith(catalogue):
        return *_local(name), {}
    if name not in manager.list_models() and "/fairseq/" not in name:
        raise StartupError(f"Coqui's catalogue has no {name}; `tts --list_models` lists it")
    return manager.download_model(name)


def _local(model: str) -> tuple[Path, Path]:
    """The checkpoint, and the config.json beside it. XTTS loads from its folder."""
    path = Path(model).expanduser()
    folder = path if path.is_dir() else path.parent
    if not path.exists() or not (folder / "config.json").is_file():
        raise StartupError(f"{path} is not a checkpoint or a folder, with a config.json beside it")
    if (folder / "vocab.json").is_file():
        return folder, folder / "config.json"
    names = ("model.pth", "model_file.pth", "best_model.pth")
    found = [path] if path.is_file() else [folder / n for n in names if (folder / n).is_file()]
    if not found:
        raise StartupError(f"{folder} has no {' or '.join(names)}; name the checkpoint itself")
    return found[0], folder / "config.json"


class Coqui(Synthesizer):
    """Runs one text at a time: Coqui's models keep state between steps, so concurrent runs fail."""

    framework, precision = "coqui-tts", "float32"

    def __init__(self, settings: CoquiSettings, paths: Mapping[str, str], device: Device) -> None:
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
        own = _own_language(settings.model, config)
        if names and language_code(own) not in self.languages:
            own = names[0]
        language = settings.language or own
        if names and language_code(language) not in self.languages:
            raise StartupError(f"it does not speak {language}; it speaks {', '.join(names)}")

        self._speakers: dict[str, dict[str, Any]] = self._clone(settings.references)
        self._speakers |= {name.strip(): {"speaker": name} for name in tts.speakers or []}
        if not self._speakers and config.supports_cloning:
            raise StartupError("it has no speakers of its own; give it a [tts.references.NAME]")
        self._speakers = self._speakers or {"default": {}}
        self.voices = dict.fromkeys(self._speakers, language)

    def _clone(self, references: Mapping[str, Reference]) -> dict[str, dict[str, Any]]:
        """Compute each cloned voice once, and cache it in a private temporary folder."""
        model, config = self._tts.synthesizer.tts_model, self._tts.synthesizer.tts_config
        if references and not config.supports_cloning:
            raise StartupError("it cannot clone a voice, so remove its references")
        self._clones = tempfile.TemporaryDirectory(prefix="speechgate-voices-")
        import_extra("torchaudio", "coqui").load = _load_tensor
        speakers, settings = {}, {}
        if config.model == "xtts":
            settings = {argument: config[name] for argument, name in _XTTS_CLONING.items()}
            # XTTS looks for every voice among its own speakers, and fails if it came with none.
            no_speakers = SimpleNamespace(speakers={}, speaker_names=[])
            model.speaker_manager = model.speaker_manager or no_speakers
        for index, (name, reference) in enumerate(references.items()):
            clip = Path(reference.audio).expanduser()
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


def _own_language(model: str, config: Any) -> str:
    """The second part of a name in the catalogue is a language's code, or "multilingual"."""
    code = model.split("/")[1] if model.startswith(_CATALOGUE) else ""
    return code if 2 <= len(code) <= 3 else config.get("phoneme_language") or "en"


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
