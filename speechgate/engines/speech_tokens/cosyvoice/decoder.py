"""Turns speech tokens into audio with the flow and HiFT modules of a CosyVoice checkout.

The modules are built and called directly, because CosyVoice's own wrapper loads its LLM and keeps
each request's state on the model.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.core.errors import StartupError
from speechgate.core.tts.synthesizer import AudioChunk
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.torch_device import import_extra

CONFIG, SPEAKER = "cosyvoice2.yaml", "campplus.onnx"
FILES = (CONFIG, SPEAKER, "flow.pt", "hift.pt")

_RATE, _FRAMES_PER_TOKEN, _SAMPLES_PER_FRAME, _SPEAKER_WIDTH, _BINS = 24_000, 2, 480, 192, 80
_CHUNK_TOKENS, _LEFT_CONTEXT, _RIGHT_CONTEXT = 250, 50, 15
"""Tokens decoded in one run of the flow, and the tokens of context on each side of them."""
_FADE_FRAMES = 8
"""Frames that are vocoded twice and cross-faded where two chunks meet."""
_PARTS = ("flow", "hift", "feat_extractor")
_TRUSTED = re.compile(r"(new|name):(cosyvoice|matcha)\.[\w.]+|new:omegaconf\.DictConfig|ref")


class Prompt(NamedTuple):
    """A speaker embedding, and the tokens and mel frames of speech that the flow continues."""

    speaker: Any
    ids: Sequence[int]
    mel: Any


def import_code(checkout: Path) -> None:
    matcha = checkout / "third_party" / "Matcha-TTS"
    if not (checkout / "cosyvoice" / "flow").is_dir():
        raise StartupError(
            f"`cosyvoice` names {checkout.absolute()}, which is missing or not a checkout of "
            "FunAudioLLM/CosyVoice"
        )
    if not (matcha / "matcha").is_dir():
        raise StartupError(f"{matcha} is empty; run `git submodule update --init` in the checkout")
    sys.path += [str(checkout), str(matcha)]
    for module in ("hyperpyyaml", "cosyvoice.flow.flow_matching", "cosyvoice.hifigan.generator"):
        import_extra(module, "cosyvoice", because="decoding")


def build(config: Path) -> dict[str, Any]:
    """Build only the decoder's modules. The full config would load the LLM and training code."""
    blocks = re.split(r"^(?=\w+:)", re.sub(r"(?m)(^|\s)#.*", "", config.read_text()), flags=re.M)
    kept = "".join(each for each in blocks if each.startswith(_PARTS) or "!" not in each)
    # A YAML tag can call any function, and the config is downloaded with the weights, so only known
    # tags are allowed.
    if untrusted := [tag for tag in re.findall(r"!(\S*)", kept) if not _TRUSTED.fullmatch(tag)]:
        raise StartupError(f"its {CONFIG} asks for {untrusted[0]}, which is not part of CosyVoice")
    return dict(import_extra("hyperpyyaml", "cosyvoice").load_hyperpyyaml(kept))


class Decoder:
    def __init__(self, folder: Path, speaker_session: Any, device: Device) -> None:
        import torch

        self._speaker, self._device = speaker_session, device.name
        self._flow, self._hift, self._mel = map(build(folder / CONFIG).__getitem__, _PARTS)
        for module, name in ((self._flow, "flow.pt"), (self._hift, "hift.pt")):
            weights = torch.load(folder / name, map_location="cpu", weights_only=True)
            module.load_state_dict({k.removeprefix("generator."): v for k, v in weights.items()})
            module.to(self._device).eval()

    def prompt(self, voice: Floats, ids: Sequence[int]) -> Prompt:
        import torch
        from torchaudio.compliance import kaldi
        from torchaudio.functional import resample

        samples = torch.from_numpy(voice)[None]
        bank = kaldi.fbank(samples, num_mel_bins=_BINS, dither=0, sample_frequency=SPEECH_RATE)
        inputs = {self._speaker.get_inputs()[0].name: (bank - bank.mean(0))[None].numpy()}
        speaker = torch.from_numpy(self._speaker.run(None, inputs)[0]).reshape(1, -1)
        # The mel filters stop at 8 kHz, so upsampling from 16 kHz loses nothing.
        mel = self._mel(resample(samples, SPEECH_RATE, _RATE).clamp(-1, 1))
        count = min(len(ids), mel.shape[2] // _FRAMES_PER_TOKEN)
        mel = mel[:, :, : count * _FRAMES_PER_TOKEN]
        return Prompt(speaker.to(self._device), ids[:count], mel.to(self._device))

    def render(self, ids: Sequence[int], voice: Prompt | None) -> Iterator[AudioChunk]:
        import torch

        empty = torch.zeros(1, _BINS, 0, device=self._device)
        voice = voice or Prompt(empty.new_zeros(1, _SPEAKER_WIDTH), [], empty)
        mel, source, tail = empty, empty[:, :1], np.zeros(0, np.float32)
        overlap = _FADE_FRAMES * _SAMPLES_PER_FRAME
        for start in range(0, len(ids), _CHUNK_TOKENS):
            more = start + _CHUNK_TOKENS + _RIGHT_CONTEXT < len(ids)
            previous_mel = mel[:, :, -_LEFT_CONTEXT * _FRAMES_PER_TOKEN :]
            before = [*voice.ids, *ids[max(0, start - _LEFT_CONTEXT) : start]]
            prompt = Prompt(voice.speaker, before, torch.cat([voice.mel, previous_mel], 2))
            mel = self._spectrogram(ids[start : start + _CHUNK_TOKENS + _RIGHT_CONTEXT], prompt)
            mel = mel[:, :, : _CHUNK_TOKENS * _FRAMES_PER_TOKEN] if more else mel
            waveform, source = self._hift.inference(
                torch.cat([previous_mel[:, :, -_FADE_FRAMES:], mel], 2), source[:, :, -overlap:]
            )
            samples = waveform[0].cpu().numpy().copy()
            fade_in = np.linspace(0, 1, len(tail), dtype=np.float32)
            samples[: len(tail)] = fade_in * samples[: len(tail)] + (1 - fade_in) * tail
            if not more:
                yield AudioChunk(samples, _RATE)
                return
            tail = samples[-overlap:]
            yield AudioChunk(samples[:-overlap], _RATE, more=True)

    def _spectrogram(self, ids: Sequence[int], prompt: Prompt) -> Any:
        import torch

        def int_tensor(values: Sequence[Any]) -> Any:
            return torch.tensor(values, dtype=torch.int32, device=self._device)

        mel, _ = self._flow.inference(
            token=int_tensor([ids]),
            token_len=int_tensor([len(ids)]),
            prompt_token=int_tensor([prompt.ids]),
            prompt_token_len=int_tensor([len(prompt.ids)]),
            prompt_feat=prompt.mel.transpose(1, 2),
            prompt_feat_len=int_tensor([prompt.mel.shape[2]]),
            embedding=prompt.speaker,
            streaming=False,
            finalize=True,
        )
        return mel
