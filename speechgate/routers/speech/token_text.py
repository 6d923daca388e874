"""Speech tokens that are written as text. Workers import this, so it imports no framework."""

import re
from collections.abc import Iterable
from itertools import islice

from speechgate.core.errors import InvalidRequestError, TooLargeError, quoted
from speechgate.routers.http.json_text import MAX_VALUES

_TOKEN = re.compile(r"<\|audio_([0-9]{1,9})\|>")
_SEPARATORS = re.compile(r"<\|(begin|end)_of_audio\|>|[\s\ufeff]+")
_NUMBER = re.compile(r"(-?[0-9]{1,9})(?![0-9-])")
_NUMBER_LIST = re.compile(r"[\s\ufeff\[\],0-9-]*")
_PUNCTUATION = re.compile(r"[\s\ufeff\[\],]+")


def write_tokens(ids: Iterable[int]) -> str:
    return "".join(f"<|audio_{id}|>" for id in ids)


def read_tokens(text: str) -> list[int]:
    """The ids in text such as <|audio_12|>, or in a list of numbers as a form's field holds it."""
    is_list = _NUMBER_LIST.fullmatch(text)
    token, separators = (_NUMBER, _PUNCTUATION) if is_list else (_TOKEN, _SEPARATORS)
    ids = [int(found[1]) for found in islice(token.finditer(text), MAX_VALUES + 1)]
    if len(ids) > MAX_VALUES:
        raise TooLargeError(f"There are over {MAX_VALUES:,} tokens. Send fewer.", param="tokens")
    if rest := separators.sub("", token.sub("", text)):
        raise InvalidRequestError(
            f"'tokens' has {quoted(rest)} among its <|audio_N|> tokens or numbers.", param="tokens"
        )
    return ids
