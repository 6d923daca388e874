"""Piper voices on ONNX Runtime."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speechgate.audio import Floats
from speechgate.core.engine import Sentence, Sound, Synthesizer
from speechgate.core.errors import StartupError
from speechgate.engines.checkpoint import read_json
from speechgate.engines.devices import Device
from speechgate.engines.hub import fetch
from speechgate.engines.onnx_session import cpu_session, session_options

REPOSITORY = "rhasspy/piper-voices"
DEFAULT_VOICES = ("en_US-ljspeech-medium", "en_US-john-medium")

_CUDA = "CUDAExecutionProvider"
_PEAK = 0.8
"""Leaves room for resampling and lossy codecs, which overshoot."""
_PAUSE_SECONDS = 0.15


def fetch_voices(model: str, names: Sequence[str]) -> dict[str, Path]:
    """Each voice's .onnx file. With no names: the default voices, or all that `model` holds."""
    if (file := Path(model).expanduser()).is_file():
        return {file.stem: file}
    names = names or (DEFAULT_VOICES if model == REPOSITORY else ())

    def found(folder: Path) -> dict[str, Path]:
        files = sorted(folder.rglob("*.onnx"))
        return {file.stem: file for file in files if Path(f"{file}.json").is_file()}

    def complete(folder: Path) -> bool:
        voices = found(folder)
        return bool(voices) and all(name in voices for name in names)

    patterns = [f"*{name}.onnx{end}" for name in names or [""] for end in ("", ".json")]
    voices = found(fetch(model, patterns, complete))
    if missing := [name for name in names if name not in voices]:
        raise StartupError(f"it has no voice named {', '.join(missing)}")
    if not voices:
        raise StartupError("it has no Piper voice: a NAME.onnx file with NAME.onnx.json beside it")
    return {name: voices[name] for name in names or voices}


class Piper(Synthesizer):
    precision = "float32"

    def __init__(self, files: Mapping[str, Path], device: Device) -> None:
        from piper import PiperConfig, PiperVoice

        try:
            sessions = {name: _session(file, device) for name, file in files.items()}
        except _NoCudaError as error:
            device = device.without_gpu(str(error))
            sessions = {name: _session(file, device) for name, file in files.items()}
        self._voices = {
            name: PiperVoice(sessions[name], PiperConfig.from_dict(read_json(Path(f"{file}.json"))))
            for name, file in files.items()
        }
        self.voices = list(files)
        self.device, self.threads, self.lanes = device.name, device.threads, device.lanes

    def warm_up(self) -> None:
        self.run([Sentence("Ready.", voice) for voice in self.voices])

    def run(self, items: Sequence[Sentence]) -> list[Sound]:
        return [self._say(item) for item in items]

    def _say(self, sentence: Sentence) -> Sound:
        voice = self._voices[sentence.voice]
        rate = voice.config.sample_rate
        text = re.sub(r"\[(?=\[)", "[ ", sentence.text)  # Piper reads [[...]] as raw phonemes
        pieces: list[Floats] = []
        # eSpeak reads out the names of marks that stand alone.
        bare = all(unicodedata.category(each)[0] in "PZ" and each not in "#%&@" for each in text)
        for phonemes in [] if bare else voice.phonemize(text):
            # Piper would log each phoneme that the voice lacks, and with it the caller's text.
            known = [phoneme for phoneme in phonemes if phoneme in voice.config.phoneme_id_map]
            if any(phoneme.isalpha() for phoneme in "".join(known)):
                audio = np.asarray(voice.phoneme_ids_to_audio(voice.phonemes_to_ids(known)))
                pieces.append(audio * np.float32(_PEAK / max(np.abs(audio).max(), 0.05)))
        pieces.append(np.zeros(int(_PAUSE_SECONDS * rate), np.float32))
        return Sound(np.concatenate(pieces), rate)


class _NoCudaError(Exception):
    pass


def _session(file: Path, device: Device) -> Any:
    import onnxruntime

    if not device.gpu:
        return cpu_session(file, device.threads)
    fix = "install onnxruntime-gpu in place of onnxruntime, as docs/gpu.md shows"
    if _CUDA not in onnxruntime.get_available_providers():
        raise _NoCudaError(f"Piper's ONNX Runtime is built without CUDA; {fix}")
    onnxruntime.preload_dlls()
    provider = (_CUDA, {"device_id": device.index, "cudnn_conv_algo_search": "HEURISTIC"})
    session = onnxruntime.InferenceSession(file, session_options(device.threads), [provider])
    if _CUDA not in session.get_providers():  # it falls back to the CPU without raising
        raise _NoCudaError(f"Piper's ONNX Runtime cannot load CUDA 12 and cuDNN 9; {fix}")
    return session
