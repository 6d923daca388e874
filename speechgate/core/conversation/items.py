"""The items of a conversation, and the chat messages that stand for them."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from speechgate.core.chat.server import Json
from speechgate.core.conversation.playback import Playback
from speechgate.core.requests.record import new_id

Role = Literal["system", "user", "assistant"]

_ITEM_CHARACTERS = 50
"""What an item counts for beside its text, so that empty items cannot pile up."""
_NO_OUTPUT = "The function has not returned yet."


@dataclass(eq=False)
class Item:
    text: str = ""
    id: str = field(default_factory=lambda: new_id("item"))
    status: Literal["in_progress", "completed", "incomplete"] = "completed"

    @property
    def size(self) -> int:
        return len(self.text) + _ITEM_CHARACTERS


@dataclass(eq=False, kw_only=True)
class Message(Item):
    role: Role
    spoken: bool = False
    """`text` is the transcript of audio. The audio itself is not kept."""
    transcribed: asyncio.Event | None = None
    """For a turn: set once `text` is known."""
    playback: Playback | None = None

    @property
    def said(self) -> str:
        """The text, less any of it that was cut off before it was played."""
        return self.playback.heard(self.text) if self.playback else self.text

    @property
    def pending(self) -> bool:
        return bool(self.transcribed and not self.transcribed.is_set())


@dataclass(eq=False, kw_only=True)
class FunctionCall(Item):
    """`text` is the arguments, as JSON."""

    call_id: str
    name: str


@dataclass(eq=False, kw_only=True)
class FunctionOutput(Item):
    call_id: str


def chat_messages(instructions: str, items: Sequence[Item]) -> list[Json]:
    """The items in the form that strict chat templates demand.

    Neighbours of one role are joined, and each function call is directly followed by its output.
    """
    outputs = {each.call_id: each.text for each in items if isinstance(each, FunctionOutput)}
    messages: list[Json] = []
    for role, run in _runs([Message(instructions, role="system"), *items]):
        text = "\n".join(each.said.strip() for each in run if isinstance(each, Message))
        messages.append({"role": role, "content": text})
        if calls := [each for each in run if isinstance(each, FunctionCall)]:
            messages[-1]["tool_calls"] = [_tool_call(each) for each in calls]
            messages += [
                {"role": "tool", "tool_call_id": id, "content": outputs.get(id, _NO_OUTPUT)}
                for id in (each.call_id for each in calls)
            ]
    return messages


def _runs(items: Sequence[Item]) -> Iterator[tuple[Role, list[Item]]]:
    """Group the items that make one chat message. An output ends the group of its call."""
    role: Role = "system"
    run: list[Item] = []
    for item in items:
        if isinstance(item, Message) and not item.said.strip():
            continue
        own = item.role if isinstance(item, Message) else "assistant"
        follows_call = run and isinstance(run[-1], FunctionCall)
        if run and (own != role or (follows_call and not isinstance(item, FunctionCall))):
            yield role, run
            run = []
        if not isinstance(item, FunctionOutput):
            role, run = own, [*run, item]
    if run:
        yield role, run


def _tool_call(call: FunctionCall) -> Json:
    function = {"name": call.name, "arguments": call.text}
    return {"id": call.call_id, "type": "function", "function": function}
