"""Tokenizes texts, or a query and its documents, and truncates them to a model's context window."""

from abc import abstractmethod
from array import array
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer, implementations, normalizers, processors

from speechgate.audio import Floats
from speechgate.core.device_errors import is_out_of_memory
from speechgate.core.engine import Step
from speechgate.core.errors import NotFiniteError, StartupError, WrongAnswerError
from speechgate.core.retrieval.encoder import TextEncoder, TokenizerOptions, Tokens
from speechgate.engines.runtime.devices import Device, largest_batch
from speechgate.engines.weights.checkpoint import read_json

_CPU_BATCH_TOKENS = 1024
"""Larger batches fall out of the processor's cache and get slower."""
_GPU_BATCH_TOKENS = 32_768
_GPU_BYTES_PER_TOKEN = 100_000
_MAX_CHARS_PER_TOKEN = 64
"""A generous upper bound, used to cut off text that cannot fit the window before tokenizing it."""
_KNOWN_PAIRS = {
    "How do I bake bread?": "Bake the bread dough in a hot oven for forty minutes.",
    "Which planet is the largest?": "Jupiter is the largest planet.",
    "Why do cats purr?": "A cat purrs when it is content, and sometimes when it is hurt or afraid.",
}
"""Queries and their answers. These differ in length, so that their batch is padded."""


def load_tokenizer(folder: Path) -> Any:
    """Load tokenizer.json, or build the tokenizer from an older repository's vocabulary files."""
    config = read_json(folder / "tokenizer_config.json", optional=True)
    if (folder / "tokenizer.json").is_file():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    elif (folder / "vocab.txt").is_file():
        built = implementations.BertWordPieceTokenizer(str(folder / "vocab.txt"))
        tokenizer = Tokenizer.from_str(built.to_str())
    else:
        files = str(folder / "vocab.json"), str(folder / "merges.txt")
        built = implementations.ByteLevelBPETokenizer(*files, config.get("add_prefix_space", False))
        tokenizer = Tokenizer.from_str(built.to_str())
        ends = [(token, tokenizer.token_to_id(token)) for token in ("</s>", "<s>")]
        tokenizer.post_processor = processors.RobertaProcessing(*ends)
    if isinstance(normalizer := tokenizer.normalizer, normalizers.BertNormalizer):
        normalizer.lowercase = config.get("do_lower_case", normalizer.lowercase)
        normalizer.strip_accents = config.get("strip_accents", normalizer.strip_accents)
    return tokenizer


class _Text(NamedTuple):
    text: str
    encoding: Any
    ids: list[int]
    cut: bool

    def truncate(self, limit: int, keep_end: bool = False) -> tuple[list[int], str, bool]:
        """The ids and the text of at most `limit` tokens, and whether anything was cut off."""
        ids = self.ids
        if len(ids) <= limit:
            return ids, self.text, self.cut
        if keep_end:
            start, _ = self.encoding.token_to_chars(len(ids) - limit)
            return ids[-limit:], self.text[start:], True
        _, end = self.encoding.token_to_chars(limit - 1)
        return ids[:limit], self.text[:end], True


class TokenizingEncoder(TextEncoder):
    """Tokenizing and batching, for a subclass that runs the network."""

    reranks = False

    def __init__(self, tokenizer: Any, window: int, device: Device, lower_case: bool) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self._tokenizer, self.window, self._lower_case = tokenizer, window, lower_case
        self._single, self._pair = self._template("a"), self._template("a", "b")
        self._on_gpu = device.gpu is not None
        self.device, self.threads = device.name, device.threads
        self.capacity = (
            device.batch_that_fits(_GPU_BYTES_PER_TOKEN, _GPU_BATCH_TOKENS)
            if device.gpu
            else _CPU_BATCH_TOKENS
        )

    def _template(self, *texts: str) -> list[tuple[int | None, list[int], int]]:
        """The layout of a model input, as runs of (text index, ids, token type id).

        The text index is None for a run of special tokens.
        """
        sample = self._tokenizer.encode(*texts)
        rows = zip(sample.sequence_ids, sample.type_ids, sample.ids, strict=True)
        runs = groupby(rows, lambda row: row[:2])
        return [(slot, [row[2] for row in run], type) for (slot, type), run in runs]

    def tokenize(self, texts: Sequence[str], options: TokenizerOptions) -> list[Tokens]:
        paired = options.query is not None
        template = self._pair if paired else self._single
        budget = self.window - sum(len(ids) for slot, ids, _ in template if slot is None)
        limit, keep_end = min(options.max_tokens or budget, budget), options.keep_end
        if options.query is None:
            prompted = self._encode(texts, keep_end, options.prompt)
            inputs = [[text.truncate(limit, keep_end)] for text in prompted]
        else:
            [query], inputs = self._encode([options.query], False, options.prompt), []
            truncate_query = cache(query.truncate)  # so that documents share one copy of its text
            for document in self._encode(texts, keep_end):
                # The document is truncated before the query, but keeps an eighth of the window.
                share = min(limit, max(budget - len(query.ids), budget // 8))
                kept = document.truncate(share, keep_end)
                inputs.append([truncate_query(budget - len(kept[0])), kept])

        results = []
        for parts in inputs:
            runs = [(ids if slot is None else parts[slot][0], t) for slot, ids, t in template]
            results.append(
                Tokens(
                    # A request keeps these until it ends, and lists would be ten times the size.
                    ids=array("i", [each for ids, _ in runs for each in ids]),
                    type_ids=array("b", [type for ids, type in runs for _ in ids]),
                    truncated=any(cut for _, _, cut in parts),
                    texts=[text for _, text, _ in parts],
                    prompt=options.prompt,
                )
            )
        return results

    def _encode(self, texts: Sequence[str], keep_end: bool, prompt: str = "") -> list[_Text]:
        max_chars = self.window * _MAX_CHARS_PER_TOKEN
        part = slice(-max_chars, None) if keep_end else slice(max_chars)
        kept = [(prompt + text[part])[part] for text in texts]
        kept = [text.lower() for text in kept] if self._lower_case else kept
        encodings = self._tokenizer.encode_batch(kept, add_special_tokens=False)
        return [
            _Text(text, encoding, encoding.ids, len(prompt) + len(whole) > max_chars)
            for whole, text, encoding in zip(texts, kept, encodings, strict=True)
        ]

    def plan(self, job: Sequence[Tokens]) -> Step:
        """Jobs share a batch if their lengths are within a factor of two, to keep padding low."""
        longest = max(1, *(len(tokens.ids) for tokens in job))
        key = max(31, longest).bit_length()
        return Step(key=key, cost=len(job) * longest, capacity=self.capacity, inputs=len(job))

    def step(self, jobs: Sequence[Sequence[Tokens]]) -> list[Floats]:
        if len(jobs) == 1:
            return [self._rows_that_fit(jobs[0])]
        rows = self._rows([tokens for job in jobs for tokens in job])
        return np.split(rows, np.cumsum([len(job) for job in jobs[:-1]], dtype=int))

    def _rows_that_fit(self, group: Sequence[Tokens]) -> Floats:
        """Run one job, halving it if memory runs out. The scheduler can only split between jobs."""
        try:
            return self._rows(group)
        except Exception as error:
            if len(group) == 1 or not is_out_of_memory(error):
                raise
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        return np.concatenate([self._rows_that_fit(half) for half in halves])

    @abstractmethod
    def _rows(self, batch: Sequence[Tokens]) -> Floats:
        """Run the model, and return one row for each input: its embedding or its logits."""

    def warm_up(self) -> None:
        size = min(self.window, 512)
        sample = self.tokenize(
            ["ready " * size], TokenizerOptions(query="a" if self.reranks else None)
        )
        self.width = self._rows(sample).shape[1]
        if self.reranks and self.width != 1:
            raise StartupError(f"it has {self.width} labels, and a reranker gives one score")
        rows = max(1, int(self.capacity // size))
        if self._on_gpu and (fit := largest_batch(rows, lambda n: self._rows(sample * n))) < rows:
            self.capacity = fit * size

    def check(self) -> None:
        """Each query has to find its own answer among them all."""

        def rows(texts: Iterable[str], kind: str, query: str | None = None) -> Floats:
            options = TokenizerOptions(self.prompts.get(kind, ""), query)
            return self._rows_that_fit(self.tokenize([*texts], options))

        answers = _KNOWN_PAIRS.values()
        if self.reranks:
            scores = np.stack([rows(answers, "", query)[:, 0] for query in _KNOWN_PAIRS])
        else:
            documents = rows(answers, "document")
            lengths = np.linalg.norm(documents, axis=1).clip(1e-12)
            scores = rows(_KNOWN_PAIRS, "query") @ documents.T / lengths
        if not np.isfinite(scores).all():
            raise NotFiniteError(self.name)
        if (scores.argmax(1) != np.arange(len(scores))).any():
            raise WrongAnswerError("it ranks an unrelated sentence above a question's answer")
