"""Accepts a Realtime WebSocket, after checking its origin, API key and model."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, WebSocket

from speechgate.core.errors import ForbiddenError, GatewayError, quoted
from speechgate.core.requests.record import Record, acting_as
from speechgate.routers.http.dependencies import (
    AdmissionDep,
    GatewayDep,
    HealthDep,
    KeysDep,
    from_app,
)
from speechgate.routers.http.errors import error_response
from speechgate.routers.realtime.client_secrets import authenticate
from speechgate.routers.realtime.config import OPERATION, Config
from speechgate.routers.realtime.session import CLOSE_POLICY, Session

router = APIRouter()

_KEY_PROTOCOL = "openai-insecure-api-key."


@router.websocket("/v1/realtime")
async def realtime(
    socket: WebSocket,
    gateway: GatewayDep,
    admission: AdmissionDep,
    health: HealthDep,
    keys: KeysDep,
    origins: Annotated[list[str], from_app("origins")],
) -> None:
    query, authorization = socket.query_params, _authorization(socket)
    try:
        with admission.refusals(record := Record(OPERATION)), ExitStack() as stack:
            _check_origin(socket, origins)
            record.key, carried = authenticate(keys, authorization)
            stack.enter_context(acting_as(record.key))
            health.require_ready()
            config = await Config.from_url(gateway, query.get("model"), query.get("intent"))
            if carried:  # a client secret's settings win over the URL's
                config = replace(config, settled=False).updated(carried)
            session = Session(socket, gateway, admission, health)
            await session.configure(config, "session.created")
            with admission.connection(record.key):
                await socket.accept(
                    "realtime" if "realtime" in socket.scope["subprotocols"] else None
                )
                await session.run()
    except GatewayError as error:
        if "websocket.http.response" in (socket.scope.get("extensions") or {}):
            await socket.send_denial_response(error_response(error, ""))
        else:
            await socket.close(CLOSE_POLICY)


def _authorization(socket: WebSocket) -> str:
    """Return the credentials. Browsers cannot set WebSocket headers, so they use a subprotocol."""
    offered = socket.scope["subprotocols"]
    keys = (unquote(each.removeprefix(_KEY_PROTOCOL)) for each in offered if _KEY_PROTOCOL in each)
    return socket.headers.get("authorization") or f"Bearer {next(keys, '')}"


def _check_origin(socket: WebSocket, allowed: list[str]) -> None:
    """Refuse pages from other origins, because browsers do not apply CORS to WebSockets."""
    origin = socket.headers.get("origin", "").lower()
    same_origin = origin.partition("://")[2] == socket.headers.get("host", "").lower()
    if origin and not same_origin and origin not in allowed and "*" not in allowed:
        raise ForbiddenError(
            f"Pages from {quoted(origin)} may not connect. Add that to cors_origins."
        )
