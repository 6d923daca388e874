"""CosyVoice2's speech tokenizer on ONNX Runtime, with its decoder if that is configured."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from speechgate.audio import SPEECH_RATE, AudioError, Floats
from speechgate.audio.mel import log_mel, scaled
from speechgate.core.engine import CPU_STEP, Step
from speechgate.core.errors import GatewayError, StartupError
from speechgate.core.speech_tokens.codec import Codec, CodecJob
from speechgate.core.speech_tokens.voice import read_voice
from speechgate.core.tts.synthesizer import AudioChunk
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.onnx_session import open_sessions
from speechgate.engines.runtime.torch_device import torch_device
from speechgate.engines.speech_tokens.cosyvoice import decoder
from speechgate.engines.tables import LocalPath
from speechgate.engines.weights.hub import fetch

TOKENIZER = "speech_tokenizer_v2.onnx"
_BINS, _FRAMES_PER_TOKEN = 128, 4
_WINDOW, _OVERLAP = 3000, 400
"""In mel frames: windows of 30 s overlap by 4 s, and each drops its tokens for the outer 2 s."""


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


class CosyVoice(Codec):
    rate, size, precision = 25, 6561, "float32"

    def __init__(self, folder: Path, decodes: bool, voice: Floats | None, device: Device) -> None:
        files = [folder / TOKENIZER, *[folder / decoder.SPEAKER] * decodes]
        sessions, device = open_sessions(files, torch_device(device) if decodes else device)
        self._tokenizer, self.decodes = sessions[files[0]], decodes
        self.device, self.threads = device.name, device.threads
        self.framework = "onnxruntime, torch" if decodes else "onnxruntime"
        if decodes:
            self._decoder = decoder.Decoder(folder, sessions[files[1]], torch_device(device))
            self._voice = None if voice is None else self._prompt(voice)

    def warm_up(self) -> None:
        ids = self._all_ids(np.zeros(SPEECH_RATE // 5, np.float32))
        if self.decodes:
            list(self._decoder.render(ids, None))

    def tokenize(self, read: Callable[[], Iterable[Floats]]) -> Iterator[list[int] | Step]:
        # The spectrogram's floor is relative to its peak, so a first pass finds the peak.
        peak = -np.inf
        for count, mel in enumerate(log_mel(read(), _BINS), 1):
            peak = max(peak, float(mel.max()))
            if count % 20 == 0:
                yield CPU_STEP
        ids, buffer, skip = [], np.zeros((_BINS, 0), np.float32), 0
        edge = _OVERLAP // 2 // _FRAMES_PER_TOKEN
        for mel in log_mel(read(), _BINS):
            buffer = np.concatenate([buffer, scaled(mel, peak)], axis=1)
            while buffer.shape[1] > _WINDOW:
                yield Step()
                ids += self.tokenize_window(buffer[:, :_WINDOW])[skip:-edge]
                yield CPU_STEP
                buffer, skip = buffer[:, _WINDOW - _OVERLAP :], edge
        if buffer.shape[1] >= _FRAMES_PER_TOKEN:
            yield Step()
            ids += self.tokenize_window(buffer)[skip:]
        yield ids

    def render(self, ids: Sequence[int], voice: Floats | None) -> Iterator[AudioChunk]:
        yield from self._decoder.render(ids, self._voice if voice is None else self._prompt(voice))

    def _prompt(self, voice: Floats) -> decoder.Prompt:
        return self._decoder.prompt(voice, self._all_ids(voice))

    def _all_ids(self, samples: Floats) -> list[int]:
        ids: list[int] = self.run([CodecJob(self.tokenize(lambda: [samples]))])[0]
        return ids

    def tokenize_window(self, mel: Floats) -> list[int]:
        frames, names = mel.shape[1], [each.name for each in self._tokenizer.get_inputs()]
        values = (np.ascontiguousarray(mel[None]), np.array([frames], np.int32))
        ids = self._tokenizer.run(None, dict(zip(names, values, strict=True)))[0].ravel()
        if (
            abs(len(ids) - frames / _FRAMES_PER_TOKEN) >= 1
            or not 0 <= min(ids) <= max(ids) < self.size
        ):
            raise GatewayError(f"{TOKENIZER} did not give 25 ids a second, each under {self.size}.")
        return list(map(int, ids))
