"""Turns a body's JSON and base64 into values. Workers import this, so it imports no framework."""

import base64
import json
import re
from typing import Any

from speechgate.core.errors import InvalidRequestError, TooLargeError

MAX_VALUES = 2_000_000
MAX_OBJECTS = 250_000
"""For strings, keys, arrays and objects, which take many times their written size in memory."""
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_EMPTY = re.compile(r"[\[{]\s*+[\]}]")
_DATA_URL = re.compile(r"^data:[^,]{0,200},")
_HIGH, _LOW = r"\\u[dD][89abAB]..", r"\\u[dD][c-fC-F].."
_LONE_SURROGATE = re.compile(rf"{_HIGH}(?!{_LOW})|{_LOW}(?<![^\\]{_HIGH}{_LOW})")
"""Finds every escape of half an emoji, and rarely some other text."""


def parse(data: bytes, subject: str, counted: bool) -> tuple[dict[str, Any], int]:
    """The object, and if it is `counted`, the number of its values."""
    try:
        text = data.decode("utf-8-sig") or "null"
        count = _count_values(text) if counted else 0
        value = json.loads(text)
        if _LONE_SURROGATE.search(text):
            value = json.loads(replace_surrogates(json.dumps(value, ensure_ascii=False)))
    except json.JSONDecodeError as error:
        reason = f"is not valid JSON: {error.msg.removesuffix(' at')} at position {error.pos}"
    except UnicodeDecodeError:
        reason = "cannot be read: it is not UTF-8"
    except ValueError:
        reason = "cannot be read: it has a number of thousands of digits"
    else:
        if isinstance(value, dict):
            return value, count
        reason = "must be a JSON object"
    raise InvalidRequestError(f"The {subject} {reason}.")


def replace_surrogates(text: str) -> str:
    """Turn each lone surrogate into U+FFFD. JSON can express one, but UTF-8 cannot.

    JavaScript leaves them wherever it cuts a string in the middle of an emoji.
    """
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _count_values(text: str) -> int:
    """Count by the punctuation outside strings, so that too many are refused before they exist."""
    bare, strings = _STRING.subn("0", text, MAX_OBJECTS + 1)
    containers = bare.count("[") + bare.count("{")
    if strings + containers <= MAX_OBJECTS:
        values = 1 + bare.count(",") + bare.count(":") + containers - len(_EMPTY.findall(bare))
        if values <= MAX_VALUES:
            return values
    raise TooLargeError(
        f"The JSON has over {MAX_VALUES:,} values, or over {MAX_OBJECTS:,} that are "
        "strings, keys, arrays or objects. Split the request."
    )


def base64_bytes(text: str) -> bytes:
    """Data URLs and the line breaks of the `base64` command are accepted."""
    return base64.b64decode("".join(_DATA_URL.sub("", text, 1).split()), validate=True)
