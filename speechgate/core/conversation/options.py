"""What a response is asked to be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from speechgate.core.chat.server import Json
from speechgate.core.conversation.items import Item, chat_messages
from speechgate.core.tts.audio_stream import OutputFormat

_OPENING = [{"role": "user", "content": "Hello."}]
"""The prompt for a response with no instructions and no items, as an LLM needs some message."""


@dataclass(frozen=True)
class ResponseOptions:
    model: str | None = None
    instructions: str = ""
    chat_fields: Json = field(default_factory=dict)
    """More fields for the LLM's request, such as its tools."""
    voice: str = ""
    audio: OutputFormat | None = None
    """None for a reply in text only."""
    read_aloud: bool = False
    """Say what the user has written since the last answer, as it is and with no LLM."""
    in_conversation: bool = True
    """Add the output to the history. Only one such response runs at a time."""
    metadata: Mapping[str, str] | None = None
    """The caller's own labels for the response."""

    def chat_body(self, items: Sequence[Item]) -> Json:
        return {"messages": chat_messages(self.instructions, items) or _OPENING} | self.chat_fields
