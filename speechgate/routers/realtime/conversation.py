"""Carries out the client's `conversation.item` and `response` events."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from speechgate.core.conversation.conversation import Conversation
from speechgate.core.conversation.items import FunctionCall, FunctionOutput, Item, Message
from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.requests.record import new_id
from speechgate.routers.http.fields import decode_base64
from speechgate.routers.realtime.client_events import (
    CallItem,
    ClientEvent,
    NewItem,
    OutputItem,
    Part,
    Reference,
    ResponseRequest,
)
from speechgate.routers.realtime.outbox import Outbox
from speechgate.routers.realtime.response_config import ResponseConfig
from speechgate.routers.realtime.server_events import ServerEvents, describe

T = TypeVar("T")


class ConversationHandler:
    def __init__(
        self,
        conversation: Conversation,
        outbox: Outbox,
        events: ServerEvents,
        transcribe: Callable[[bytes], Awaitable[str]],
    ) -> None:
        """`transcribe` takes audio in the session's input format."""
        self._conversation, self._history = conversation, conversation.history
        self._send, self._events, self._transcribe = outbox.send, events, transcribe

    async def handle(self, event: ClientEvent, config: ResponseConfig) -> None:
        history = self._history
        match event.type:
            case "conversation.item.create":
                self._insert(await self._item(_required(event.item, "item")), event)
            case "conversation.item.retrieve":
                id = _required(event.item_id, "item_id")
                item = history.find(id, code="item_retrieve_invalid_item_id")
                self._send("conversation.item.retrieved", item=describe(item))
            case "conversation.item.truncate":
                id, end = _required(event.item_id, "item_id"), event.audio_end_ms
                history.truncate(id, _required(end, "audio_end_ms") / 1000)
                self._send(
                    "conversation.item.truncated", item_id=id, content_index=0, audio_end_ms=end
                )
            case "conversation.item.delete":
                history.delete(history.find(_required(event.item_id, "item_id")))
            case "response.create":
                await self._respond(event.response, config)
            case "response.cancel":
                self._conversation.cancel(event.response_id)
            case _:
                raise InvalidRequestError(
                    f"A session has no event {quoted(event.type)}. Use session.update, or an event "
                    "of input_audio_buffer, conversation.item or response.",
                    param="type",
                )

    def _insert(self, item: Item, event: ClientEvent) -> None:
        history, index = self._history, len(self._history.items)
        if event.previous_item_id == "root":
            index = 0
        elif event.previous_item_id:
            index = (
                history.items.index(history.find(event.previous_item_id, "previous_item_id")) + 1
            )
        history.insert(item, index)
        self._events.item_added(item, history.id_before(item))
        history.trim()

    async def _respond(self, request: ResponseRequest, config: ResponseConfig) -> None:
        options = replace(
            config.updated(request).options(),
            in_conversation=request.conversation == "auto",
            metadata=request.metadata,
        )
        items = None if request.input is None else [await self._item(i) for i in request.input]
        self._conversation.respond(options, items)

    async def _item(self, given: NewItem | Reference) -> Item:
        id = given.id or new_id("item")
        match given:
            case Reference():
                return self._history.find(id, "input")
            case CallItem():
                call_id = given.call_id or new_id("call")
                return FunctionCall(given.arguments, id, call_id=call_id, name=given.name)
            case OutputItem():
                return FunctionOutput(given.output, id, call_id=given.call_id)
        text = "\n".join([await self._text(part) for part in given.content])
        spoken = given.role != "system" and any("audio" in part.type for part in given.content)
        return Message(text, id, role=given.role, spoken=spoken)

    async def _text(self, part: Part) -> str:
        if part.audio and not part.transcript:
            return await self._transcribe(await decode_base64(part.audio, "audio"))
        return part.text or part.transcript or ""


def _required(value: T | None, name: str) -> T:
    if value is None:
        raise InvalidRequestError(f"'{name}' is required.", param=name)
    return value
