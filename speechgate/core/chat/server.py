"""The interface of a client of an LLM server."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import Any

from speechgate.core.engine import Backend

Json = dict[str, Any]


class ChatServer(ABC, Backend):
    """An LLM in another process. It has its own queue, so its calls are not scheduled here."""

    @abstractmethod
    async def models(self) -> list[str]: ...

    @abstractmethod
    async def complete(self, body: Json) -> Json: ...

    @abstractmethod
    def stream(self, body: Json) -> AsyncGenerator[Json]:
        """Yield chunks that each have a list of `choices`. Raises if the stream is cut short."""

    @abstractmethod
    async def respond(self, body: Json) -> Json:
        """Like `complete`, for the Responses API."""

    @abstractmethod
    def stream_response(self, body: Json) -> AsyncGenerator[Json]:
        """Yield the Responses API's events. Raises if the response fails or is cut short."""

    @abstractmethod
    async def close(self) -> None: ...
