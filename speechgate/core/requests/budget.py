"""The memory that all callers share for their bodies and messages: `max_memory_bytes`."""

from collections.abc import Iterator
from contextlib import contextmanager

from speechgate.core.errors import OverloadedError, TooLargeError
from speechgate.core.requests.limits import Limits

_SMALL_SHARE = 1 / 4096
"""A hold of up to this share of the limit is granted even when the budget is full.

Otherwise a few large bodies would shut out every short request and end every live call. The limits
on requests and connections bound the number of such holds.
"""


class MemoryBudget:
    def __init__(self, limits: Limits) -> None:
        self.used, self._limits = 0, limits

    @contextmanager
    def hold(self) -> Iterator["Hold"]:
        """Provide an empty hold, and release it when the block ends."""
        try:
            yield (hold := Hold(self))
        finally:
            hold.resize(0)

    def check(self, size: int, held: int = 0) -> None:
        """Raise unless a hold of `held` bytes could grow to `size` now."""
        if size > (limit := self._limits.max_memory_bytes):
            raise TooLargeError(
                f"The request needs more than the {limit:,} bytes that the server holds "
                "in memory at once. Send less, or raise max_memory_bytes."
            )
        if self.used - held + size > limit and size > limit * _SMALL_SHARE:
            raise OverloadedError(
                f"The server is at its limit of {limit:,} bytes held in memory. "
                "Retry shortly, or raise max_memory_bytes."
            )


class Hold:
    """One caller's part of the budget. Use it only on the event loop."""

    def __init__(self, budget: MemoryBudget) -> None:
        self.size, self._budget = 0, budget

    def resize(self, size: int) -> None:
        """Hold `size` bytes in all. Shrinking never fails, and a refusal changes nothing."""
        if size > self.size:
            self._budget.check(size, self.size)
        self._budget.used += size - self.size
        self.size = size
