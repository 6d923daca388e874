"""The embedding and rerank pipelines: tokenize, group by length, encode, restore the order."""

from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from speechgate.audio import Floats
from speechgate.core.catalog import Served
from speechgate.core.engine import TextEncoder, TextInput, Tokens
from speechgate.core.errors import GatewayError, InvalidRequestError
from speechgate.core.registry import Record
from speechgate.core.scheduler import RunChore

_TOKENIZE_AT_ONCE = 64


@dataclass(frozen=True)
class Encoded:
    values: Floats
    """An embedding or a score for each input, in the order given."""
    truncated: int
    """How many inputs were longer than the model's window."""


def check_count(inputs: Sequence[str], limit: int, param: str) -> None:
    if not inputs:
        raise InvalidRequestError(
            f"'{param}' is an empty list; send at least one text.", param=param
        )
    if len(inputs) > limit:
        raise InvalidRequestError(
            f"'{param}' has {len(inputs):,} texts and the limit is {limit:,}. "
            "Split the request, or raise max_inputs.",
            param=param,
        )


async def embed(
    model: Served[TextEncoder],
    chore: RunChore[list[Tokens]],
    record: Record,
    texts: Sequence[str],
    dimensions: int | None,
) -> Encoded:
    width = model.engine.width
    if dimensions and dimensions > width:
        raise InvalidRequestError(
            f"'dimensions' is {dimensions}, but {model.name} has only {width}.", param="dimensions"
        )
    encoded = await _encode(model, chore, record, texts)
    if dimensions in (None, width):
        return encoded
    cut = encoded.values[:, :dimensions]
    return replace(encoded, values=cut / np.linalg.norm(cut, axis=1, keepdims=True).clip(1e-12))


async def rerank(
    model: Served[TextEncoder],
    chore: RunChore[list[Tokens]],
    record: Record,
    query: str,
    documents: Sequence[str],
) -> Encoded:
    """Scores in 0..1."""
    encoded = await _encode(model, chore, record, [(query, document) for document in documents])
    sigmoid = np.exp(-np.logaddexp(0, -encoded.values[:, 0]))
    return replace(encoded, values=sigmoid)


async def _encode(
    model: Served[TextEncoder],
    chore: RunChore[list[Tokens]],
    record: Record,
    inputs: Sequence[TextInput],
) -> Encoded:
    engine = model.engine
    tokens: list[Tokens] = []
    for start in range(0, len(inputs), _TOKENIZE_AT_ONCE):
        some = inputs[start : start + _TOKENIZE_AT_ONCE]
        tokens += await chore(partial(engine.tokenize, some), record)
    record.tokens = sum(len(each.ids) for each in tokens)

    order = np.argsort([-len(each.ids) for each in tokens], kind="stable")
    groups = _groups([tokens[index] for index in order], engine.capacity)
    async with aclosing(model.scheduler.map(engine, groups, record, engine.lanes + 1)) as results:
        rows = np.concatenate([result async for result in results])
    if not np.isfinite(rows).all():
        raise GatewayError(
            f'{model.name} gave values that are not finite. Set its precision to "float32".'
        )
    return Encoded(rows[np.argsort(order)], sum(each.truncated for each in tokens))


def _groups(longest_first: Sequence[Tokens], budget: float) -> Iterator[Sequence[Tokens]]:
    """Runs of similar length that fit the token budget once padded."""
    start = 0
    while start < len(longest_first):
        count = max(1, int(budget // len(longest_first[start].ids)))
        yield longest_first[start : start + count]
        start += count
