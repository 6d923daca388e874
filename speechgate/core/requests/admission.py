"""Decides whether a request or a connection is let in, by the same rules on every protocol."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from functools import partial

from speechgate.core.errors import GatewayError, OverloadedError
from speechgate.core.health import Health
from speechgate.core.requests.budget import Hold, MemoryBudget, SharedLimit
from speechgate.core.requests.keys import Key, Keys, acting_as, revoked_error
from speechgate.core.requests.limits import Limits
from speechgate.core.requests.record import Record, serving
from speechgate.core.requests.registry import Registry


class Admission:
    def __init__(self, keys: Keys, limits: Limits, health: Health, registry: Registry) -> None:
        self._keys, self._health, self._registry = keys, health, registry
        self._connection_keys: list[Key] = []
        self._connection_spools: set[Record] = set()
        shared = partial(SharedLimit, keys, limits)
        self._requests = shared("max_requests", "requests in flight")
        self._connections = shared("max_connections", "live connections")
        self._spool = shared("max_spool_bytes", "bytes of uploads and replies at once")
        self.memory = MemoryBudget(keys, limits)

    @asynccontextmanager
    async def admit(
        self, record: Record, authorization: str | None, during_drain: bool = False
    ) -> AsyncIterator[None]:
        """Serve a request inside this block, which acts as its key and records how it ends.

        `authorization` is None where the protocol has no keys, or checked one on connecting.
        `during_drain` lets in work that was accepted before a shutdown began, such as an open turn.
        """
        with self.refusals(record):
            if authorization is not None:
                record.key = self._keys.check(authorization)
            elif record.key.revoked.is_set():
                raise revoked_error()
            if during_drain:
                self._health.require_healthy()
            else:
                self._health.require_ready()
            self._require_room(record.key)
        with acting_as(record.key), serving(record):
            async with self._registry.track(record):
                yield

    def _require_room(self, key: Key) -> None:
        taken = Counter(each.key for each in self._registry.active)
        if key.max_requests and taken[key] >= key.max_requests:
            raise OverloadedError(
                f"The key {key.name!r} is at its limit of {key.max_requests} requests in flight. "
                "Retry shortly, or raise max_requests in its [[keys]] table."
            )
        self._requests.check(key, 1, taken)

    def replace_keys(self, keys: Iterable[Key]) -> None:
        """Accept only these keys, and stop the others' requests. Connections watch for that."""
        self._keys.replace(keys)
        for record in self._registry.active:
            if record.key.revoked.is_set():
                self._registry.stop(record, revoked_error())

    @contextmanager
    def refusals(self, record: Record) -> Iterator[None]:
        """If the block turns a caller away, count that in the metrics and the log."""
        try:
            yield
        except GatewayError as error:
            self._registry.finish(record, error)
            raise

    @contextmanager
    def connection(self, key: Key) -> Iterator[None]:
        """Admit a long-lived connection. Each piece of work on it is admitted as a request."""
        self._connections.check(key, 1, Counter(self._connection_keys))
        self._connection_keys.append(key)
        try:
            yield
        finally:
            self._connection_keys.remove(key)

    @property
    def connections(self) -> int:
        return len(self._connection_keys)

    def hold_memory(self) -> AbstractContextManager[Hold]:
        """Count a caller's bytes against `max_memory_bytes` for the length of a block."""
        return self.memory.hold()

    @property
    def spooled(self) -> int:
        return sum(each.spooled for each in (*self._registry.active, *self._connection_spools))

    @contextmanager
    def connection_spool(self, record: Record) -> Iterator[None]:
        """Let a connection, which is not an open request, reserve room under this record."""
        self._connection_spools.add(record)
        try:
            yield
        finally:
            self._connection_spools.discard(record)

    def check_spool(self, record: Record, size: int) -> None:
        """Raise unless the request's temporary files could reach `size` bytes now."""
        taken = Counter[Key]()
        for each in (*self._registry.active, *self._connection_spools):
            if each is not record:
                taken[each.key] += each.spooled
        self._spool.check(record.key, size, taken)

    def reserve_spool(self, record: Record, size: int) -> None:
        """Count the request's temporary files as `size` bytes, until the request ends."""
        if size > record.spooled:
            self.check_spool(record, size)
            record.spooled = size
