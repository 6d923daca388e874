"""What happens around every HTTP request: its id, key, admission, limits, and cancellation.

This is ASGI middleware because FastAPI reads a whole body before any handler or dependency runs,
and because Starlette lets a handler run on after its client has gone.
"""

import asyncio
import hmac
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from speechgate.core.errors import (
    DeadlineError,
    InvalidRequestError,
    RefusedError,
    TooLargeError,
    UnauthorizedError,
)
from speechgate.core.gateway import Gateway
from speechgate.core.registry import Record, new_request_id
from speechgate.routers.errors import error_response
from speechgate.routers.streams import EVENT_STREAM

log = logging.getLogger(__name__)

_OPEN_PATHS = {"/health", "/ready", "/docs", "/openapi.json"}
_SAFE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


@dataclass(frozen=True)
class Work:
    """A route that runs a model."""

    operation: str
    max_bytes: int
    setting: str

    def check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise TooLargeError(
                f"The request body is over the limit of {self.max_bytes:,} bytes. "
                f"Send less, or raise {self.setting}."
            )


class RequestMiddleware:
    def __init__(
        self, app: ASGIApp, gateway: Gateway, work: Mapping[str, Work], api_key: str | None
    ) -> None:
        self._app, self._gateway, self._work, self._api_key = app, gateway, work, api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        given_id = headers.get("x-request-id", "")
        request_id = given_id if _SAFE_ID.fullmatch(given_id) else new_request_id()
        exchange = _Exchange(receive, send, request_id)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            if scope["method"] == "POST" and (work := self._work.get(path)):
                record = scope["record"] = Record(work.operation, request_id)
                with self._gateway.registry.track(record):
                    self._authenticate(headers)
                    self._gateway.require_ready()
                    work.check_size(int(headers.get("content-length", 0)))
                    await exchange.run(self._app, scope, work, _deadline(headers))
            else:
                if path not in _OPEN_PATHS:
                    self._authenticate(headers)
                await self._app(scope, receive, exchange.send)
        except ConnectionAbortedError:
            pass
        except Exception as error:
            if not isinstance(error, RefusedError | DeadlineError):
                log.exception("%s failed", request_id)
            await exchange.fail(error_response(error, request_id), scope)

    def _authenticate(self, headers: Headers) -> None:
        if self._api_key is None:
            return
        scheme, _, key = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(key.strip().encode(), self._api_key.encode())
        if scheme.lower() != "bearer" or not matches:
            raise UnauthorizedError(
                "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
            )


class _Exchange:
    """One request's two channels, watched for a reason to stop its handler."""

    def __init__(self, receive: Receive, send: Send, request_id: str) -> None:
        self._receive, self._send, self._request_id = receive, send, request_id
        self._started = self._finished = self._events = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._started = True
            media_type = Headers(raw=message["headers"]).get("content-type", "")
            self._events = media_type.startswith(EVENT_STREAM)
            message["headers"] = [*message["headers"], (b"x-request-id", self._request_id.encode())]
        elif not message.get("more_body"):
            self._finished = True
        await self._send(message)

    async def fail(self, reply: Response, scope: Scope) -> None:
        """A reply that has begun ends in an error event or a dropped connection, never cleanly."""
        if not self._started:
            await reply(scope, self._receive, self.send)
        elif self._events and not self._finished:
            event = b"data: %b\n\n" % bytes(reply.body)
            await self.send({"type": "http.response.body", "body": event})

    async def run(self, app: ASGIApp, scope: Scope, work: Work, deadline: float | None) -> None:
        """Run the handler until it ends, the client leaves, or a limit is passed."""
        body: asyncio.Queue[Message] = asyncio.Queue(1)
        handler = asyncio.ensure_future(app(scope, body.get, self.send))
        listener = asyncio.create_task(self._listen(body, work))
        tasks = (handler, listener)
        try:
            await asyncio.wait(tasks, timeout=deadline, return_when=asyncio.FIRST_COMPLETED)
            if handler.done() or self._finished:
                await handler
            elif listener.done():
                await listener
            else:
                raise DeadlineError(f"The request passed its x-request-timeout of {deadline:g} s.")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self, body: asyncio.Queue[Message], work: Work) -> None:
        size = 0
        while (message := await self._receive())["type"] == "http.request":
            size += len(message.get("body", b""))
            work.check_size(size)
            await body.put(message)
        raise ConnectionAbortedError


def _deadline(headers: Headers) -> float | None:
    if "x-request-timeout" not in headers:
        return None
    try:
        seconds = float(headers["x-request-timeout"])
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InvalidRequestError(
            "The x-request-timeout header must be a positive number of seconds."
        )
    return seconds
