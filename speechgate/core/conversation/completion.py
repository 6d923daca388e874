"""Reads an LLM's streamed answer: its text, its function calls, and how it ended."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from pydantic import BaseModel, ValidationError

from speechgate.core.chat.server import Json
from speechgate.core.conversation.items import FunctionCall
from speechgate.core.errors import DeadlineError, UpstreamError
from speechgate.core.requests.limits import Limits


class _Function(BaseModel):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function = _Function()


class _Delta(BaseModel):
    content: str | None = None
    tool_calls: list[_CallDelta] | None = None


class Completion:
    def __init__(self) -> None:
        self.calls: list[FunctionCall] = []
        self.cut_short = False
        """The answer reached its limit of tokens, or outgrew the conversation."""
        self._text_size = 0
        self._by_index: dict[int | None, FunctionCall] = {}

    async def text(self, chunks: AsyncGenerator[Json], limits: Limits) -> AsyncGenerator[str]:
        """Yield the answer's text from its first word on, and collect its function calls."""
        async with aclosing(chunks):
            while chunk := await _next(chunks, limits.stall_seconds):
                for choice in chunk["choices"][:1]:
                    self.cut_short |= choice.get("finish_reason") == "length"
                    if text := self._read(choice.get("delta") or {}):
                        yield text
                size = self._text_size + sum(call.size for call in self.calls)
                if size > limits.max_conversation_characters:
                    self.cut_short = True
                    return

    def _read(self, fields: object) -> str:
        try:
            delta = _Delta.model_validate(fields)
        except ValidationError:
            raise UpstreamError("The LLM server sent a chunk that cannot be read.") from None
        for part in delta.tool_calls or ():
            call = self._by_index.get(part.index)
            # Some servers give every call the same index, so a new id also starts a new call.
            if not call or (part.id and part.id != call.call_id and part.function.name):
                call = self._by_index[part.index] = FunctionCall(call_id=part.id or "", name="")
                self.calls.append(call)
            call.name = part.function.name or call.name
            call.text += part.function.arguments or ""
        text = delta.content or ""
        text = text if self._text_size else text.lstrip()
        self._text_size += len(text)
        return text


async def _next(chunks: AsyncGenerator[Json], seconds: float) -> Json | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await anext(chunks, None)
    raise DeadlineError(f"The LLM server sent nothing for {seconds:g} s (stall_seconds).")
