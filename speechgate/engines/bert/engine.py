"""BERT embedders and cross-encoders on CTranslate2."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from speechgate.audio import Floats
from speechgate.core.engine import TextEncoder, TextInput, Tokens
from speechgate.core.errors import StartupError
from speechgate.engines.bert.convert import HEAD, convert
from speechgate.engines.cache import converted
from speechgate.engines.checkpoint import read_json
from speechgate.engines.devices import Device, largest_batch, storage_for
from speechgate.engines.hub import fetch_checkpoint

_CPU_TOKENS = 1024
"""Larger batches fall out of the processor's cache and get slower."""
_GPU_TOKENS = 32_768
_GPU_BYTES_A_TOKEN = 100_000

_POOLINGS: dict[str, Callable[[Floats], Floats]] = {
    "mean": lambda states: np.asarray(states.mean(axis=0)),
    "cls": lambda states: np.asarray(states[0]),
    "max": lambda states: np.asarray(states.max(axis=0)),
}


@dataclass(frozen=True)
class BertFiles:
    source: Path
    converted: Path
    precision: str


def prepare(model: str, device: Device, precision: str | None, *expected: str) -> BertFiles:
    """Download and convert. int8 moves vectors too far to be a default."""
    precision = device.precision(precision, "float16" if device.gpu else "float32")
    source = fetch_checkpoint(model, "config.json", "tokenizer.json", *expected)
    storage = storage_for(precision)
    folder = converted(source, f"bert-{storage}", lambda target: convert(source, target, storage))
    return BertFiles(source, folder, precision)


class _Bert(TextEncoder):
    def __init__(self, files: BertFiles, device: Device) -> None:
        import ctranslate2

        source = files.source
        if not (source / "tokenizer.json").is_file():
            raise StartupError(f"tokenizer.json is missing from {source}")
        self._config = read_json(source / "config.json")
        sentence_config = read_json(source / "sentence_bert_config.json", optional=True)
        tokenizer_config = read_json(source / "tokenizer_config.json", optional=True)
        positions = self._config["max_position_embeddings"]
        length = sentence_config.get("max_seq_length") or tokenizer_config.get("model_max_length")
        self._max_tokens = int(min(length or positions, positions))
        self._lower_case = bool(sentence_config.get("do_lower_case"))
        self._tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._max_tokens)  # from the longer text of a pair

        options = device.ctranslate2_options(files.precision)
        self._encoder = ctranslate2.Encoder(str(files.converted), **options)
        self._on_gpu = device.gpu is not None
        self.device, self.threads, self.lanes = device.name, device.threads, device.lanes
        self.precision = files.precision
        self.capacity = (
            device.batch_that_fits(_GPU_BYTES_A_TOKEN, _GPU_TOKENS) if device.gpu else _CPU_TOKENS
        )

    def warm_up(self) -> None:
        longest = self.tokenize(["ready " * self._max_tokens])
        rows = max(1, int(self.capacity // self._max_tokens)) if self._on_gpu else 1
        if (fitted := largest_batch(rows, lambda count: self.run([longest * count]))) < rows:
            self.capacity = fitted * self._max_tokens

    def tokenize(self, inputs: Sequence[TextInput]) -> list[Tokens]:
        if self._lower_case:
            inputs = [
                i.lower() if isinstance(i, str) else (i[0].lower(), i[1].lower()) for i in inputs
            ]
        encodings = self._tokenizer.encode_batch_fast(list(inputs))
        return [Tokens(each.ids, each.type_ids, bool(each.overflowing)) for each in encodings]

    def batch_key(self, item: Sequence[Tokens]) -> int:
        """Lengths within a factor of two, so that padding stays cheap."""
        return max(31, *(len(tokens.ids) for tokens in item)).bit_length()

    def cost(self, item: Sequence[Tokens]) -> float:
        return len(item) * max(len(tokens.ids) for tokens in item)

    def inputs(self, item: Sequence[Tokens]) -> int:
        return len(item)

    def run(self, items: Sequence[Sequence[Tokens]]) -> list[Floats]:
        batch = [tokens for item in items for tokens in item]
        output = self._encoder.forward_batch(
            [tokens.ids for tokens in batch], token_type_ids=[tokens.type_ids for tokens in batch]
        )
        rows = self._rows(output, batch)
        return np.split(rows, np.cumsum([len(item) for item in items[:-1]], dtype=int))

    @abstractmethod
    def _rows(self, output: Any, batch: Sequence[Tokens]) -> Floats:
        """One row for each input, from the encoder's output."""


class Embedder(_Bert):
    """Pools and normalizes as the model's sentence-transformers files say."""

    def __init__(self, files: BertFiles, device: Device) -> None:
        super().__init__(files, device)
        self.width = self._config["hidden_size"]
        self._pool, self._normalize = _POOLINGS["mean"], False
        for module in read_json(files.source / "modules.json", optional=True):
            kind = module["type"].rpartition(".")[2]
            if kind == "Pooling":
                self._pool = _pooling(read_json(files.source / module["path"] / "config.json"))
            elif kind == "Normalize":
                self._normalize = True
            elif kind != "Transformer":
                raise StartupError(f"its {kind} module is not supported")
        settings = read_json(files.source / "config_sentence_transformers.json", optional=True)
        if settings.get("default_prompt_name"):
            raise StartupError("it has a default prompt, and prompts are not supported")

    def _rows(self, output: Any, batch: Sequence[Tokens]) -> Floats:
        states = _to_numpy(output.last_hidden_state)
        pairs = zip(states, batch, strict=True)
        rows: Floats = np.stack([self._pool(row[: len(tokens.ids)]) for row, tokens in pairs])
        if self._normalize:
            rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
        return rows


class CrossEncoder(_Bert):
    width = 1

    def __init__(self, files: BertFiles, device: Device) -> None:
        if not (files.converted / HEAD).is_file():
            raise StartupError("it has no classifier, so it is not a cross-encoder")
        with np.load(files.converted / HEAD) as head:
            self._weight, self._bias = head["weight"], head["bias"]
        if len(self._bias) != 1:
            raise StartupError(f"it has {len(self._bias)} labels, and a reranker gives one score")
        super().__init__(files, device)

    def _rows(self, output: Any, batch: Sequence[Tokens]) -> Floats:
        return np.asarray(_to_numpy(output.pooler_output) @ self._weight.T + self._bias)


def _pooling(config: dict[str, Any]) -> Callable[[Floats], Floats]:
    flags = (key for key, on in config.items() if key.startswith("pooling_mode_") and on)
    modes = [flag.removeprefix("pooling_mode_").rsplit("_token", 1)[0] for flag in flags]
    mode = config.get("pooling_mode") or "+".join(modes)
    if str(mode) not in _POOLINGS:
        raise StartupError(f"its pooling is {mode!r}, and only mean, cls and max are supported")
    return _POOLINGS[mode]


def _to_numpy(view: Any) -> Floats:
    from ctranslate2 import DataType, Device

    return np.array(view.to(DataType.float32).to_device(Device.cpu))
