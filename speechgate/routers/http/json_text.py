"""Turns JSON text into values, within limits. Workers import this, so it imports no framework."""

import json
import re
from typing import Any

from speechgate.core.errors import InvalidRequestError, TooLargeError

MAX_VALUES = 2_000_000
MAX_OBJECTS = 250_000
"""For strings, keys, arrays and objects, which take many times their written size in memory."""
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_EMPTY = re.compile(r"[\[{]\s*+[\]}]")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_CHECKED_AT_ONCE = 2**18
"""A long text is checked in parts, so that other threads can take the GIL."""


def parse(data: bytes, subject: str, counted: bool) -> tuple[dict[str, Any], int]:
    """The object, and if it is `counted`, the number of its values."""
    try:
        text = data.decode(json.detect_encoding(data)) or "null"
        count = _count_values(text) if counted else 0
        value = json.loads(text)
    except json.JSONDecodeError as error:
        reason = f"is not valid JSON: {error.msg.removesuffix(' at')} at position {error.pos}"
    except UnicodeDecodeError:
        reason = "cannot be read: it is not UTF-8"
    except ValueError:
        reason = "cannot be read: it has a number of thousands of digits"
    else:
        if isinstance(value, dict):
            return _without_surrogates(value) if _SURROGATE.search(text) else value, count
        reason = "must be a JSON object"
    raise InvalidRequestError(f"The {subject} {reason}.")


def replace_surrogates(text: str) -> str:
    """Turn each lone surrogate into U+FFFD. JSON can express one, but UTF-8 cannot.

    JavaScript leaves them wherever it cuts a string in the middle of an emoji.
    """
    try:
        for start in range(0, 0 if text.isascii() else len(text), _CHECKED_AT_ONCE):
            text[start : start + _CHECKED_AT_ONCE].encode()
    except UnicodeEncodeError:
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text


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


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {replace_surrogates(key): _without_surrogates(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_without_surrogates, value)]
    return replace_surrogates(value) if isinstance(value, str) else value
