"""Pieces that the HTTP fronts share."""

from typing import Annotated, Any

import orjson
from fastapi import Depends, Request, Response
from pydantic import AfterValidator

from speechgate.core.gateway import Gateway
from speechgate.core.record import Record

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


def encoder_reply(content: object, truncated: int) -> Response:
    """JSON that may hold arrays, with the count of inputs that the model saw only a part of."""
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = {"x-truncated-inputs": str(truncated)}
    return Response(body, headers=headers, media_type="application/json")
