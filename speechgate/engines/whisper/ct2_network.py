"""Whisper's network on CTranslate2, which serves GPUs and every precision."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speechgate.audio import Floats
from speechgate.engines.whisper.network import Aligned, Generated, Unaligned
from speechgate.engines.whisper.vocabulary import Vocabulary


class Ct2Network:
    def __init__(self, folder: Path, vocabulary: Vocabulary, options: dict[str, Any]) -> None:
        import ctranslate2

        self._model = ctranslate2.models.Whisper(str(folder), **options)
        self._vocabulary = vocabulary
        self.mel_bins: int = self._model.n_mels

    def encode(self, features: Floats) -> Any:
        from ctranslate2 import StorageView

        return self._model.encode(StorageView.from_array(features))

    def detect_language(self, encoded: Any) -> list[dict[str, float]]:
        rows = self._model.detect_language(encoded)
        return [{token[2:-2]: probability for token, probability in row} for row in rows]

    def generate(
        self, encoded: Any, prompts: Sequence[list[int]], limit: int, temperature: float, beams: int
    ) -> list[Generated]:
        results = self._model.generate(
            encoded,
            prompts,
            beam_size=beams,
            # It stops at half of max_length, or at what the prompt leaves of it.
            max_length=limit + max(limit, len(prompts[0])),
            return_scores=True,
            return_no_speech_prob=True,
            suppress_tokens=self._vocabulary.suppressed,
            sampling_topk=0 if temperature else 1,
            sampling_temperature=temperature or 1,
        )
        generated = []
        for result in results:
            tokens = result.sequences_ids[0]
            with_end = result.scores[0] * len(tokens) / (len(tokens) + 1)
            generated.append(Generated(tokens, with_end, result.no_speech_prob))
        return generated

    def align(self, encoded: Any, rows: Mapping[int, Unaligned]) -> dict[int, Aligned]:
        aligned = {}
        # A call takes every row of the batch, and one language and task for them all.
        for task in {row.task for row in rows.values()}:
            wanted = {index: row for index, row in rows.items() if row.task == task}
            batch = [wanted.get(i, Unaligned(task, [0], 8)) for i in range(encoded.shape[0])]
            tokens, frames = [list(row.tokens) for row in batch], [2 * row.steps for row in batch]
            results = self._model.align(encoded, list(task), tokens, frames)
            for index, row in wanted.items():
                positions, steps = np.array(results[index].alignments).T
                firsts = np.searchsorted(positions, range(len(row.tokens) + 1))
                edges = np.append(steps, steps[-1])[firsts].tolist()
                aligned[index] = Aligned(edges, results[index].text_token_probs)
        return aligned
