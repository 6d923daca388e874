"""Whisper's network on ONNX Runtime, in int8 on a CPU.

The weights and the arithmetic are CTranslate2's. It is faster because ONNX Runtime lays out each
weight matrix for its kernel once, where CTranslate2 on most CPUs does so again for every token.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from speechgate.audio import Floats
from speechgate.engines.checkpoint import read_json
from speechgate.engines.onnx_session import cpu_session
from speechgate.engines.whisper.network import Aligned, Generated, Unaligned
from speechgate.engines.whisper.onnx_export import ALIGNMENT_HEADS, DECODER, ENCODER
from speechgate.engines.whisper.vocabulary import Vocabulary

Tensors = dict[str, Floats]
"""Attention keys and values by the decoder's names for them: batch, head, position, width."""


class OnnxNetwork:
    def __init__(self, folder: Path, vocabulary: Vocabulary, threads: int) -> None:
        self._encoder = cpu_session(folder / ENCODER, threads)
        self._decoder = cpu_session(folder / DECODER, threads)
        self._vocabulary = vocabulary
        self._suppressed = np.array(vocabulary.suppressed)
        self._alignment_heads = read_json(folder / ALIGNMENT_HEADS)
        self._audio_names = [output.name for output in self._encoder.get_outputs()]
        self._past_names = [name.replace("audio", "past") for name in self._audio_names]
        self._present_names = [name.replace("audio", "present") for name in self._audio_names]
        self.mel_bins: int = self._encoder.get_inputs()[0].shape[1]

    def encode(self, features: Floats) -> Tensors:
        # A row at a time stays in the processor's cache, and a batch gains the encoder nothing.
        encoded: Tensors = {}
        for row, mel in enumerate(features):
            outputs = self._encoder.run(None, {"mel": mel[None]})
            if len(features) == 1:
                return dict(zip(self._audio_names, outputs, strict=True))
            for name, output in zip(self._audio_names, outputs, strict=True):
                if row == 0:
                    encoded[name] = np.empty((len(features), *output.shape[1:]), np.float32)
                encoded[name][row] = output[0]
        return encoded

    def detect_language(self, encoded: Tensors) -> list[dict[str, float]]:
        languages = self._vocabulary.language_tokens
        starts = [[self._vocabulary.start]] * len(encoded[self._audio_names[0]])
        [logits] = self._decode(["logits"], self._fresh(encoded), starts, [0])
        odds = np.exp(_log_softmax(logits[:, 0, list(languages.values())]))
        return [dict(zip(languages, row, strict=True)) for row in odds.tolist()]

    def generate(
        self,
        encoded: Tensors,
        prompts: Sequence[list[int]],
        limit: int,
        temperature: float,
        beams: int,
    ) -> list[Generated]:
        if beams == 1:
            return self._sample(encoded, prompts, limit, temperature)
        return [
            self._search(_row(encoded, i), each, limit, beams) for i, each in enumerate(prompts)
        ]

    def _begin(
        self, encoded: Tensors, prompts: Sequence[list[int]]
    ) -> tuple[Floats, list[Floats], list[float]]:
        """The first token's logits, the decoder's past, and the chance that nobody speaks."""
        vocabulary, outputs = self._vocabulary, ["logits", *self._present_names]
        wanted = [prompts[0].index(vocabulary.start), -1]
        logits, *present = self._decode(outputs, self._fresh(encoded), prompts, wanted)
        no_speech = np.exp(_log_softmax(logits[:, 0])[:, vocabulary.no_speech]).tolist()
        logits[:, -1, vocabulary.never_first] = -np.inf
        return logits, present, no_speech

    def _search(self, encoded: Tensors, prompt: list[int], limit: int, beams: int) -> Generated:
        """Beam search on one clip, until as many texts have ended as there are beams."""
        logits, present, [no_speech] = self._begin(encoded, [prompt])
        outputs, end = ["logits", *self._present_names], self._vocabulary.end
        texts: list[list[int]] = [[]]
        scores, ended = np.zeros(1, np.float32), []
        for remaining in reversed(range(limit)):
            step = logits[:, -1]
            step[:, self._suppressed] = -np.inf
            totals = (_log_softmax(step) + scores[:, None]).ravel()
            best = np.argpartition(totals, -2 * beams)[-2 * beams :]
            best = best[np.argsort(-totals[best])]
            parents, tokens = np.divmod(best, step.shape[1])
            finished = np.flatnonzero(tokens[:beams] == end)
            ended += [(texts[parents[at]], totals[best[at]]) for at in finished]
            kept = np.flatnonzero(tokens != end)[:beams]
            texts = [[*texts[parents[at]], int(tokens[at])] for at in kept]
            scores = totals[best[kept]]
            if len(ended) >= beams:
                break
            if not remaining:
                ended += zip(texts, scores, strict=True)
                break
            past = (tensor[parents[kept]] for tensor in present)
            state = encoded | dict(zip(self._past_names, past, strict=True))
            logits, *present = self._decode(outputs, state, tokens[kept, None].tolist(), [-1])
        found = (
            Generated(text, float(score) / (len(text) + 1), no_speech) for text, score in ended
        )
        return max(found, key=lambda each: each.avg_logprob)

    def _sample(
        self, encoded: Tensors, prompts: Sequence[list[int]], limit: int, temperature: float
    ) -> list[Generated]:
        vocabulary, outputs = self._vocabulary, ["logits", *self._present_names]
        state, random = dict(encoded), np.random.default_rng()
        logits, present, no_speech = self._begin(encoded, prompts)
        texts: list[list[int]] = [[] for _ in prompts]
        scores, rows = np.zeros(len(prompts)), np.arange(len(prompts))
        for remaining in reversed(range(limit)):
            step = logits[:, -1]
            step[:, self._suppressed] = -np.inf
            noise = random.gumbel(0, temperature, step.shape) if temperature else 0
            chosen = (step + noise).argmax(axis=1)
            scores[rows] += _log_softmax(step)[np.arange(len(rows)), chosen]
            going = chosen != vocabulary.end
            rows, chosen = rows[going], chosen[going]
            for row, token in zip(rows, chosen.tolist(), strict=True):
                texts[row].append(token)
            if not len(rows) or not remaining:
                break
            state |= zip(self._past_names, present, strict=True)
            if not going.all():
                state = {name: tensor[going] for name, tensor in state.items()}
            logits, *present = self._decode(outputs, state, chosen[:, None].tolist(), [-1])
        averages = scores / [len(text) + 1 for text in texts]
        return list(map(Generated, texts, averages.tolist(), no_speech))

    def align(self, encoded: Tensors, rows: Mapping[int, Unaligned]) -> dict[int, Aligned]:
        return {index: self._align(_row(encoded, index), row) for index, row in rows.items()}

    def _align(self, encoded: Tensors, row: Unaligned) -> Aligned:
        # The position before each token is the one that listens for it.
        first, tokens = len(row.task), [*row.task, self._vocabulary.no_timestamps, *row.tokens]
        names = ["logits", *(f"query_{layer}" for layer in range(len(encoded) // 2))]
        wanted = range(first, len(tokens) - 1)
        logits, *queries = self._decode(names, self._fresh(encoded), [tokens], wanted)
        chances = _log_softmax(logits[0, :, : self._vocabulary.end])[range(len(wanted)), row.tokens]

        attention = np.zeros((len(tokens) - first, row.steps), np.float32)
        for layer, head in self._alignment_heads:
            keys = encoded[f"audio_key_{layer}"][0, head, : row.steps]
            width = keys.shape[1]
            query = queries[layer][0, :, head * width : (head + 1) * width]
            weights = np.exp(_log_softmax(query @ keys.T / np.float32(width**0.5)))
            attention += ((weights - weights.mean(0)) / (weights.std(0) + 1e-9))[first:]
        padded = np.pad(attention, ((0, 0), (3, 3)), "edge")
        smooth = np.sort(np.lib.stride_tricks.sliding_window_view(padded, 7, axis=1))[..., 3]
        return Aligned(_best_path(smooth), np.exp(chances).tolist())

    def _fresh(self, encoded: Tensors) -> Tensors:
        """The decoder's state before its first token."""
        nothing = encoded[self._audio_names[0]][:, :, :0]
        return encoded | dict.fromkeys(self._past_names, nothing)

    def _decode(
        self,
        outputs: Sequence[str],
        state: Tensors,
        tokens: Sequence[Sequence[int]],
        wanted: Sequence[int],
    ) -> list[Floats]:
        """Run the tokens that follow `state`, with logits for the `wanted` ones among them."""
        positions = state[self._past_names[0]].shape[2] + np.arange(len(tokens[0]))
        numbers = {"tokens": tokens, "positions": positions, "wanted": wanted}
        inputs = {name: np.asarray(value, np.int64) for name, value in numbers.items()}
        return list(self._decoder.run(outputs, state | inputs))


def _row(encoded: Tensors, index: int) -> Tensors:
    return {name: tensor[index : index + 1] for name, tensor in encoded.items()}


def _log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _best_path(attention: Floats) -> list[int]:
    """Dynamic time warping: the step at which the best forward path enters each token's row."""
    totals = attention.cumsum(axis=1, dtype=np.float64)
    best, entries = totals[0], []
    for token in range(1, len(attention)):
        # Entering at a step, from above or diagonally, and then staying on this row to the end.
        entry = np.maximum(best, np.append(-np.inf, best[:-1])) - totals[token] + attention[token]
        entries.append((entry, best))
        best = totals[token] + np.maximum.accumulate(entry)
    edges, step = [], attention.shape[1] - 1
    for entry, above in reversed(entries):
        step = int(entry[: step + 1].argmax())
        edges.append(step)
        step -= bool(step and above[step - 1] > above[step])
    return [0, *reversed(edges)]
