"""Parakeet's network on ONNX Runtime, in int8 on a CPU."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from speechgate.audio import Floats
from speechgate.engines.runtime.onnx_session import cpu_session
from speechgate.engines.stt.parakeet.config import SUBSAMPLING, Config
from speechgate.engines.stt.parakeet.features import row_count
from speechgate.engines.stt.parakeet.network import Encoding, Scores, first_cursor
from speechgate.engines.stt.parakeet.onnx_export import (
    DECODER,
    GREEDY,
    SPECTROGRAM,
    SUBSAMPLER,
    layer_file,
)

_PIECE = 32 * SUBSAMPLING
"""The subsampler takes this many rows at a time. For a whole window it would need 100 MB."""


class OnnxNetwork:
    def __init__(self, folder: Path, config: Config, threads: int, precision: str = "int8") -> None:
        load = partial(cpu_session, precision=precision)
        files = SPECTROGRAM, SUBSAMPLER, *map(layer_file, range(config.layers))
        sessions = (load(folder / file, threads) for file in files)
        self._spectrogram, self._subsampler, *self._layers = sessions
        # A decoder pass is too short to repay waking a second thread.
        self._decoder, self._greedy = (load(folder / file, 1) for file in (DECODER, GREEDY))
        self.start = first_cursor(config)

    def encode(self, clips: Sequence[Encoding]) -> None:
        for clip in clips:
            values = clip.values if clip.parts_done else self._subsample(clip)
            [clip.values] = self._layers[clip.parts_done].run(["y"], {"x": values})
            clip.parts_done += 1
            clip.done = clip.parts_done == len(self._layers)

    def greedy(
        self, frames: Sequence[Floats], cursors: Sequence[Floats]
    ) -> tuple[Sequence[Floats], Sequence[Floats]]:
        outputs = [
            self._greedy.run(["passes", "next_cursor"], {"frames": own, "cursor": cursor})
            for own, cursor in zip(frames, cursors, strict=True)
        ]
        return [passes for passes, _ in outputs], [cursor for _, cursor in outputs]

    def decode(
        self,
        frames: Sequence[Floats],
        tokens: Sequence[int],
        states: Sequence[Floats],
        candidates: int,
    ) -> Scores:
        inputs = {"frames": frames, "tokens": tokens, "states": states}
        logprobs, durations, after = self._decoder.run(
            None, {name: np.array(each) for name, each in inputs.items()}
        )
        best = np.argpartition(-logprobs, range(candidates))[:, :candidates]
        return Scores(best, np.take_along_axis(logprobs, best, 1), durations, after)

    def spectrogram(self, samples: Floats, hop: int) -> Floats:
        starts = np.arange(0, hop * row_count(len(samples), hop), hop)[:, None]
        return np.asarray(self._spectrogram.run(["y"], {"x": samples, "starts": starts})[0])

    def _subsample(self, clip: Encoding) -> Floats:
        mel, pieces = self.spectrogram(clip.values, clip.hop), []
        for start in range(0, len(mel), _PIECE):
            # A frame also depends on the rows of the frame before it, so pieces overlap by a frame.
            piece = mel[max(0, start - SUBSAMPLING) : start + _PIECE]
            [frames] = self._subsampler.run(["y"], {"x": piece[None, None]})
            pieces.append(frames[1:] if start else frames)
        return np.concatenate(pieces)
