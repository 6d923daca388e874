"""The routes that convert audio to discrete speech tokens, and back."""

import io
from collections.abc import AsyncIterator
from typing import Annotated, Any, BinaryIO

import orjson
from fastapi import APIRouter, Depends, Request, Response
from pydantic import AliasChoices, BaseModel, Field, PlainValidator

from speechgate.audio.encode import AudioFormat
from speechgate.core.scheduling import host
from speechgate.core.tts.audio_stream import OutputFormat
from speechgate.routers.http.dependencies import GatewayDep, RecordDep
from speechgate.routers.http.json_body import (
    JsonBody,
    decode_base64,
    is_json,
    read_json,
    types_in,
    validated,
)
from speechgate.routers.http.schemas import ok_response
from speechgate.routers.http.streams import StreamedReply, WholeFile
from speechgate.routers.http.uploads import documented_form, read_form, upload
from speechgate.routers.speech.token_text import read_tokens, write_tokens

router = APIRouter(tags=["Speech tokens"])


def _ids_or_text(value: Any) -> Any:
    if isinstance(value, str) or (isinstance(value, list) and types_in(value) <= {int}):
        return value
    raise ValueError("it must be a list of whole numbers, or text such as <|audio_12|>")


class TokenizeForm(JsonBody):
    model: str | None = None


class SpeechTokens(BaseModel):
    model: str
    tokens: list[int]
    rate: int
    text: str
    duration: float


class DetokenizeBody(JsonBody):
    tokens: Annotated[
        list[int] | str,
        PlainValidator(_ids_or_text, json_schema_input_type=list[int] | str),
        Field(validation_alias=AliasChoices("tokens", "text")),
    ]
    model: str | None = None
    reference: Annotated[str | None, Field(description="A voice to speak in, in base64")] = None
    response_format: AudioFormat = "mp3"
    speed: Annotated[float, Field(ge=0.25, le=4, strict=False)] = 1.0
    sample_rate: Annotated[int | None, Field(strict=False)] = None
    stream: Annotated[bool, Field(strict=False)] = True


@router.post(
    "/v1/audio/tokenize",
    openapi_extra=documented_form("file", TokenizeForm),
    responses=ok_response(SpeechTokens),
)
async def tokenize(request: Request, gateway: GatewayDep, record: RecordDep) -> Response:
    """A recording's speech tokens, as ids and as text."""
    async with upload(request, "file") as (file, form):
        model = validated(dict(form), TokenizeForm).model
        tokens = await gateway.tokenize(record, model, file)
    text = await host.run(write_tokens, tokens.ids)
    reply = {"model": tokens.model, "tokens": tokens.ids, "rate": tokens.rate, "text": text}
    reply["duration"] = round(tokens.audio_seconds, 3)
    return Response(orjson.dumps(reply), media_type="application/json")


_Parsed = tuple[DetokenizeBody, BinaryIO | None]


async def _read_detokenize_request(request: Request) -> AsyncIterator[_Parsed]:
    """As a dependency, this keeps an uploaded file open until the reply has been sent."""
    if is_json(request.headers):
        yield await read_json(request, DetokenizeBody), None
        return
    async with read_form(request) as form:
        fields = {name: value for name, value in form.items() if value != ""}
        file = None if isinstance(fields.get("reference", ""), str) else fields.pop("reference")
        yield validated(fields, DetokenizeBody), getattr(file, "file", None)


_DETOKENIZE_OPENAPI = documented_form("reference", DetokenizeBody, required="tokens")
_DETOKENIZE_OPENAPI["requestBody"]["content"]["application/json"] = {
    "schema": DetokenizeBody.model_json_schema()
}


@router.post(
    "/v1/audio/detokenize",
    response_class=Response,
    openapi_extra=_DETOKENIZE_OPENAPI,
    responses=ok_response(None, "audio/*"),
)
async def detokenize(
    gateway: GatewayDep,
    record: RecordDep,
    parsed: Annotated[_Parsed, Depends(_read_detokenize_request)],
) -> Response:
    """The audio of speech tokens, in the voice of `reference` if there is one."""
    body, voice = parsed
    if body.reference:
        voice = io.BytesIO(await decode_base64(body.reference, "reference"))
    output = OutputFormat(body.response_format, body.sample_rate, body.speed)
    if isinstance(ids := body.tokens, str):
        ids = await host.run_in_worker(read_tokens, ids)
    job = gateway.detokenize(record, body.model, ids, voice, output)
    return StreamedReply(job.stream(), job.media_type) if body.stream else WholeFile(job)
