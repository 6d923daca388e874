"""Smart Turn 3: Whisper's smallest encoder, trained to tell a finished turn from a pause."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.audio.mel import padded_log_mel
from speechgate.core.engine import Model
from speechgate.core.errors import StartupError
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.onnx_session import cpu_session
from speechgate.engines.tables import DeviceName
from speechgate.engines.weights.hub import fetch

_SAMPLES, _BINS = 8 * SPEECH_RATE, 80
_CPU_FILES = "*cpu.onnx"


class SmartTurnSettings(ModelSettings):
    device: DeviceName = "cpu"

    def prepare(self, device: Device) -> Load:
        return partial(SmartTurn, fetch_file(self.model), device)


def fetch_file(model: str) -> Path:
    """The .onnx file that `model` names. Of several releases in a folder, the newest for a CPU."""
    if (file := Path(model).expanduser()).is_file():
        return file
    folder = fetch(model, [_CPU_FILES])
    if not (files := [*folder.glob(_CPU_FILES)] or [*folder.glob("*.onnx")]):
        raise StartupError("it has no .onnx file of Smart Turn")
    return max(files)


class SmartTurn(Model[Floats, float]):
    """A job is a turn's audio up to a pause. Its result is the probability that it is over."""

    framework, device, precision = "onnxruntime", "cpu", "int8"

    def __init__(self, file: Path, device: Device) -> None:
        self.threads, self.lanes = device.threads, device.lanes
        self._session = cpu_session(file, device.threads)

    def warm_up(self) -> None:
        self.step([np.zeros(SPEECH_RATE, np.float32)])

    def step(self, jobs: Sequence[Floats]) -> list[float]:
        features = np.stack([_features(samples) for samples in jobs])
        [probabilities] = self._session.run(None, {"input_features": features})
        return [float(each) for each in probabilities.ravel()]


def _features(samples: Floats) -> Floats:
    """The model takes the last 8 s, padded at the start and scaled to unit variance."""
    clip = np.pad(samples, (max(0, _SAMPLES - len(samples)), 0))[-_SAMPLES:]
    return padded_log_mel((clip - clip.mean()) / np.sqrt(clip.var() + 1e-7), _SAMPLES, _BINS)
