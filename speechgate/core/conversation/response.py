"""A response: what it is asked to be, and how far it has come."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from speechgate.core.chat.server import Json
from speechgate.core.conversation.completion import Completion
from speechgate.core.conversation.history import History
from speechgate.core.conversation.items import Item, Message, chat_messages
from speechgate.core.errors import GatewayError
from speechgate.core.requests.record import Record, new_id
from speechgate.core.tts.audio_stream import OutputFormat

OPERATION = "realtime_response"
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


class ResponseState(Enum):
    PREPARING = auto()  # the work has begun, and the caller has not been told
    IN_PROGRESS = auto()
    # A response ends in one of these.
    COMPLETED = auto()
    CUT_SHORT = auto()  # by a limit on its length
    INTERRUPTED = auto()  # by the person's speech
    CANCELLED = auto()
    FAILED = auto()


class Response:
    def __init__(self, options: ResponseOptions, history: History) -> None:
        self.options, self.history, self.state = options, history, ResponseState.PREPARING
        self.record = Record(OPERATION, new_id("resp"), speculative=True)
        self.wanted = asyncio.Event()
        """Until this is set, the response waits at its first audio, and can be dropped unheard."""
        self.completion = Completion()
        self.message = Message(role="assistant", spoken=bool(options.audio))
        self.output: list[Item] = []
        """The items that the caller has been told of: the message, and then any function calls."""
        self.error: GatewayError | None = None
        self.turn_ended: float | None = None
        """The end of the turn that this answers, by `time.monotonic`."""

    @property
    def has_begun(self) -> bool:
        """Whether the person has had anything to hear, or of a reply in text, to read."""
        return bool(self.message.playback.sent if self.message.playback else self.output)
