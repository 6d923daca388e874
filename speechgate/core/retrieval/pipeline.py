"""The embedding and rerank pipelines: tokenize, group by length, encode, restore the order."""

from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, cast

import numpy as np

from speechgate.audio import Floats
from speechgate.core.errors import InvalidRequestError, NotFiniteError
from speechgate.core.models import LoadedModel
from speechgate.core.requests.record import Record
from speechgate.core.retrieval.encoder import TextEncoder, TokenizerOptions, Tokens
from speechgate.core.scheduling.cpu_work import RunOnCpu

_MAX_STEP_TEXTS = 64
_MAX_STEP_LENGTH = 100_000
"""A tokenizing step ends with the text that brings it to this many characters or token ids."""

DecodeIds = Callable[[Sequence[Sequence[int]]], list[str]]


@dataclass(frozen=True)
class EmbedRequest:
    inputs: Sequence[str] | Sequence[Sequence[int]]
    """Texts, or their ids in OpenAI's cl100k_base."""
    input_type: Literal["", "query", "document"] = ""
    dimensions: int | None = None
    truncate: bool = True


@dataclass(frozen=True)
class RerankRequest:
    query: str
    documents: Sequence[str]
    top_n: int = 0
    """How many results the caller wants; 0 for all."""
    truncate: bool = True
    max_document_tokens: int | None = None
    keep_end: bool = False
    param: str = "documents"
    """The name of the documents' field in the caller's API, for error messages."""


@dataclass(frozen=True)
class Encoded:
    values: Floats
    """An embedding or a logit for each input, in the order given."""
    truncated: int
    """How many inputs the model saw only a part of."""
    token_count: int
    model: str


async def embed(
    model: LoadedModel[TextEncoder],
    run_on_cpu: RunOnCpu[list[Tokens]],
    record: Record,
    request: EmbedRequest,
    decode_ids: DecodeIds,
) -> Encoded:
    engine, dimensions = model.engine, request.dimensions
    if dimensions and dimensions > engine.width:
        raise InvalidRequestError(
            f"'dimensions' is {dimensions}, but {model.name} has only {engine.width}.",
            param="dimensions",
        )
    options = TokenizerOptions(engine.prompts[request.input_type])

    def tokenize(group: Sequence[Any]) -> list[Tokens]:
        return engine.tokenize(group if isinstance(group[0], str) else decode_ids(group), options)

    tokens = await _tokenized(run_on_cpu, record, tokenize, request.inputs)
    encoded = await _encode(model, record, tokens, request.truncate, "input")
    record.measures |= {"batch_size": len(tokens), "total_tokens": encoded.token_count}
    if not dimensions:
        return encoded
    cut = encoded.values[:, :dimensions]
    return replace(encoded, values=cut / np.linalg.norm(cut, axis=1, keepdims=True).clip(1e-12))


async def rerank(
    model: LoadedModel[TextEncoder],
    run_on_cpu: RunOnCpu[list[Tokens]],
    record: Record,
    request: RerankRequest,
) -> Encoded:
    engine = model.engine
    options = TokenizerOptions(
        engine.prompts[""], request.query, request.max_document_tokens, request.keep_end
    )
    tokenize = partial(engine.tokenize, options=options)
    tokens = await _tokenized(run_on_cpu, record, tokenize, request.documents)
    encoded = await _encode(model, record, tokens, request.truncate, request.param)
    pairs = len(tokens)
    record.measures |= {"num_pairs": pairs, "top_k": min(request.top_n or pairs, pairs)}
    return replace(encoded, values=encoded.values[:, 0])


def scores(logits: Floats) -> Floats:
    """The sigmoid of each logit, in a form that cannot overflow."""
    return cast(Floats, np.exp(-np.logaddexp(0, -logits)))


async def _tokenized(
    run_on_cpu: RunOnCpu[list[Tokens]],
    record: Record,
    tokenize: Callable[[Sequence[Any]], list[Tokens]],
    inputs: Sequence[Sized],
) -> list[Tokens]:
    """Tokenize in short steps, so that other requests can run between them."""
    tokens: list[Tokens] = []
    while group := inputs[len(tokens) :][:_MAX_STEP_TEXTS]:
        count = 1 + int((np.cumsum([len(each) for each in group]) < _MAX_STEP_LENGTH).sum())
        tokens += await run_on_cpu(partial(tokenize, group[:count]), record)
    return tokens


async def _encode(
    model: LoadedModel[TextEncoder],
    record: Record,
    tokens: list[Tokens],
    truncate: bool,
    param: str,
) -> Encoded:
    engine = model.engine
    truncated = [index for index, each in enumerate(tokens) if each.truncated]
    if truncated and not truncate:
        raise InvalidRequestError(
            f"'{param}[{truncated[0]}]' does not fit the {engine.window:,} tokens that "
            f"{model.name} reads, and 'truncate' is false. Split the text, or let it be cut.",
            param=param,
        )
    token_count = record.tokens = sum(len(each.ids) for each in tokens)
    order = np.argsort([-len(each.ids) for each in tokens], kind="stable")
    groups = _groups([tokens[index] for index in order], engine.capacity)
    async with aclosing(model.scheduler.map(engine, groups, record, engine.lanes + 1)) as results:
        rows = np.concatenate([result async for result in results])
    if not np.isfinite(rows).all():
        raise NotFiniteError(model.name)
    return Encoded(rows[np.argsort(order)], len(truncated), token_count, model.name)


def _groups(longest_first: Sequence[Tokens], budget: float) -> Iterator[Sequence[Tokens]]:
    """Runs of similar length that fit the token budget once padded."""
    start = 0
    while start < len(longest_first):
        count = max(1, int(budget // max(1, len(longest_first[start].ids))))
        yield longest_first[start : start + count]
        start += count
