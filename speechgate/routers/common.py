"""Pieces that the HTTP fronts share."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

import orjson
from fastapi import Depends, Request, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from speechgate.core.gateway import Gateway
from speechgate.core.registry import Record


async def _gateway(request: Request) -> Any:
    return request.app.state.gateway


async def _record(request: Request) -> Any:
    return request.scope["record"]


def _whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("it holds half of a surrogate pair, which is not a character") from None
    return text


TheGateway = Annotated[Gateway, Depends(_gateway)]
TheRecord = Annotated[Record, Depends(_record)]
Text = Annotated[str, AfterValidator(_whole_characters)]


class JsonBody(BaseModel):
    """Null means absent, unknown fields are ignored, and no value is coerced to another type."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, body: Any) -> Any:
        if isinstance(body, dict):
            return {key: value for key, value in body.items() if value is not None}
        return body


def encoder_reply(content: dict[str, Any], truncated: int) -> Response:
    """JSON that may hold arrays, with the count of inputs that the model saw only the start of."""
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = {"x-truncated-inputs": str(truncated)}
    return Response(body, headers=headers, media_type="application/json")


class StreamedReply(StreamingResponse):
    """Holds back the 200 until there is a first chunk, so that an early failure gets its status."""

    def __init__(self, chunks: AsyncGenerator[bytes], media_type: str) -> None:
        super().__init__(chunks, headers={"x-accel-buffering": "no"}, media_type=media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks) as chunks:
            first = await anext(chunks, b"")
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
