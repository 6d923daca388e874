"""Reads forms, and describes them for the OpenAPI document."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any, BinaryIO
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from speechgate.core.errors import InvalidRequestError, TooLargeError, quoted
from speechgate.core.requests.spool import spool_error
from speechgate.core.scheduling import host
from speechgate.routers.http.json_body import read_body

_MAX_FILES, _MAX_FIELDS = 4, 1000
_MAX_FIELD_BYTES = 4 * 2**20  # room for a speaker reference, which is a data URL
_MAX_LIST_ITEMS = 10_000
"""A field beside an upload can hold a list, as JSON or with commas. It is parsed on the event loop.
"""


class _Parser(MultiPartParser):
    """Starlette's parser, which also counts the text fields that it holds in memory."""

    def __init__(self, request: Request, stream: AsyncGenerator[bytes]) -> None:
        super().__init__(request.headers, stream, max_files=_MAX_FILES, max_fields=_MAX_FIELDS)
        self.max_part_size, self._memory = _MAX_FIELD_BYTES, request.scope["memory"]
        self._max_text = request.app.state.admission.limits.max_json_bytes

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        try:
            super().on_part_data(data, start, end)
        except MultiPartException:  # Starlette's message does not name the field
            name = self._current_part.field_name[:100]
            message = f"The field {quoted(name)} is over the limit of {_MAX_FIELD_BYTES:,} bytes."
            raise InvalidRequestError(message, param=name) from None
        if self._current_part.file is None:
            if (size := self._memory.size + end - start) > self._max_text:
                raise TooLargeError(
                    f"The form's text fields are over the limit of {self._max_text:,} bytes. "
                    "Send less, or raise max_json_bytes."
                )
            self._memory.resize(size)


def is_multipart(headers: Mapping[str, str]) -> bool:
    return _media_type(headers) == "multipart/form-data"


def _media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


@asynccontextmanager
async def read_form(request: Request) -> AsyncIterator[FormData]:
    """Parse a form. Its temporary files are deleted when the block ends."""
    try:
        if is_multipart(request.headers):
            async with aclosing(request.stream()) as stream:
                form = await _Parser(request, stream).parse()
        elif _media_type(request.headers) == "application/x-www-form-urlencoded":
            form = await _read_urlencoded(request)
        else:
            form = FormData()
    except MultiPartException as error:
        reason = error.message.rstrip(".")
        raise InvalidRequestError(f"The body cannot be read: {reason}.") from None
    except OSError as error:
        raise spool_error(error) from None
    try:
        _refuse_repeated_files(form)
        yield form
    finally:
        await form.close()


async def _read_urlencoded(request: Request) -> FormData:
    """Starlette would unquote megabytes on the event loop."""
    fields = (await read_body(request)).split(b"&", _MAX_FIELDS)
    if len(fields) > _MAX_FIELDS:
        raise MultiPartException(f"it has over {_MAX_FIELDS:,} fields")
    if any(len(field) > _MAX_FIELD_BYTES for field in fields):
        raise MultiPartException(f"a field is over {_MAX_FIELD_BYTES:,} bytes")
    pairs: Any = await host.run_in_worker(parse_qsl, b"&".join(fields).decode(errors="replace"))
    return FormData(pairs)


def _refuse_repeated_files(form: FormData) -> None:
    """A form gives only the last part of each name, so an earlier file would be dropped unseen."""
    for name, value in form.multi_items():
        if isinstance(value, UploadFile) and (count := len(form.getlist(name))) > 1:
            raise InvalidRequestError(
                f"The form has {count} parts named {quoted(name)}. Send one file in each request.",
                param=name,
            )


@asynccontextmanager
async def upload(request: Request, field: str) -> AsyncIterator[tuple[BinaryIO, FormData]]:
    """Provide the file that was uploaded as `field`, together with the whole form."""
    async with read_form(request) as form:
        file = form.get(field)
        if not isinstance(file, UploadFile):
            problem = "is required" if file is None else "is text"
            raise InvalidRequestError(
                f"'{field}' {problem}. Upload the file as multipart/form-data, "
                f"as `curl -F {field}=@speech.wav` does.",
                param=field,
            )
        await _check_lists(form)
        yield file.file, form


async def _check_lists(form: FormData) -> None:
    items = 0
    for name, value in form.multi_items():
        if isinstance(value, str) and name not in ("prompt", "text"):
            items += sum(map(value.count, ",[{"))
            if items > _MAX_LIST_ITEMS:
                raise TooLargeError(
                    f"The form's lists have over {_MAX_LIST_ITEMS:,} items. Send fewer.", param=name
                )
            if len(value) > 2**16:
                await asyncio.sleep(0)


def documented_form(
    file_field: str, fields: type[BaseModel] | None = None, required: str = ""
) -> dict[str, Any]:
    """Describe a form for the OpenAPI document. FastAPI cannot see one that a handler parses."""
    schema = fields.model_json_schema() if fields else {"properties": {}}
    properties = schema["properties"] | {file_field: {"type": "string", "format": "binary"}}
    if "chunking_strategy" in properties:
        properties["chunking_strategy"] = {"type": "string", "default": "auto"}
    schema = {"type": "object", "required": [required or file_field], "properties": properties}
    return {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    }
