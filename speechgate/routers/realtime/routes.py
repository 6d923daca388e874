"""Carries a Realtime session over a WebSocket, after checking its origin, API key and model."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status

from speechgate.core import errors
from speechgate.core.conversation.conversation import OPERATION
from speechgate.core.requests.record import Record, acting_as
from speechgate.core.requests.tracking import log_fault
from speechgate.routers.http.dependencies import AdmissionDep, GatewayDep
from speechgate.routers.http.errors import error_response
from speechgate.routers.realtime.client_secrets import authenticate
from speechgate.routers.realtime.config import Config
from speechgate.routers.realtime.session import Session

router = APIRouter()

_KEY_PROTOCOL = "openai-insecure-api-key."


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket, gateway: GatewayDep, admission: AdmissionDep) -> None:
    query, offered = socket.query_params, socket.scope["subprotocols"]
    try:
        with admission.refusals(record := Record(OPERATION)):
            _check_origin(socket)
            record.key, carried = authenticate(admission.keys, _authorization(socket))
            admission.health.require_ready()
            with acting_as(record.key):
                config = await Config.from_url(gateway, query.get("model"), query.get("intent"))
                if carried:  # a client secret's settings win over the URL's
                    config = replace(config, chosen_type=None).updated(carried)
                session = Session(gateway, admission)
                await session.configure(config, "session.created")
                with admission.connection(record.key) as connection:
                    await socket.accept("realtime" if "realtime" in offered else None)
                    await _serve(session, socket, connection)
    except errors.GatewayError as error:
        if "websocket.http.response" in (socket.scope.get("extensions") or {}):
            await socket.send_denial_response(error_response(error, ""))
        else:
            await socket.close(status.WS_1008_POLICY_VIOLATION)


async def _serve(session: Session, socket: WebSocket, connection: Record) -> None:
    code, reason = status.WS_1012_SERVICE_RESTART, ""
    try:
        await session.run(connection, partial(_receive, socket), partial(_send, socket))
    except ConnectionAbortedError:
        return
    except (errors.UnauthorizedError, errors.StalledError) as error:
        code, reason = status.WS_1008_POLICY_VIOLATION, str(error)
    except Exception as error:
        log_fault(session.id, error)
        code = status.WS_1011_INTERNAL_ERROR
    # The client may already have disconnected.
    with suppress(WebSocketDisconnect, TimeoutError, RuntimeError):
        await asyncio.wait_for(socket.close(code, reason), 1)


async def _receive(socket: WebSocket) -> bytes:
    """The next frame. A binary one that is not JSON, such as bare audio, comes out empty."""
    if (message := await socket.receive())["type"] == "websocket.disconnect":
        raise ConnectionAbortedError
    if data := message.pop("bytes", None):
        return bytes(data) if data.lstrip().startswith(b'{"') else b""
    return str(message.pop("text", None) or "").encode()


async def _send(socket: WebSocket, event: str) -> None:
    try:
        await socket.send_text(event)
    except (WebSocketDisconnect, RuntimeError):
        raise ConnectionAbortedError from None


def _authorization(socket: WebSocket) -> str:
    """Return the credentials. Browsers cannot set WebSocket headers, so they use a subprotocol."""
    offered = socket.scope["subprotocols"]
    keys = (unquote(each.removeprefix(_KEY_PROTOCOL)) for each in offered if _KEY_PROTOCOL in each)
    return socket.headers.get("authorization") or f"Bearer {next(keys, '')}"


def _check_origin(socket: WebSocket) -> None:
    """Refuse pages from other origins, because browsers do not apply CORS to WebSockets."""
    origin, allowed = socket.headers.get("origin", "").lower(), socket.app.state.origins
    same_origin = origin.partition("://")[2] == socket.headers.get("host", "").lower()
    if origin and not same_origin and origin not in allowed and "*" not in allowed:
        raise errors.ForbiddenError(
            f"Pages from {errors.quoted(origin)} may not connect. Add that to cors_origins."
        )
