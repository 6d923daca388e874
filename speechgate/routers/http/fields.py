"""Request field types that several protocols use."""

import base64
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from speechgate.core.errors import InvalidRequestError
from speechgate.core.scheduling import host
from speechgate.routers.http.json_text import replace_surrogates

_STEP = 2**20
"""Base64 is decoded this many characters at a time."""


def types_in(values: list[Any]) -> set[type]:
    """The types of a list's items. A comprehension lets go of the GIL, which `map` would not."""
    return {type(each) for each in values}


def _voice_name(voice: Any) -> Any:
    return voice.get("id", voice) if isinstance(voice, dict) else voice


Text = Annotated[str, AfterValidator(replace_surrogates)]
Voice = Annotated[str, BeforeValidator(_voice_name)]
"""A voice name, or an object with the name as its `id`."""


async def decode_base64(text: object, param: str) -> bytes:
    """Decode base64 audio. Data URLs and the line breaks of the `base64` command are accepted."""
    try:
        if isinstance(text, str):
            if len(text) < _STEP // 16:
                return base64.b64decode("".join(text[_start(text) :].split()), validate=True)
            return await host.run_steps(_decode_in_steps(text))
    except ValueError:
        pass
    raise InvalidRequestError(f"'{param}' must be audio in base64.", param=param)


def _start(text: str) -> int:
    prefix = re.match(r"data:[^,]{0,200},", text)
    return prefix.end() if prefix else 0


def _decode_in_steps(text: str) -> host.Steps[bytes]:
    pieces, rest = [], ""
    for start in range(_start(text), len(text), _STEP):
        rest += "".join(text[start : start + _STEP].split())
        # The last group, and any padding, waits for the final call, which checks it.
        whole = max(0, len(rest.partition("=")[0]) - 1) // 4 * 4
        pieces.append(base64.b64decode(rest[:whole], validate=True))
        if len(rest := rest[whole:]) > _STEP:
            raise ValueError("there is data after the padding")
        yield
    return b"".join([*pieces, base64.b64decode(rest, validate=True)])
