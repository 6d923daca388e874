"""Turns OpenAI's token ids, which LangChain sends in place of text, back into text."""

import base64
import functools
import hashlib
import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx
from huggingface_hub import constants

from speechgate.core.errors import InvalidRequestError
from speechgate.engines.weights import cache

log = logging.getLogger(__name__)

URL = "https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
_TABLE, _TRIED = "cl100k_base.tiktoken", "cl100k_base.tried"
_SHA256 = "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"
_TIKTOKEN_CACHE_NAME = "9b5ad71b2ce5302211f9c61530b329a4922fc6a4"
"""The name that tiktoken gives the table in its cache."""
_SPECIAL = {
    100257: b"<|endoftext|>",
    100258: b"<|fim_prefix|>",
    100259: b"<|fim_middle|>",
    100260: b"<|fim_suffix|>",
    100276: b"<|endofprompt|>",
}


def _read_table() -> bytes | None:
    tiktoken_cache = os.environ.get("TIKTOKEN_CACHE_DIR") or Path(
        tempfile.gettempdir(), "data-gym-cache"
    )
    for file in (cache.path(_TABLE), Path(tiktoken_cache, _TIKTOKEN_CACHE_NAME)):
        with suppress(OSError):
            if hashlib.sha256(table := file.read_bytes()).hexdigest() == _SHA256:
                return table
    return None


def fetch_table(again: bool) -> None:
    """Download the table into the cache. A failed download is retried only if `again` is set."""
    file = cache.path(_TABLE)
    if file.is_file() and _read_table():
        return
    try:
        if not (table := _read_table()):
            if constants.HF_HUB_OFFLINE or (cache.path(_TRIED).exists() and not again):
                return
            cache.mark(_TRIED)
            table = httpx.get(URL, timeout=5, follow_redirects=True).raise_for_status().content
        if hashlib.sha256(table).hexdigest() != _SHA256:
            raise ValueError("the download is damaged")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(table)  # a partial write fails the hash check and is redone
    except (httpx.HTTPError, OSError, ValueError) as error:
        log.warning(
            "Cannot fetch tiktoken's cl100k_base table (%s). Only embedding requests that send "
            "token ids need it; see docs/retrieval.md.",
            str(error).partition("\n")[0] or type(error).__name__,
        )


@functools.cache
def _tokens() -> dict[int, bytes]:
    if not (table := _read_table()):
        raise InvalidRequestError(
            "'input' is token ids, and this server lacks the cl100k_base table to read them. Send "
            "text (in LangChain, set check_embedding_ctx_length=False), or on the server run "
            "`speechgate pull` while online.",
            param="input",
        )
    rows = map(bytes.split, table.splitlines())
    return {int(id): base64.b64decode(token) for token, id in rows} | _SPECIAL


def decode(ids: Sequence[int]) -> str:
    try:
        return b"".join(map(_tokens().__getitem__, ids)).decode(errors="replace")
    except KeyError:
        raise InvalidRequestError(
            "'input' has a token id that cl100k_base does not; send text instead.", param="input"
        ) from None
