"""Parakeet's network on torch, batched. The layers are those of transformers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import ParakeetForTDT

from speechgate.audio import Floats
from speechgate.engines.stt.parakeet.config import SUBSAMPLING, Config
from speechgate.engines.stt.parakeet.network import Encoding, Scores


class TorchNetwork:
    def __init__(self, folder: Path, config: Config, device: str, precision: str) -> None:
        self._config, self._device, self._dtype = config, device, getattr(torch, precision)
        self._model = model = ParakeetForTDT.from_pretrained(folder, dtype=self._dtype).to(device)
        model.requires_grad_(False)
        # The decoder is small, and its rounding errors would build up from token to token.
        model.decoder.float()
        model.joint.float()

    def encode(self, clips: Sequence[Encoding]) -> None:
        features = [torch.from_numpy(clip.values) for clip in clips]
        padded = torch.nn.utils.rnn.pad_sequence(features, batch_first=True).to(self._device)
        mask = torch.arange(padded.shape[1]) < torch.tensor([[len(each)] for each in features])
        output = self._model.get_audio_features(padded.to(self._dtype), mask.to(self._device))
        for clip, frames in zip(clips, output.pooler_output.float().cpu().numpy(), strict=True):
            clip.values, clip.done = frames[: -(-len(clip.values) // SUBSAMPLING)], True

    def decode(
        self, frames: Floats, tokens: NDArray[np.int64], states: Floats, candidates: int
    ) -> Scores:
        config, decoder = self._config, self._model.decoder
        audio, ids, state = (torch.from_numpy(a).to(self._device) for a in (frames, tokens, states))
        state = state.view(len(ids), 2, config.decoder_layers, -1).permute(1, 2, 0, 3).contiguous()
        output, state = decoder.lstm(decoder.embedding(ids)[:, None], tuple(state))
        logits = self._model.joint(decoder.decoder_projector(output[:, 0]), audio)
        logprobs, best = logits[:, : config.vocabulary_size].log_softmax(1).topk(candidates)
        durations = logits[:, config.vocabulary_size :].log_softmax(1)
        state = torch.stack(state).permute(2, 0, 1, 3).flatten(1)
        return Scores(*(each.cpu().numpy() for each in (best, logprobs, durations, state)))
