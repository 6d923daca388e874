"""Tells the client of a conversation's items and responses."""

import base64
from typing import Any

from speechgate.core.conversation.items import FunctionCall, FunctionOutput, Item, Message
from speechgate.core.conversation.response import Response
from speechgate.core.requests.record import new_id
from speechgate.routers.http.errors import error_detail
from speechgate.routers.realtime.outbox import Outbox

_STATUS_AND_REASON = {
    None: ("in_progress", None),
    "completed": ("completed", None),
    "cut_short": ("incomplete", "max_output_tokens"),
    "interrupted": ("cancelled", "turn_detected"),
    "cancelled": ("cancelled", "client_cancelled"),
    "failed": ("failed", None),
}


class ServerEvents:
    """A conversation's `Observer`."""

    def __init__(self, outbox: Outbox) -> None:
        self._send, self._outbox, self._conversation_id = outbox.send, outbox, new_id("conv")

    async def flush(self) -> None:
        await self._outbox.flush()

    def item_added(self, item: Item, previous_id: str | None) -> None:
        for stage in ("added", "done"):
            self._send_item(stage, item, previous_id)

    def item_deleted(self, item: Item) -> None:
        self._send("conversation.item.deleted", item_id=item.id)

    def response_started(self, response: Response) -> None:
        self._send("response.created", response=self._response(response))

    def output_started(self, response: Response, item: Item) -> None:
        self._send_output("added", response, item)
        if isinstance(item, Message):
            self._send("response.content_part.added", **_part_of(response), part=_part(item))

    def text(self, response: Response, delta: str) -> None:
        kind = "output_audio_transcript" if response.options.audio else "output_text"
        self._send(f"response.{kind}.delta", **_part_of(response), delta=delta)

    def audio(self, response: Response, delta: bytes) -> None:
        encoded = base64.b64encode(delta).decode()
        self._send("response.output_audio.delta", **_part_of(response), delta=encoded)

    def output_done(self, response: Response, item: Item) -> None:
        if isinstance(item, FunctionCall):
            call = _place(response, item) | {"item_id": item.id, "call_id": item.call_id}
            prefix = "response.function_call_arguments"
            self._send(f"{prefix}.delta", **call, delta=item.text)
            self._send(f"{prefix}.done", **call, name=item.name, arguments=item.text)
        elif isinstance(item, Message):
            part = _part_of(response)
            if item.spoken:
                self._send("response.output_audio.done", **part)
                self._send("response.output_audio_transcript.done", **part, transcript=item.said)
            else:
                self._send("response.output_text.done", **part, text=item.text)
            self._send("response.content_part.done", **part, part=_part(item))
        self._send_output("done", response, item)

    def response_done(self, response: Response) -> None:
        self._send("response.done", response=self._response(response))

    def _send_item(self, stage: str, item: Item, previous_id: str | None) -> None:
        self._send(f"conversation.item.{stage}", item=describe(item), previous_item_id=previous_id)

    def _send_output(self, stage: str, response: Response, item: Item) -> None:
        self._send(f"response.output_item.{stage}", **_place(response, item), item=describe(item))
        if item in response.history.items:
            self._send_item(stage, item, response.history.id_before(item))

    def _response(self, response: Response) -> dict[str, Any]:
        options = response.options
        status, reason = _STATUS_AND_REASON[response.outcome]
        error = response.error and error_detail(response.error)
        details = {"type": status, "reason": reason, "error": error} if reason or error else None
        return {
            "id": response.record.id,
            "object": "realtime.response",
            "status": status,
            "status_details": details,
            "output": [describe(item) for item in response.output],
            "conversation_id": self._conversation_id if options.in_conversation else None,
            "output_modalities": ["audio" if options.audio else "text"],
            "max_output_tokens": options.chat_fields.get("max_tokens", "inf"),
            "metadata": options.metadata,
            "usage": _usage(response) if response.outcome else None,
        }


def describe(item: Item) -> dict[str, Any]:
    common = {"id": item.id, "object": "realtime.item", "status": item.status}
    started = item.status != "in_progress"
    match item:
        case FunctionCall():
            call = {"call_id": item.call_id, "name": item.name}
            return common | call | {"type": "function_call", "arguments": item.text * started}
        case FunctionOutput():
            output = {"call_id": item.call_id, "output": item.text}
            return common | output | {"type": "function_call_output"}
    assert isinstance(item, Message)
    part, side = _part(item), "output" if item.role == "assistant" else "input"
    content = [part | {"type": f"{side}_{part['type']}"}] if started or item.text else []
    return common | {"type": "message", "role": item.role, "content": content}


def _part(message: Message) -> dict[str, Any]:
    if message.spoken:
        return {"type": "audio", "transcript": None if message.pending else message.said}
    return {"type": "text", "text": message.text}


def _place(response: Response, item: Item) -> dict[str, Any]:
    return {"response_id": response.record.id, "output_index": response.output.index(item)}


def _part_of(response: Response) -> dict[str, Any]:
    """The fields that locate the one content part of the response's message."""
    assert response.message
    return _place(response, response.message) | {"item_id": response.message.id, "content_index": 0}


def _usage(response: Response) -> dict[str, Any]:
    read, written = response.tokens
    return {
        "input_tokens": read,
        "output_tokens": written,
        "total_tokens": read + written,
        "input_token_details": {"text_tokens": read, "audio_tokens": 0, "cached_tokens": 0},
        "output_token_details": {"text_tokens": written, "audio_tokens": 0},
    }
