"""Pieces that the HTTP fronts share."""

from typing import Annotated, Any

import orjson
from fastapi import Depends, Request, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from speechgate.core.gateway import Gateway
from speechgate.core.registry import Record

AUDIO_TOKENS_A_SECOND = 50
"""Positions of Whisper's encoder. A stream's usage can only be given in tokens."""


async def _gateway(request: Request) -> Any:
    return request.app.state.gateway


async def _record(request: Request) -> Any:
    return request.scope["record"]


def whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("it holds half of a surrogate pair, which is not a character") from None
    return text


TheGateway = Annotated[Gateway, Depends(_gateway)]
TheRecord = Annotated[Record, Depends(_record)]
Text = Annotated[str, AfterValidator(whole_characters)]


class JsonBody(BaseModel):
    """Null means absent, unknown fields are ignored, and no value is coerced to another type."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, body: Any) -> Any:
        if isinstance(body, dict):
            return {key: value for key, value in body.items() if value is not None}
        return body


def encoder_reply(content: object, truncated: int) -> Response:
    """JSON that may hold arrays, with the count of inputs that the model saw only a part of."""
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = {"x-truncated-inputs": str(truncated)}
    return Response(body, headers=headers, media_type="application/json")
