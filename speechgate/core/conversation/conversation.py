"""Takes turns in one conversation: decides when a response starts, and when it stops."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from speechgate.core.chat.server import Json
from speechgate.core.conversation.history import History
from speechgate.core.conversation.items import Item, Message
from speechgate.core.conversation.observer import Observer
from speechgate.core.conversation.options import ResponseOptions
from speechgate.core.conversation.response import Context, Response
from speechgate.core.errors import InvalidRequestError, OverloadedError
from speechgate.core.gateway import Gateway
from speechgate.core.requests.admission import Admission
from speechgate.core.stt.turns import Turn

_MAX_RESPONSES = 8


class _Speculation(NamedTuple):
    """A response that began on a draft transcript, and the request that it made of the LLM."""

    response: Response
    body: Json


class Conversation:
    def __init__(self, gateway: Gateway, admission: Admission, observer: Observer) -> None:
        self.history = History(admission.limits.max_conversation_characters, observer.item_deleted)
        self.auto_response: ResponseOptions | None = None
        """How to answer each detected turn. With None, only `respond` starts a response."""
        self._context = Context(gateway, admission, self.history, observer, self._on_done)
        self._responses: list[Response] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._speculation: _Speculation | None = None
        self._speaking = False
        self._last_turn: Turn | None = None
        self._turn_ended: float | None = None
        """When the last turn ended, until a response takes it up."""
        self._untranscribed: dict[Turn, Message] = {}
        self._unanswered: list[Message] = []
        self._answering: list[Message] = []
        """The turns that the current response answers."""

    def speech_started(self, interrupts: bool) -> None:
        self._speaking = True
        self.drop_speculation()
        if not interrupts:
            return
        if response := self._current:
            if not response.has_begun:
                # The sound may turn out to hold no words, and then the answer is still owed.
                self._unanswered = self._answering + self._unanswered
            response.stop("interrupted")
        if self._last_turn and self._last_turn.live:
            # Audio is sent ahead of playback, so a finished response may still be playing. That
            # can be told by the clock only if the caller keeps to real time.
            for item in self.history.items:
                if isinstance(item, Message) and item.playback and item.playback.remaining:
                    item.playback.interrupt()

    def speech_paused(self, turn: Turn, draft: str) -> None:
        """Start on the answer while the silence that would end the turn is still being counted."""
        self.drop_speculation()
        options = self.auto_response
        if options and draft and turn.end is None and not self._current:
            items = [*self.history.items, Message(draft, role="user")]
            self._speculation = _Speculation(self._start(options, items), options.chat_body(items))

    def drop_speculation(self) -> None:
        if self._speculation:
            self._speculation.response.stop("cancelled")
        self._speculation = None

    def speech_cleared(self) -> None:
        self._speaking = False
        self.drop_speculation()
        self._answer_if_due()

    def turn_ended(self, turn: Turn, message: Message, answer: bool) -> None:
        """Add the turn's message to the history. With `answer`, it gets the `auto_response`."""
        self._speaking, self._last_turn, self._turn_ended = False, turn, turn.ended_at
        self.history.items.append(message)
        self._untranscribed[turn] = message
        if answer and self.auto_response:
            self._unanswered.append(message)

    def turn_transcribed(self, turn: Turn, text: str) -> None:
        if not (message := self._untranscribed.pop(turn, None)):
            return
        assert message.transcribed
        message.text = text
        message.transcribed.set()
        if not text:
            self._turn_ended = None
        self.history.trim()
        self._answer_if_due()

    def respond(self, options: ResponseOptions, items: Sequence[Item] | None = None) -> None:
        """Start a response to `items`, or by default to the history."""
        if options.in_conversation and (current := self._current):
            raise InvalidRequestError(
                f"The response {current.record.id} is in progress. Wait for it, or cancel it.",
                code="conversation_already_has_active_response",
            )
        if not options.in_conversation and len(self._responses) >= _MAX_RESPONSES:
            raise OverloadedError(f"A session runs at most {_MAX_RESPONSES} responses at once.")
        if items and not options.read_aloud:
            self.history.check_size(items, "input")
        elif items:
            self._context.admission.limits.check_speech(sum(len(each.text) for each in items))
        items = [*(self.history.items if items is None else items)]
        turn_ended, response = None, None
        if options.in_conversation:
            response = self._take_speculation(options, items)
            turn_ended, self._turn_ended = self._turn_ended, None
            self._answering, self._unanswered = self._unanswered, []
        self._responses.append(response := response or self._start(options, items))
        response.release(turn_ended)

    def cancel(self, id: str | None) -> None:
        """Cancel a response, or by default the one that writes to the history."""
        found = [each for each in self._responses if each.record.id == id]
        if not (response := next(iter(found), None) if id else self._current):
            # LiveKit recognizes this harmless error by its first two words.
            raise InvalidRequestError(
                "Cancellation failed: no such response is in progress.",
                code="response_cancel_not_active",
            )
        response.stop("cancelled")

    async def finish(self) -> None:
        """Wait for the responses in progress."""
        while self._responses:
            await asyncio.wait([each.task for each in self._responses])

    async def aclose(self) -> None:
        self.auto_response = None
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def _current(self) -> Response | None:
        return next((each for each in self._responses if each.options.in_conversation), None)

    def _start(self, options: ResponseOptions, items: Sequence[Item]) -> Response:
        response = Response(self._context, options, items)
        self._tasks.add(response.task)
        response.task.add_done_callback(self._tasks.discard)
        return response

    def _take_speculation(self, options: ResponseOptions, items: Sequence[Item]) -> Response | None:
        """The response that was started early, if it is sound and was asked exactly this."""
        if self._speculation and not self._speaking:
            response, body = self._speculation
            if response.options == options and body == options.chat_body(items):
                self._speculation = None
                return None if response.outcome else response
        self.drop_speculation()
        return None

    def _on_done(self, response: Response) -> None:
        self._responses.remove(response)
        self.history.trim()
        self._answer_if_due()

    def _answer_if_due(self) -> None:
        self._unanswered = [each for each in self._unanswered if each in self.history.items]
        if self._speaking or self._current or any(each.pending for each in self._unanswered):
            return
        if self.auto_response and any(each.text for each in self._unanswered):
            self.respond(self.auto_response)
        else:
            self._unanswered = []
            self.drop_speculation()
