"""Parakeet's network on torch, batched. The encoder's layers are those of transformers.

Samples go to the device and tokens come back. `greedy` and `decode` read from the device once, at
their end, and `encode` never does.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import ParakeetForTDT

from speechgate.audio import Floats
from speechgate.engines.runtime.cuda_graphs import CudaGraphs
from speechgate.engines.runtime.torch_device import any_shape_attention
from speechgate.engines.stt.parakeet import features
from speechgate.engines.stt.parakeet.config import MAX_FRAMES, Config
from speechgate.engines.stt.parakeet.network import (
    PASSES,
    POSITION,
    Encoding,
    Scores,
    first_cursor,
)

_GPU_ROW_STEP = 128
"""On a GPU a spectrogram is padded to a multiple of this, as cuDNN makes a plan for each shape."""


class TorchNetwork:
    def __init__(self, folder: Path, config: Config, device: str, precision: str) -> None:
        self._config, self._device = config, torch.device(device)
        self._dtype = getattr(torch, precision)
        self._model = model = ParakeetForTDT.from_pretrained(folder, dtype=self._dtype)
        model.to(self._device).requires_grad_(False)
        # The decoder is small, and its rounding errors would build up from token to token.
        model.decoder.float()
        model.joint.float()
        self.start = self._tensor(first_cursor(config))
        self._durations = self._tensor(np.array(config.durations, np.float32))
        self._fourier = self._tensor(features.fourier())
        self._filters = self._tensor(features.mel_filters(config.mel_bins))
        self._graphs: CudaGraphs | None = None

    def capture(self, batch_size: int) -> None:
        """Run `search` as CUDA graphs from now on, for batches of up to this size."""
        self._graphs = graphs = CudaGraphs(self._device)
        # The largest shape is captured first, so that the others reuse its memory.
        for rows in sorted({*map(_power_of_two, range(1, batch_size + 1))}, reverse=True):
            frames = self.start.new_zeros(rows, MAX_FRAMES, self._config.decoder_width)
            graphs.capture(self.search, frames, self.start.repeat(rows, 1))

    def encode(self, clips: Sequence[Encoding]) -> None:
        mel, mask = self.spectrogram([clip.values for clip in clips], clips[0].hop)
        with any_shape_attention():
            frames = self._model.get_audio_features(mel.to(self._dtype), mask).pooler_output
        frames = functional.pad(frames.float(), (0, 0, 0, MAX_FRAMES - frames.shape[1]))
        for clip, own in zip(clips, frames.unbind(), strict=True):
            clip.values, clip.done = own, True

    def spectrogram(self, clips: Sequence[Floats], hop: int) -> tuple[Tensor, Tensor]:
        """Each clip's spectrogram, and which of its rows are not padding."""
        sizes = np.array([(len(each), features.row_count(len(each), hop)) for each in clips])
        rows, width = int(sizes[:, 1].max()), features.WIDTH
        rows += -rows % _GPU_ROW_STEP if self._graphs else 0
        padded = np.zeros((len(clips), (rows + 1) * hop), np.float32)
        for row, samples in zip(padded, clips, strict=True):
            row[: len(samples)] = samples
        x, (lengths, counts) = self._tensor(padded), self._tensor(sizes.T[..., None]).unbind()
        places = torch.arange(x.shape[1], device=self._device)
        x = (x - features.PREEMPHASIS * functional.pad(x, (1, -1))) * (places < lengths)
        frames = functional.pad(x, (width // 2, width // 2)).unfold(1, width, hop)[:, :rows]
        mel = ((frames @ self._fourier).square() @ self._filters + features.LOG_FLOOR).log()
        mask, counts = (places[:rows] < counts)[..., None], counts[..., None]
        mel = (mel - (mel * mask).sum(1, keepdim=True) / counts) * mask
        deviation = (mel.square().sum(1, keepdim=True) / (counts - 1)).sqrt()
        return mel / (deviation + features.MIN_DEVIATION), mask[..., 0]

    def greedy(
        self, frames: Sequence[Tensor], cursors: Sequence[Tensor]
    ) -> tuple[Sequence[Floats], Sequence[Tensor]]:
        count, size = len(frames), len(self.start)
        spare = _power_of_two(count) - count if self._graphs else 0
        inputs = (torch.stack([*each, *[each[0]] * spare]) for each in (frames, cursors))
        output = (self._graphs or self.search)(*inputs)[:count]
        moved = output[:, :size].clone()  # the graph's next replay overwrites its output
        return [*output[:, size:].cpu().numpy().reshape(count, PASSES, -1)], moved.unbind()

    def search(self, frames: Tensor, cursors: Tensor) -> Tensor:
        """Each row's next cursor, and then its passes. No branch depends on a value, so a CUDA
        graph can hold all of it.
        """
        config, passes = self._config, []
        (frame, last, count), state = cursors[:, :POSITION].unbind(1), cursors[:, POSITION:]
        rows = torch.arange(len(frames), device=self._device)
        for _ in range(PASSES):
            audio = frames[rows, frame.long().clamp(max=MAX_FRAMES - 1)]
            logprobs, durations, after = self._pass(audio, last.long(), state)
            logprob, token = logprobs.max(1)
            duration, is_blank = self._durations[durations.argmax(1)], token == config.blank
            must_move = is_blank | (count + 1 >= config.max_tokens_per_frame)
            advance = torch.maximum(duration, must_move.float())
            passes += [token.float(), logprob, frame, duration, frame := frame + advance]
            last, count = torch.where(is_blank, last, token.float()), (count + 1) * (advance == 0)
            state = torch.where(is_blank[:, None], state, after)
        return torch.cat([torch.stack([frame, last, count], 1), state, torch.stack(passes, 1)], 1)

    def decode(
        self,
        frames: Sequence[Tensor],
        tokens: Sequence[int],
        states: Sequence[Tensor],
        candidates: int,
    ) -> Scores:
        ids = self._tensor(np.array(tokens))
        logprobs, durations, after = self._pass(torch.stack(frames), ids, torch.stack(states))
        logprobs, best = logprobs.topk(candidates)
        output = torch.cat([best.float(), logprobs, durations.log_softmax(1)], 1).cpu().numpy()
        best, logprobs, durations = np.split(output, [candidates, 2 * candidates], axis=1)
        return Scores(best.astype(np.int64), logprobs, durations, after)

    def _pass(self, audio: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens' log-probabilities, the durations' logits, and the LSTM's next state."""
        decoder, layers = self._model.decoder, self._config.decoder_layers
        x, parts = decoder.embedding(tokens), list(state.chunk(2 * layers, 1))
        for layer, weights in enumerate(decoder.lstm.all_weights):
            x, cell = torch.lstm_cell(x, parts[layer::layers], *weights)
            parts[layer], parts[layers + layer] = x, cell
        logits = self._model.joint(decoder.decoder_projector(x), audio)
        size = self._config.vocabulary_size
        return logits[:, :size].log_softmax(1), logits[:, size:], torch.cat(parts, 1)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
