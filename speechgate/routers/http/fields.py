"""Request field types that several protocols use."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator

from speechgate.core.errors import InvalidRequestError
from speechgate.core.scheduling import host
from speechgate.routers.http.json_body import MAX_INLINE_BYTES
from speechgate.routers.http.json_text import base64_bytes


def types_in(values: list[Any]) -> set[type]:
    """The types of a list's items. A comprehension lets go of the GIL, which `map` would not."""
    return {type(each) for each in values}


def _voice_name(voice: Any) -> Any:
    return voice.get("id", voice) if isinstance(voice, dict) else voice


Voice = Annotated[str, BeforeValidator(_voice_name)]
"""A voice name, or an object with the name as its `id`."""


async def decode_base64(text: object, param: str) -> bytes:
    if isinstance(text, str):
        with suppress(ValueError):
            if len(text) < MAX_INLINE_BYTES:
                return base64_bytes(text)
            return await host.run_in_worker(base64_bytes, text)
    raise InvalidRequestError(f"'{param}' must be audio in base64.", param=param)
