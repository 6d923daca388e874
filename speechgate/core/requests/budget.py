"""The limits that all callers share, and how much of each one key may take."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from speechgate.core.errors import OverloadedError, TooLargeError
from speechgate.core.requests.keys import Key, Keys, caller
from speechgate.core.requests.limits import Limits

_KEY_SHARE = 0.75
"""A key may take this much of what the other keys leave, so there is room for one more key."""
_SMALL_SHARE = 1 / 4096
"""A hold of up to this share of the limit is granted even when the budget is full.

Otherwise a few large bodies would shut out every short request and end every live call. The limits
on requests and connections bound the number of such holds.
"""


class SharedLimit:
    def __init__(self, keys: Keys, limits: Limits, setting: str, unit: str) -> None:
        self._keys, self._limits, self._setting, self._unit = keys, limits, setting, unit

    def check(self, key: Key, wanted: int, taken: Counter[Key]) -> None:
        """Raise unless there is room for `wanted` more, beside what each key has `taken`."""
        limit, advice = getattr(self._limits, self._setting), f"raise {self._setting}."
        if wanted > limit:
            raise TooLargeError(
                f"The request needs more than the server's limit of {limit:,} {self._unit}. "
                f"Send less, or {advice}"
            )
        free, own = limit - taken.total(), taken[key]
        if wanted > free:
            raise OverloadedError(
                f"The server is at its limit of {limit:,} {self._unit}. Retry shortly, or {advice}"
            )
        if own and own + wanted > _KEY_SHARE * (own + free) and self._keys.has_other_than(key):
            raise OverloadedError(
                f"The key {key.name!r} has its share of the server's {limit:,} {self._unit}, and "
                f"the rest is kept for other keys. Retry shortly, or {advice}"
            )


class MemoryBudget:
    """The memory for callers' bodies and messages."""

    def __init__(self, keys: Keys, limits: Limits) -> None:
        self.taken, self._limits = Counter[Key](), limits
        self._limit = SharedLimit(keys, limits, "max_memory_bytes", "bytes held in memory")

    @property
    def used(self) -> int:
        return self.taken.total()

    @contextmanager
    def hold(self) -> Iterator["Hold"]:
        """Provide an empty hold, and release it when the block ends."""
        try:
            yield (hold := Hold(self))
        finally:
            hold.resize(0)

    def check(self, key: Key, size: int, held: int = 0) -> None:
        """Raise unless a hold of `held` bytes could grow to `size` now."""
        if size > self._limits.max_memory_bytes * _SMALL_SHARE:
            self._limit.check(key, size, self.taken - Counter({key: held}))


class Hold:
    """One caller's part of the budget. Use it only on the event loop."""

    def __init__(self, budget: MemoryBudget) -> None:
        self.size, self._budget, self._key = 0, budget, caller()

    def resize(self, size: int) -> None:
        """Hold `size` bytes in all. Shrinking never fails, and a refusal changes nothing."""
        if size > self.size:
            self._budget.check(self._key, size, self.size)
        self._budget.taken[self._key] += size - self.size
        self.size = size
        if not self._budget.taken[self._key]:
            del self._budget.taken[self._key]
