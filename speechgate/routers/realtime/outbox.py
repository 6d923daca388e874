"""Sends a session's events in the order that they happened."""

import asyncio
from typing import Any

import orjson
from fastapi import WebSocket, WebSocketDisconnect

from speechgate.core.requests.admission import Admission
from speechgate.core.requests.record import new_id


class Outbox:
    """`send` never waits. Whatever sends without end calls `flush`, which keeps the queue short."""

    def __init__(self, socket: WebSocket, admission: Admission) -> None:
        self._socket, self._admission = socket, admission
        self._events: asyncio.Queue[bytes] = asyncio.Queue()

    def send(self, type: str, **fields: Any) -> None:
        self._events.put_nowait(orjson.dumps({"event_id": new_id("event"), "type": type, **fields}))

    async def flush(self, above: int = 0) -> None:
        """Wait until every event has been sent. With `above`, only if more than that are queued."""
        if not above or self._events.qsize() > above:
            await self._events.join()

    async def run(self) -> None:
        while True:
            event = await self._events.get()
            async with self._admission.limits.stall_timeout("The events were not read"):
                try:
                    await self._socket.send_text(event.decode())
                except (WebSocketDisconnect, RuntimeError):
                    raise ConnectionAbortedError from None
            self._events.task_done()
