"""Reads JSON bodies so that neither a large nor a hostile one holds up the event loop."""

import re
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from speechgate.core.errors import InvalidRequestError
from speechgate.core.requests.budget import Hold
from speechgate.core.scheduling import host
from speechgate.routers.http.errors import invalid_field
from speechgate.routers.http.json_text import base64_bytes, parse

B = TypeVar("B", bound=BaseModel)

_MEDIA_TYPE = re.compile(r"application/([\w.+-]+\+)?json\s*(;.*)?", re.I)
_MAX_INLINE_BYTES = 2**16
_BYTES_PER_VALUE = 64
"""What a parsed value counts against `max_memory_bytes`, beyond its written size."""


class JsonBody(BaseModel):
    """Base of JSON bodies: null means absent, unknown fields are ignored, types are not coerced."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, body: Any) -> Any:
        if isinstance(body, dict):
            return {key: value for key, value in body.items() if value is not None}
        return body


class _ParsedRequest(Request):
    """A request that gives FastAPI an already parsed body."""

    value: Any = None

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Any:
        return self.value


class JsonRoute(APIRoute):
    """A route that parses its body with `read_json`, since FastAPI would do so on the event loop.

    FastAPI receives the validated model, and still describes it in the OpenAPI document.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        assert self.body_field
        model: Any = self.body_field.field_info.annotation

        async def handler(request: Request) -> Response:
            parsed = _ParsedRequest(request.scope, request.receive)
            parsed.value = await read_json(request, model)
            return await handle(parsed)

        return handler


def is_json(headers: Mapping[str, str]) -> bool:
    return bool(_MEDIA_TYPE.fullmatch(headers.get("content-type", "")))


async def read_json(request: Request, model: type[B]) -> B:
    if not is_json(request.headers):
        raise InvalidRequestError(
            "The body must be a JSON object, sent with 'Content-Type: application/json'."
        )
    return await parse_json(await read_body(request), model, memory=request.scope["memory"])


async def read_body(request: Request) -> bytes:
    """Gather the body. One growing buffer would be copied again and again on the event loop."""
    chunks = [b""]
    async for chunk in request.stream():
        if len(chunks[-1]) < _MAX_INLINE_BYTES:
            chunks[-1] += chunk
        else:
            chunks.append(chunk)
    if len(chunks) == 1:
        return chunks[0]
    return await host.run(b"".join, chunks)  # a long join releases the GIL


async def parse_json(
    data: bytes, model: type[B], subject: str = "body", memory: Hold | None = None
) -> B:
    """Parse and validate. `memory`, which holds the data, grows by what the parsed values take.

    Every JSON library holds the GIL for a whole text, so a large one is parsed in a worker.
    """
    try:
        if len(data) < _MAX_INLINE_BYTES:
            return validated(parse(data, subject, counted=False)[0], model)
        fields, values = await host.run_in_worker(parse, data, subject, True)
    except RecursionError:
        raise InvalidRequestError(
            f"The {subject} cannot be read: it is nested too deeply."
        ) from None
    if memory:
        memory.resize(memory.size + values * _BYTES_PER_VALUE)
    return await host.run(validated, fields, model)


def validated(fields: dict[str, Any], model: type[B]) -> B:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise invalid_field(error.errors(include_input=False)[0]) from None


async def decode_base64(text: object, param: str) -> bytes:
    if isinstance(text, str):
        with suppress(ValueError):
            if len(text) < _MAX_INLINE_BYTES:
                return base64_bytes(text)
            return await host.run_in_worker(base64_bytes, text)
    raise InvalidRequestError(f"'{param}' must be audio in base64.", param=param)


def types_in(values: list[Any]) -> set[type]:
    """The types of a list's items. A comprehension lets go of the GIL, which `map` would not."""
    return {type(each) for each in values}


def _voice_name(voice: Any) -> Any:
    return voice.get("id", voice) if isinstance(voice, dict) else voice


Voice = Annotated[str, BeforeValidator(_voice_name)]
"""A voice name, or an object with the name as its `id`."""
