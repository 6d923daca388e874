"""What every embedding and rerank engine shares: its tokenizer, batching, and checks at load."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, implementations, normalizers, processors

from speechgate.audio import Floats
from speechgate.core.device_errors import is_out_of_memory
from speechgate.core.engine import Step
from speechgate.core.errors import NotFiniteError, StartupError, WrongAnswerError
from speechgate.core.retrieval.encoder import Group, TextEncoder, TokenizerOptions, Window
from speechgate.engines.retrieval.windows import WindowTokenizer
from speechgate.engines.runtime.devices import Device, largest_batch
from speechgate.engines.weights.checkpoint import read_json

_CPU_BATCH_TOKENS = 1024
"""Larger batches fall out of the processor's cache and get slower."""
_GPU_BATCH_TOKENS = 32_768
_GPU_BYTES_PER_TOKEN = 100_000
_KNOWN_PAIRS = {
    "How do I bake bread?": "Bake the bread dough in a hot oven for forty minutes.",
    "Which planet is the largest?": "Jupiter is the largest planet.",
    "Why do cats purr?": "A cat purrs when it is content, and sometimes when it is hurt or afraid.",
}
"""Queries and their answers. These differ in length, so that their batch is padded."""


def load_tokenizer(folder: Path, positions: int) -> WindowTokenizer:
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
    sentence_config = read_json(folder / "sentence_bert_config.json", optional=True)
    length = sentence_config.get("max_seq_length") or config.get("model_max_length") or positions
    lower_case = bool(sentence_config.get("do_lower_case"))
    return WindowTokenizer(tokenizer, int(min(length, positions)), lower_case)


class TokenizingEncoder(TextEncoder):
    """Tokenizing and batching, for a subclass that runs the network."""

    reranks = False

    def __init__(self, tokenizer: WindowTokenizer, device: Device) -> None:
        self._tokenizer = tokenizer
        self._on_gpu = device.gpu is not None
        self.device, self.threads = device.name, device.threads
        self.capacity = (
            device.batch_that_fits(_GPU_BYTES_PER_TOKEN, _GPU_BATCH_TOKENS)
            if device.gpu
            else _CPU_BATCH_TOKENS
        )

    def tokenize(self, texts: Iterable[str], options: TokenizerOptions) -> Iterator[Window | None]:
        return self._tokenizer.windows(texts, options)

    def _prompt_lengths(self) -> dict[str, int]:
        """The tokens in each prompt, counting the special token that starts an input."""
        return {
            prompt: len(window.ids) - 1
            for prompt in filter(None, self.prompts.values())
            for window in filter(None, self.tokenize([""], TokenizerOptions(prompt)))
        }

    def plan(self, job: Group) -> Step:
        """Jobs share a batch if their lengths are within a factor of two, to keep padding low."""
        count, longest = len(job.windows), max(1, *(len(each.ids) for each in job.windows))
        group = max(31, longest).bit_length()
        return Step(group=group, cost=count * longest, capacity=self.capacity, inputs=count)

    def step(self, jobs: Sequence[Group]) -> Sequence[Floats | None]:
        if len(jobs) == 1:
            return [self._rows_that_fit(jobs[0].windows)]
        rows = self._rows([window for job in jobs for window in job.windows])
        return np.split(rows, np.cumsum([len(job.windows) for job in jobs[:-1]], dtype=int))

    def _rows_that_fit(self, group: Sequence[Window]) -> Floats:
        """Run one job, halving it if memory runs out. The scheduler can only split between jobs."""
        try:
            return self._rows(group)
        except Exception as error:
            if len(group) == 1 or not is_out_of_memory(error):
                raise
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        return np.concatenate([self._rows_that_fit(half) for half in halves])

    @abstractmethod
    def _rows(self, batch: Sequence[Window]) -> Floats:
        """Run the model, and return one row for each input: its embedding or its logits."""

    def warm_up(self) -> None:
        size = min(self._tokenizer.window, 512)
        options = TokenizerOptions(query="a" if self.reranks else None, truncate=True)
        sample = [*filter(None, self.tokenize(["ready " * size], options))]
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
            return self._rows_that_fit([*filter(None, self.tokenize(texts, options))])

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
