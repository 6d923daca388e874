"""Whisper's network on ONNX Runtime, in int8 on a CPU.

It is faster than CTranslate2 because ONNX Runtime lays out each weight matrix for its kernel once,
where CTranslate2 on most CPUs does so again for every token.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.audio.mel import padded_log_mel
from speechgate.engines.runtime.onnx_session import cpu_session
from speechgate.engines.stt.whisper.network import Feed, Scores, standardized
from speechgate.engines.stt.whisper.onnx.export import ALIGNMENT_HEADS, DECODER, ROWS, encoder_file
from speechgate.engines.stt.whisper.vocabulary import Vocabulary
from speechgate.engines.weights.checkpoint import read_json

_CACHE_GROWTH = 64
"""How many cells are added to a KV cache when it is full."""


@dataclass(eq=False)
class OnnxCache:
    audio: list[Floats]
    """The next encoder part's input or, once encoded, the cross-attention keys and values."""
    cells: Floats
    """The decoder's `cells` output for every token so far."""
    next_part: int = 0
    encoded: bool = False

    def write(self, first: int, cells: Floats) -> None:
        end = first + cells.shape[1]
        if end > self.cells.shape[1]:
            room = end + _CACHE_GROWTH - first
            self.cells = np.pad(self.cells[:, :first], ((0, 0), (0, room), (0, 0)))
        self.cells[:, first:end] = cells


class OnnxNetwork:
    encoder_batch = 1
    """Batching does not speed up the encoder on a CPU, where one row fits the processor's cache."""

    def __init__(self, folder: Path, vocabulary: Vocabulary, threads: int, precision: str) -> None:
        load = partial(cpu_session, threads=threads, precision=precision)
        parts = len([*folder.glob(encoder_file("*"))])
        self._encoder = [load(folder / encoder_file(part)) for part in range(parts)]
        self._mel_bins: int = self._encoder[0].get_inputs()[0].shape[1]
        audio = self._encoder[-1].get_outputs()
        _, heads, _, self._head_width = audio[0].shape
        self._alignment_heads = read_json(folder / ALIGNMENT_HEADS)
        query_layers = sorted({layer for layer, _ in self._alignment_heads})
        self._queries = {layer: len(audio) + at for at, layer in enumerate(query_layers)}
        shape = len(audio) + len(query_layers), 0, heads * self._head_width
        self._no_cells = np.empty(shape, np.float32)

        self._decoder = load(folder / DECODER)
        names = [each.name for each in audio]
        names = ["mask", *names, *(name.replace("audio", "past") for name in names)]
        self._row_inputs = [[f"{name}/{row}" for name in names] for row in range(ROWS)]
        self._vocabulary = vocabulary

    def prepare(self, samples: Floats, seconds: int) -> OnnxCache:
        mel = padded_log_mel(samples, seconds * SPEECH_RATE, self._mel_bins)
        return OnnxCache([mel[None]], self._no_cells)

    def encode(self, caches: Sequence[OnnxCache]) -> None:
        for cache in caches:
            at = cache.next_part
            cache.audio = self._encoder[at].run(None, {"x": cache.audio[0]})
            cache.next_part, cache.encoded = at + 1, at + 1 == len(self._encoder)

    def decode(self, caches: Sequence[OnnxCache], feeds: Sequence[Feed]) -> list[Scores]:
        if len(feeds) > ROWS:
            first = self.decode(caches[:ROWS], feeds[:ROWS])
            return first + self.decode(caches[ROWS:], feeds[ROWS:])
        bounds = [0, *accumulate(len(feed.tokens) for feed in feeds)]
        wanted = [
            range(start, end) if feed.start_token is None else (end + feed.start_token, end - 1)
            for feed, start, end in zip(feeds, bounds, bounds[1:], strict=False)
        ]
        numbers = {
            "tokens": [token for feed in feeds for token in feed.tokens],
            "positions": [position for feed in feeds for position in feed.positions],
            "wanted": [at for each in wanted for at in each],
            "counts": [len(feed.tokens) for feed in feeds] + [0] * (ROWS - len(feeds)),
        }
        inputs: dict[str, Any] = {name: np.array(each, np.int64) for name, each in numbers.items()}
        inputs["several"] = np.array(len(feeds) > 1)
        for names, cache, feed in zip(self._row_inputs, caches, feeds, strict=False):
            past = cache.cells[: len(cache.audio), None, : feed.first_cell]
            inputs |= zip(names, (_bias(feed), *cache.audio, *past), strict=True)
        logits, cells = self._decoder.run(None, inputs)

        scored, at = [], 0
        for cache, feed, start, rows in zip(caches, feeds, bounds, wanted, strict=False):
            cache.write(feed.first_cell, cells[:, start : start + len(feed.tokens)])
            scored.append(self._scores(logits[at : at + len(rows)], feed))
            at += len(rows)
        return scored

    def _scores(self, logits: Floats, feed: Feed) -> Scores:
        control = None
        if feed.start_token is not None:
            control = logits[0, self._vocabulary.control] - _log_sum_exp(logits[0])
            logits = logits[1:]
            logits[:, self._vocabulary.never_first] = -np.inf
        logits[:, self._vocabulary.suppressed] = -np.inf
        if feed.candidates == 1:
            tokens = logits.argmax(1)[:, None]
        else:
            ascending = np.argpartition(logits, range(-feed.candidates, 0))
            tokens = ascending[:, : -feed.candidates - 1 : -1]
        logprobs = np.take_along_axis(logits, tokens, 1) - _log_sum_exp(logits)
        return Scores(tokens.tolist(), logprobs.tolist(), control)

    def attention(self, cache: OnnxCache, cells: Sequence[int], steps: int) -> Floats:
        total, width = np.zeros((len(cells), steps), np.float32), self._head_width
        for layer, head in self._alignment_heads:
            queries = cache.cells[self._queries[layer], cells, head * width : (head + 1) * width]
            logits = queries @ cache.audio[2 * layer][0, head, :steps].T / np.float32(width**0.5)
            total += standardized(np.exp(logits - _log_sum_exp(logits))[None])
        return total

    def release(self, cache: OnnxCache) -> None:
        cache.audio, cache.cells = [], self._no_cells


def _bias(feed: Feed) -> Floats:
    """The feed's mask as an additive bias for the attention logits."""
    count, mask = len(feed.tokens), feed.mask
    if mask is None:
        mask = np.tri(count, feed.first_cell + count, feed.first_cell, bool)
    return np.where(mask, np.float32(0), np.float32(-1e9))[None, None]


def _log_sum_exp(logits: Floats) -> Floats:
    peak = logits.max(-1, keepdims=True)
    return np.asarray(peak + np.log(np.exp(logits - peak).sum(-1, keepdims=True)))
