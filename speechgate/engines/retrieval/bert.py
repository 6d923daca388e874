"""BERT, RoBERTa and XLM-RoBERTa embedders and cross-encoders on CTranslate2."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speechgate.audio import Floats
from speechgate.core.errors import StartupError
from speechgate.core.retrieval.encoder import Group, Window
from speechgate.engines.retrieval.convert import HEAD, convert, first_position
from speechgate.engines.retrieval.encoder import TokenizingEncoder, load_tokenizer
from speechgate.engines.retrieval.pooling import Pooling
from speechgate.engines.runtime.devices import Device, storage_for
from speechgate.engines.weights.cache import converted
from speechgate.engines.weights.checkpoint import read_json

_MAX_COPIED_BYTES = 160e6
"""An embedder up to this size is loaded a second time, to embed a corpus with a batch on each core.
A small model's threads spend much of their time waiting for each other.
"""


@dataclass(frozen=True)
class BertFiles:
    source: Path
    converted: Path
    precision: str


def prepare(source: Path, device: Device, precision: str | None) -> BertFiles:
    """Convert the model. int8 is never the default, because it changes the embeddings too much."""
    precision = device.precision(precision, "float16" if device.gpu else "float32")
    storage = storage_for(precision)
    folder = converted(source, f"bert-{storage}", lambda target: convert(source, target, storage))
    return BertFiles(source, folder, precision)


class Bert(TokenizingEncoder):
    framework = "ctranslate2"

    def __init__(
        self, files: BertFiles, prompts: Mapping[str, str], device: Device, reranks: bool
    ) -> None:
        import ctranslate2

        config = read_json(files.source / "config.json")
        positions = config["max_position_embeddings"] - first_position(config)
        self._has_types = config["model_type"] == "bert" and config.get("type_vocab_size") != 1
        options = device.ctranslate2_options(files.precision)
        self._encoder = ctranslate2.Encoder(str(files.converted), **options)
        super().__init__(load_tokenizer(files.source, positions), device)
        self.prompts, self.reranks = prompts, reranks
        self.precision, self.lanes = files.precision, device.lanes
        if not reranks:
            self._pooling = Pooling(files.source, self._prompt_lengths())
        elif (files.converted / HEAD).is_file():
            with np.load(files.converted / HEAD) as head:
                self._weight, self._bias = head["weight"], head["bias"]
        else:
            raise StartupError("it has no classifier, so it is not a cross-encoder")
        is_small = (files.converted / "model.bin").stat().st_size <= _MAX_COPIED_BYTES
        if is_small and self.threads > 1 and not reranks:
            self._one_core, self.runs_per_core = copy(self), True
            options |= {"intra_threads": 1, "inter_threads": device.cores}
            self._one_core._encoder = ctranslate2.Encoder(str(files.converted), **options)

    def step_on_one_core(self, jobs: Sequence[Group]) -> Sequence[Floats | None]:
        return self._one_core.step(jobs)

    def _rows(self, batch: Sequence[Window]) -> Floats:
        types = [each.type_ids if self._has_types else [0] * len(each.ids) for each in batch]
        output = self._encoder.forward_batch([each.ids for each in batch], token_type_ids=types)
        if not self.reranks:
            return self._pooling(_to_numpy(output.last_hidden_state), batch)
        return np.asarray(_to_numpy(output.pooler_output) @ self._weight.T + self._bias, np.float32)


def _to_numpy(view: Any) -> Floats:
    from ctranslate2 import DataType, Device

    return np.array(view.to(DataType.float32).to_device(Device.cpu))
