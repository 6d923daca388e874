"""Parakeet's network on ONNX Runtime, in int8 on a CPU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speechgate.audio import Floats
from speechgate.engines.runtime.onnx_session import cpu_session
from speechgate.engines.stt.parakeet.config import SUBSAMPLING, Config
from speechgate.engines.stt.parakeet.network import Encoding, Scores
from speechgate.engines.stt.parakeet.onnx_export import DECODER, SUBSAMPLER, layer_file

_PIECE = 32 * SUBSAMPLING
"""The subsampler takes this many rows at a time. For a whole window it would need 100 MB."""


class OnnxNetwork:
    def __init__(self, folder: Path, config: Config, threads: int) -> None:
        files = SUBSAMPLER, *map(layer_file, range(config.layers))
        self._subsampler, *self._layers = (cpu_session(folder / file, threads) for file in files)
        # A decoder pass is too short to repay waking a second thread.
        self._decoder = cpu_session(folder / DECODER, threads=1)

    def encode(self, clips: Sequence[Encoding]) -> None:
        for clip in clips:
            values = clip.values if clip.parts_done else self._subsample(clip.values)
            [clip.values] = self._layers[clip.parts_done].run(None, {"x": values})
            clip.parts_done += 1
            clip.done = clip.parts_done == len(self._layers)

    def decode(
        self, frames: Floats, tokens: NDArray[np.int64], states: Floats, candidates: int
    ) -> Scores:
        inputs = {"frames": frames, "tokens": tokens, "states": states}
        logprobs, durations, states = self._decoder.run(None, inputs)
        if candidates == 1:
            best = logprobs.argmax(1)[:, None]
        else:
            best = np.argpartition(-logprobs, range(candidates))[:, :candidates]
        return Scores(best, np.take_along_axis(logprobs, best, 1), durations, states)

    def _subsample(self, features: Floats) -> Floats:
        pieces = []
        for start in range(0, len(features), _PIECE):
            # A frame also depends on the rows of the frame before it, so pieces overlap by a frame.
            piece = features[max(0, start - SUBSAMPLING) : start + _PIECE]
            [frames] = self._subsampler.run(None, {"x": piece[None, None]})
            pieces.append(frames[1:] if start else frames)
        return np.concatenate(pieces)
