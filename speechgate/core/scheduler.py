"""One scheduler for each device: the lock on its engines, their queue, and their batcher.

Requests submit slices of work. A slice is due at `now + min(compute its request has used, 5 s)`,
so new requests overtake long ones, and the cap keeps the long ones from starving. The earliest
slice runs next, together with whatever compatible slices already wait; there is no batching timer.
A slice that a listener waits for goes first if their audio would run out during that batch, and so
does the end of a live turn. A draft, whose result can be done without, never goes before those.

An engine is held until its thread returns. `async with lock: await to_thread(model)` would not do
that: cancelling the request frees the lock while the thread is still inside the model.
"""

import asyncio
import logging
import math
import time
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from speechgate.core.engine import Engine, Item, Model, Result
from speechgate.core.errors import UnavailableError
from speechgate.core.faults import fatal_cuda_error, is_out_of_memory
from speechgate.core.record import Record

log = logging.getLogger(__name__)

MAX_HANDICAP = 5.0
BATCH_SECONDS = 2.0
"""A batch stops growing at this expected time, because a newcomer has to wait for it."""
DRAFT_SECONDS = 0.3
"""The same for drafts, which should not keep a final result waiting."""
PATIENCE = 2.0
"""How long the earliest slice gives way to listeners, so that too many cannot starve it."""
_MARGIN = 0.25
"""Seconds for a piece of audio to be encoded and reach its listener."""
SHRUNK_SECONDS = 300.0
"""How long an engine's batches stay smaller after one ran out of memory."""


@dataclass(eq=False)
class _Slice:
    engine: Engine[Any, Any]
    item: Any
    record: Record
    future: asyncio.Future[Any]
    due: float
    queued: float
    key: object
    cost: float
    needed_by: float
    draft: bool
    gives_way_until: float | None = None

    @property
    def urgency(self) -> tuple[bool, bool]:
        """Only slices alike in this share a batch, or a live one would wait for bulk work in it."""
        return self.draft, self.needed_by < math.inf


class Scheduler:
    def __init__(
        self,
        threads: int,
        on_batch: Callable[[str, int], None] = lambda model, size: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.threads = self._free = threads
        self.fatal: str | None = None
        """The error that has made the device unusable."""
        self._on_batch = on_batch
        self._clock = clock
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="engine")
        self._waiting: list[_Slice] = []
        self._running: dict[asyncio.Future[Any], tuple[list[_Slice], float]] = {}
        self._shrunk: dict[Engine[Any, Any], tuple[float, float]] = {}  # capacity, and until when
        self._seconds_per_cost: dict[Engine[Any, Any], float] = {}
        self._dispatch_pending = False

    def submit(
        self,
        engine: Engine[Item, Result],
        item: Item,
        record: Record,
        needed_by: float = math.inf,
        draft: bool = False,
    ) -> asyncio.Future[Result]:
        """Queue one slice. Cancelling the future drops it, or its result if it is running.

        `needed_by` is when a listener's audio runs out, or now if they wait already.
        """
        now = self._clock()
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        due = min(now + min(record.compute, MAX_HANDICAP), needed_by)
        key, cost = engine.batch_key(item), engine.cost(item)
        self._waiting.append(
            _Slice(engine, item, record, future, due, now, key, cost, needed_by, draft)
        )
        self._dispatch_soon()
        return future

    def hurry(self, future: asyncio.Future[Any]) -> None:
        """This draft turns out to be needed now."""
        for waiting in self._waiting:
            if waiting.future is future:
                waiting.draft, waiting.needed_by = False, self._clock()
                waiting.due = min(waiting.due, waiting.needed_by)

    async def map(
        self, engine: Engine[Item, Result], items: Iterable[Item], record: Record, ahead: int
    ) -> AsyncGenerator[Result]:
        """Results in order, with at most `ahead` slices submitted and not yet taken."""
        pending: deque[asyncio.Future[Result]] = deque()
        try:
            for item in items:
                pending.append(self.submit(engine, item, record))
                if len(pending) >= ahead:
                    yield await pending.popleft()
            while pending:
                yield await pending.popleft()
        finally:
            abandon(pending)

    def waiting(self) -> list[tuple[Engine[Any, Any], Record]]:
        return [(each.engine, each.record) for each in self._waiting if not each.future.done()]

    def running(self) -> list[tuple[Engine[Any, Any], Record]]:
        return [(each.engine, each.record) for batch, _ in self._running.values() for each in batch]

    def longest_run(self) -> float:
        """For how many seconds the oldest batch that still runs has done so."""
        return max((self._clock() - began for _, began in self._running.values()), default=0)

    def _dispatch_soon(self) -> None:
        # A loop turn later, a request that was just handed a result has submitted its next slice.
        # Dispatching at once would cost a short job of several steps its turn at every step.
        if not self._dispatch_pending:
            self._dispatch_pending = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_pending = False
        live = (waiting for waiting in self._waiting if not waiting.future.done())
        self._waiting = sorted(live, key=lambda waiting: waiting.due)
        while batch := self._next_batch():
            if batch[0].engine.threads > self._free:
                return  # letting narrower work past would starve it
            self._waiting = [waiting for waiting in self._waiting if waiting not in batch]
            self._start(batch)

    def _next_batch(self) -> list[_Slice]:
        lanes = Counter(batch[0].engine for batch, _ in self._running.values())
        ready = [w for w in self._waiting if lanes[w.engine] < w.engine.lanes]
        if not ready or not self._free:
            return []
        now = self._clock()
        if any(waiting.needed_by < now + BATCH_SECONDS for waiting in ready):
            ready = [waiting for waiting in ready if not waiting.draft]
        head = ready[0]
        batch, live = self._batch(head), [w for w in ready if w.needed_by < math.inf]
        urgent = min(live, key=lambda waiting: waiting.needed_by, default=head)
        # Estimates are rough, so twice the time is allowed for.
        if urgent is head or urgent.needed_by > now + _MARGIN + 2 * self._expected(batch + live):
            return batch
        head.gives_way_until = head.gives_way_until or now + PATIENCE
        return self._batch(urgent) if now < head.gives_way_until else batch

    def _expected(self, slices: Iterable[_Slice]) -> float:
        paces = self._seconds_per_cost
        return sum(paces[s.engine] * s.cost if s.engine in paces else BATCH_SECONDS for s in slices)

    def _batch(self, head: _Slice) -> list[_Slice]:
        engine, batch = head.engine, [head]
        smaller, until = self._shrunk.get(engine, (0, -math.inf))
        room = smaller if self._clock() < until else engine.capacity
        if pace := self._seconds_per_cost.get(engine):
            room = min(room, (DRAFT_SECONDS if head.draft else BATCH_SECONDS) / pace)
        room -= head.cost
        for other in self._waiting:
            fits = other.engine is engine and other.key == head.key and other.cost <= room
            if fits and other is not head and other.urgency == head.urgency:
                batch.append(other)
                room -= other.cost
        return batch

    def _start(self, batch: list[_Slice]) -> None:
        engine, now = batch[0].engine, self._clock()
        self._free -= engine.threads
        for member in batch:
            member.record.note_wait(member.queued, now)
        if isinstance(engine, Model):
            self._on_batch(batch[0].record.model, sum(engine.inputs(m.item) for m in batch))
        items = [member.item for member in batch]
        running = asyncio.get_running_loop().run_in_executor(self._pool, engine.run, items)
        self._running[running] = batch, now
        running.add_done_callback(self._finish)

    def _finish(self, run: asyncio.Future[Any]) -> None:
        batch, began = self._running.pop(run)
        engine, now = batch[0].engine, self._clock()
        self._free += engine.threads
        pace = (now - began) / sum(member.cost for member in batch)
        for member in batch:
            member.record.note_work(engine.stage, pace * member.cost, now)
        error = run.exception()
        if not error and len(run.result()) != len(batch):
            error = RuntimeError(f"{len(run.result())} results for a batch of {len(batch)}")
        if error:
            self._recover(batch, error)
        else:
            self._seconds_per_cost[engine] = (self._seconds_per_cost.get(engine, pace) + pace) / 2
            for member, result in zip(batch, run.result(), strict=True):
                if not member.future.done():
                    member.future.set_result(result)
        self._dispatch_soon()

    def _recover(self, batch: list[_Slice], error: BaseException) -> None:
        """Queue a failed batch's slices again if that can help, and otherwise fail them."""
        model, no_memory = batch[0].record.model, is_out_of_memory(error)
        if fatal := fatal_cuda_error(error):
            self.fatal = f"CUDA has failed ({fatal})"
            log.error("%s in %s. The process has to be restarted", self.fatal, model)
            error = UnavailableError(f"{self.fatal}, and the server has to be restarted.")
        elif len(batch) > 1:
            if no_memory:
                log.warning("A batch of %d ran out of memory in %s; halving it", len(batch), model)
                half = sum(member.cost for member in batch) / 2
                self._shrunk[batch[0].engine] = half, self._clock() + SHRUNK_SECONDS
            else:  # each alone, under a key equal to no other, so that only the bad one fails
                for member in batch:
                    member.key = object()
            self._waiting += batch
            return
        elif no_memory:
            log.error("%s ran out of memory on a single input", model)
            error = UnavailableError(
                f"{model} ran out of memory. Free some, or use a smaller model or precision."
            )
        for member in batch:
            if not member.future.done():
                member.future.set_exception(error)


class Chore(Engine[Callable[[], Result], Result]):
    """Single-threaded work around a model, such as decoding audio, that needs a turn on a core."""

    def __init__(self, stage: str, lanes: int) -> None:
        self.stage, self.lanes = stage, lanes

    def run(self, items: Sequence[Callable[[], Result]]) -> list[Result]:
        return [work() for work in items]


RunChore = Callable[[Callable[[], Result], Record], asyncio.Future[Result]]
"""`Scheduler.submit` with a `Chore` filled in."""


def abandon(futures: Iterable[asyncio.Future[Any]]) -> None:
    """Drop slices whose results nobody will take."""
    for future in futures:
        if not future.cancel() and not future.cancelled():
            future.exception()  # or asyncio logs it as never retrieved
