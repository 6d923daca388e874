"""What a protocol is told of a conversation."""

from typing import TYPE_CHECKING, Protocol

from speechgate.core.conversation.items import Item

if TYPE_CHECKING:
    from speechgate.core.conversation.response import Response


class Observer(Protocol):
    """Only `flush` waits. So each change of state and its events are one step, which neither
    another task nor a cancellation can split.
    """

    def item_deleted(self, item: Item) -> None: ...

    def response_started(self, response: "Response") -> None: ...

    def output_started(self, response: "Response", item: Item) -> None: ...

    def text(self, response: "Response", delta: str) -> None: ...

    def audio(self, response: "Response", delta: bytes) -> None: ...

    def output_done(self, response: "Response", item: Item) -> None: ...

    def response_done(self, response: "Response") -> None: ...

    async def flush(self) -> None:
        """Wait until the caller has been sent everything so far."""
