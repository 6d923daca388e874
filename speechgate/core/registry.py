"""One record for each request. It feeds admission, metrics and the log, and holds no content."""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from speechgate.core.errors import DeadlineError, OverloadedError, RefusedError

log = logging.getLogger("speechgate.requests")


def new_request_id() -> str:
    return f"req_{uuid.uuid4().hex}"


@dataclass(eq=False)
class Record:
    operation: str
    id: str = field(default_factory=new_request_id)
    model: str = ""
    """The configured name of the model that serves it, never the name that the caller sent."""
    outcome: str = "ok"
    started: float = field(default_factory=time.monotonic)
    duration: float = 0.0
    first_output: float | None = None
    stages: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    audio_seconds: float = 0.0
    tokens: int = 0
    _accounted: float = 0.0

    @property
    def compute(self) -> float:
        """Seconds of processing so far. A shared batch is split among its members by cost."""
        return sum(seconds for stage, seconds in self.stages.items() if stage != "queue")

    def note_wait(self, since: float, now: float) -> None:
        """A slice leaves the queue. Time that several slices waited together counts once."""
        self.stages["queue"] += now - max(since, self._accounted)
        self._accounted = now

    def note_work(self, stage: str, seconds: float, now: float) -> None:
        self.stages[stage] += seconds
        self._accounted = now  # waiting behind its own slices is not queueing

    def mark_output(self) -> None:
        if self.first_output is None:
            self.first_output = time.monotonic() - self.started

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Charge work that does not pass through a scheduler."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.stages[name] += time.monotonic() - began


class Registry:
    def __init__(self, limit: int, on_finish: Callable[[Record], None]) -> None:
        self.active: set[Record] = set()
        self._limit = limit
        self._on_finish = on_finish

    @contextmanager
    def track(self, record: Record) -> Iterator[None]:
        """Admit a request, and account for it however it ends."""
        try:
            if len(self.active) >= self._limit:
                raise OverloadedError(
                    f"The server is at its limit of {self._limit} requests in flight. "
                    "Retry shortly, or raise max_requests."
                )
            self.active.add(record)
            yield
        except BaseException as error:
            record.outcome = _outcome(error)
            raise
        finally:
            self.active.discard(record)
            record.duration = time.monotonic() - record.started
            self._on_finish(record)
            log.info(
                "%s %s %s %s %.3fs",
                *(record.id, record.operation, record.model or "-", record.outcome),
                record.duration,
            )


def _outcome(error: BaseException) -> str:
    match error:
        case OverloadedError():
            return "overloaded"
        case RefusedError():
            return "refused"
        case DeadlineError():
            return "timeout"
        case ConnectionAbortedError():
            return "cancelled"
        case Exception():
            return "error"
        case _:  # task cancellation
            return "cancelled"
