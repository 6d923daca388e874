"""The interface of a client of an LLM server."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import Any, Literal

from speechgate.core.engine import Backend

Json = dict[str, Any]
Api = Literal["chat/completions", "responses"]


class ChatServer(ABC, Backend):
    """An LLM in another process. It has its own queue, so its calls are not scheduled here."""

    @abstractmethod
    async def models(self) -> list[str]: ...

    @abstractmethod
    async def complete(self, api: Api, body: Json) -> Json: ...

    @abstractmethod
    def stream(self, api: Api, body: Json) -> AsyncGenerator[Json]:
        """Yield chunks that each have a list of `choices`, or the Responses API's events.

        Raises if the answer fails or is cut short.
        """

    @abstractmethod
    async def close(self) -> None: ...
