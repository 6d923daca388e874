"""The replies of embeddings and rerank: their schemas for the OpenAPI document, and their JSON."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from typing import Literal

import orjson
from fastapi import Response
from pydantic import BaseModel

from speechgate.core.retrieval.pipeline import Encoded
from speechgate.routers.http.streams import StreamedReply

ROWS = orjson.Fragment(b"[\0]")
"""Marks where a reply's list of results goes. JSON has no other unescaped NUL."""
_PIECE_BYTES = 2**20


class TokenUsage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(BaseModel):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: TokenUsage


class Ranked(BaseModel):
    index: int
    relevance_score: float
    document: dict[str, str] | str | None = None


class Ranking(BaseModel):
    id: str
    model: str
    results: list[Ranked]
    usage: TokenUsage


class TeiRanked(BaseModel):
    index: int
    score: float
    text: str | None = None


def usage(encoded: Encoded) -> dict[str, int]:
    return {"prompt_tokens": encoded.token_count, "total_tokens": encoded.token_count}


def json_reply(content: object, rows: Iterator[object], encoded: Encoded) -> Response:
    """Build a JSON reply with `rows` in the place of `ROWS`. A row may hold NumPy arrays.

    A long reply is written as it is sent, so that it is never held whole and takes turns with other
    work on the event loop.
    """
    before, _, after = orjson.dumps(content).partition(b"\0")
    first = _next_piece(rows)

    async def pieces() -> AsyncGenerator[bytes]:
        yield before + first
        while piece := _next_piece(rows):
            yield b"," + piece
            await asyncio.sleep(0)
        yield after

    reply = (
        Response(before + first + after, media_type="application/json")
        if len(first) < _PIECE_BYTES
        else StreamedReply(pieces(), "application/json")
    )
    reply.headers["x-truncated-inputs"] = str(encoded.truncated)
    return reply


def _next_piece(rows: Iterator[object]) -> bytes:
    """The next rows, joined by commas. A piece ends at `_PIECE_BYTES`, or with the last row."""
    written, size = [], 0
    for row in rows:
        written.append(orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY))
        if (size := size + len(written[-1])) >= _PIECE_BYTES:
            break
    return b",".join(written)
