"""Transcribes on a speechgate server."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import BinaryIO

import httpx
from httpx_sse import EventSource

from speechgate.app.bench.load import base_url
from speechgate.app.config.settings import Settings
from speechgate.app.transcribe.outputs import Event
from speechgate.core.errors import GatewayError, StartupError

log = logging.getLogger(__name__)

_TIMEOUT = httpx.Timeout(300, connect=10)
"""The server sends a keep-alive every 10 s, so this does not limit a transcription's length."""
_RETRY_SECONDS = 600
"""How long a file is offered to a server that is full or still loading."""
_RETRY_PAUSE = 2


class Remote:
    jobs = 8

    def __init__(self, url: str, settings: Settings, fields: dict[str, str]) -> None:
        keys = settings.all_keys()
        self._fields, self._has_waited = fields, False
        self._http = httpx.AsyncClient(
            base_url=base_url(url),
            headers={"authorization": f"Bearer {keys[0]}"} if keys else {},
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )

    async def events(self, file: BinaryIO) -> AsyncGenerator[Event]:
        try:
            async with aclosing(await self._post(file)) as reply:
                async for message in EventSource(reply).aiter_sse():
                    if message.data not in ("", "[DONE]"):
                        if error := (event := message.json()).get("error"):
                            raise GatewayError(error["message"], param=error.get("param"))
                        yield event
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.UnsupportedProtocol) as error:
            server = self._http.base_url.netloc.decode()
            raise StartupError(f"The server at {server} cannot be reached: {error}") from None
        except httpx.HTTPError as error:
            raise GatewayError(f"The server's reply broke off. {error}") from None

    async def _post(self, file: BinaryIO) -> httpx.Response:
        """Upload the file until the server takes it, and return the reply with its body unread."""
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            # The file's own name is not sent, because it may not be valid Unicode.
            request = self._http.build_request(
                "POST", "audio/transcriptions", data=self._fields, files={"file": ("audio", file)}
            )
            try:
                reply = await self._http.send(request, stream=True)
            except (httpx.ReadError, httpx.WriteError):
                # A server that refuses an upload's size hangs up, and its 413 may then be lost.
                raise GatewayError(
                    "The server closed the connection. The file may be over its max_upload_bytes."
                ) from None
            if reply.is_success:
                return reply
            await reply.aread()
            error = _error_of(reply)
            if reply.status_code not in (429, 503) or time.monotonic() > deadline:
                raise error
            if not self._has_waited:
                self._has_waited = True
                log.info("Waiting for the server: %s", error)
            await asyncio.sleep(_RETRY_PAUSE)


def _error_of(reply: httpx.Response) -> Exception:
    """A StartupError if the server would refuse every file in the same way."""
    try:
        error = reply.json()["error"]
        message, param = error["message"], error.get("param")
    except (ValueError, KeyError, TypeError):
        message, param = f"The server answered {reply.status_code} {reply.reason_phrase}.", None
    if reply.status_code == 401:
        return StartupError("The server needs a valid key. Give --api-key or SPEECHGATE_API_KEY.")
    if reply.is_redirect or reply.status_code in (403, 404, 405):
        return StartupError(message)
    return GatewayError(message, param=param)
