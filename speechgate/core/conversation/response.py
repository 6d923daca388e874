"""One response: the LLM writes it while the voice speaks it."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from speechgate.core.concurrency import merged
from speechgate.core.conversation.completion import Completion
from speechgate.core.conversation.history import History
from speechgate.core.conversation.items import Item, Message
from speechgate.core.conversation.observer import Observer
from speechgate.core.conversation.options import ResponseOptions
from speechgate.core.conversation.playback import Playback
from speechgate.core.errors import GatewayError, InvalidRequestError, public_error
from speechgate.core.gateway import Gateway
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.record import Record, new_id
from speechgate.core.tts.speech import Speech, SpeechRequest
from speechgate.core.tts.text_stream import ClauseStream

OPERATION = "realtime_response"
_DELTA_SECONDS = 0.2

Outcome = Literal["completed", "cut_short", "interrupted", "cancelled", "failed"]


@dataclass(frozen=True)
class Context:
    """What the responses of one conversation share."""

    gateway: Gateway
    admission: Admission
    history: History
    observer: Observer
    on_done: Callable[["Response"], None]


class Response:
    """Work begins at once, but nobody learns of it until `release`.

    So a response can be prepared before it is known to be wanted, and dropped unheard. An
    unreleased response stops at its first audio.
    """

    def __init__(self, context: Context, options: ResponseOptions, items: Sequence[Item]) -> None:
        self.options, self.record = options, Record(OPERATION, new_id("resp"), speculative=True)
        self.output: list[Item] = []
        self.message: Message | None = None
        self.outcome: Outcome | None = None
        self.error: GatewayError | None = None
        self._context, self._observer, self.history = context, context.observer, context.history
        self._completion = Completion(context.admission.limits)
        self._playback: Playback | None = None
        self._released, self._withheld = asyncio.Event(), ""
        self._turn_ended: float | None = None
        self.task = asyncio.create_task(self._run(items))

    @property
    def has_begun(self) -> bool:
        """Whether the person has had anything to hear, or of a reply in text, to read."""
        return bool(self._playback.sent if self._playback else self.message)

    @property
    def tokens(self) -> tuple[int, int]:
        """How many tokens the LLM has read and written, if its server has said."""
        measures = self.record.measures
        return int(measures.get("prompt_tokens", 0)), int(measures.get("completion_tokens", 0))

    def release(self, turn_ended: float | None) -> None:
        """`turn_ended` is the end of the turn that this answers, by `time.monotonic`."""
        self._turn_ended, self.record.speculative = turn_ended, False
        self._released.set()
        self._observer.response_started(self)
        if self._withheld:
            self._send_text(self._withheld)

    def stop(self, outcome: Outcome) -> None:
        """End here: nothing more is sent, and the LLM's request is closed."""
        self.task.cancel()
        if self._playback:
            self._playback.interrupt()
        self._finish(outcome)

    async def _run(self, items: Sequence[Item]) -> None:
        try:
            async with self._context.admission.admit(self.record, None, during_drain=True):
                async with aclosing(self._pieces(items)) as pieces:
                    async for piece in pieces:
                        await self._send(piece)
                await self._released.wait()
        except Exception as error:
            self.error = public_error(error, self.record.id)
            if self._playback and self._playback.stopped_at is None:
                self._playback.stopped_at = self._playback.sent
            self._finish("failed")
        else:
            self._finish("cut_short" if self._completion.cut_short else "completed")

    def _pieces(self, items: Sequence[Item]) -> AsyncGenerator[str | bytes]:
        """The response's text and its audio, in the order that they are made."""
        context, options = self._context, self.options
        if not options.audio:
            return self._text(items, None)
        clauses = ClauseStream(context.admission.limits.max_speech_characters)
        record = self.record if options.read_aloud else self.record.part()
        request = SpeechRequest(clauses, options.voice, output=options.audio)
        speech = context.gateway.speak(record, None, request)
        speech.urgent, self._playback = not options.read_aloud, Playback(speech.marks)
        return merged(self._text(items, clauses), self._audio(speech, clauses))

    async def _text(
        self, items: Sequence[Item], clauses: ClauseStream | None
    ) -> AsyncGenerator[str | bytes]:
        for item in items:
            if isinstance(item, Message) and item.transcribed:
                await item.transcribed.wait()
        source = _user_text(items) if self.options.read_aloud else self._answer(items)
        async with aclosing(source) as texts:
            async for text in texts:
                yield text
                if clauses:
                    clauses.write(text)
        if clauses:
            clauses.close()

    async def _answer(self, items: Sequence[Item]) -> AsyncGenerator[str]:
        call = await self._context.gateway.chat(self.record, self.options.model)
        chunks = call.chunks(self.options.chat_body(items))
        async with aclosing(self._completion.text(chunks)) as texts:
            async for text in texts:
                yield text

    async def _audio(self, speech: Speech, clauses: ClauseStream) -> AsyncGenerator[str | bytes]:
        size = round(_DELTA_SECONDS * self._bytes_per_second / 2) * 2
        async with aclosing(speech.stream()) as chunks:
            async for chunk in chunks:
                if clauses.written:  # an answer that only calls functions has no audio
                    for start in range(0, len(chunk), size):
                        yield chunk[start : start + size]

    @property
    def _bytes_per_second(self) -> int:
        assert self.options.audio
        return self.options.audio.bytes_per_second

    async def _send(self, piece: str | bytes) -> None:
        if isinstance(piece, bytes):
            await self._released.wait()
            self._send_audio(piece)
        elif self._released.is_set():
            self._send_text(piece)
        else:
            self._withheld += piece
        await self._observer.flush()

    def _send_text(self, text: str) -> None:
        if not self.message:
            self.message = Message(
                role="assistant", spoken=bool(self._playback), playback=self._playback
            )
            self._open(self.message)
        self.message.text += text
        self._observer.text(self, text)

    def _send_audio(self, audio: bytes) -> None:
        assert self._playback
        if self._turn_ended and not self._playback.sent:
            self.record.measures["turn_latency_s"] = time.monotonic() - self._turn_ended
        self._playback.add(len(audio) / self._bytes_per_second)
        self._observer.audio(self, audio)

    def _open(self, item: Item) -> None:
        item.status = "in_progress"
        self.output.append(item)
        if self.options.in_conversation:
            self.history.items.append(item)
        self._observer.output_started(self, item)

    def _finish(self, outcome: Outcome) -> None:
        if self.outcome:
            return
        self.outcome = outcome
        if not self._released.is_set():
            return
        if self.message:
            self.message.status = "completed" if outcome == "completed" else "incomplete"
            self._observer.output_done(self, self.message)
        # Calls are announced last, so that a client never runs one of an unfinished response.
        for call in self._completion.calls if outcome == "completed" else ():
            if not call.call_id or self.history.has_call(call.call_id):
                call.call_id = new_id("call")
            call.text = call.text or "{}"
            self._open(call)
            call.status = "completed"
            self._observer.output_done(self, call)
        self._observer.response_done(self)
        self._context.on_done(self)


async def _user_text(items: Sequence[Item]) -> AsyncGenerator[str]:
    """The user's messages that follow the assistant's last one."""
    messages = (each for each in reversed(items) if isinstance(each, Message))
    recent = [*takewhile(lambda each: each.role != "assistant", messages)]
    text = "\n".join(each.text for each in reversed(recent) if each.role == "user")
    if not text.strip():
        raise InvalidRequestError("There is no text to read aloud; send it in a user's message.")
    yield text
