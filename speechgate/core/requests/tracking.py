"""The open and the recent requests: their deadlines, cancellation and the log line."""

import asyncio
import logging
import traceback
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from speechgate.core import errors
from speechgate.core.requests.record import Record

log = logging.getLogger("speechgate.requests")

_MAX_RECENT = 256


class OpenRequests:
    def __init__(self) -> None:
        self.active: dict[Record, asyncio.Timeout] = {}
        """Each open request, and the timer that stops its task."""
        self.recent: deque[Record] = deque(maxlen=_MAX_RECENT)
        self.on_finish: list[Callable[[Record], None]] = [_log]
        self._reasons: dict[Record, errors.GatewayError] = {}

    @asynccontextmanager
    async def track(self, record: Record) -> AsyncIterator[None]:
        """Keep a request open for the length of the block, and record how it ends.

        The request's deadline and `stop` both cancel the block, which then raises the reason.
        """
        timer = asyncio.timeout(record.timeout)
        try:
            try:
                async with timer:
                    self.active[record] = timer
                    yield
            except TimeoutError:
                if not timer.expired():
                    raise
                raise self._reasons.get(record) or errors.DeadlineError(
                    f"The request passed its deadline of {record.timeout:g} s. "
                    "Over HTTP, that is the header x-request-timeout."
                ) from None
        except BaseException as error:
            self.finish(record, error)
            raise
        self.finish(record, None)

    def stop(self, record: Record, reason: errors.GatewayError) -> None:
        if (timer := self.active.get(record)) and not timer.expired():
            self._reasons[record] = reason
            timer.reschedule(0)

    def finish(self, record: Record, error: BaseException | None) -> None:
        """Account for a request, or for a connection that was turned away before it made one.

        A protocol that cleans up after its reply calls this with the last byte, because the caller
        may hang up or send more at once. Later calls do not change the outcome.
        """
        if isinstance(error, errors.GatewayError):
            stopped = error is self._reasons.get(record)
            outcome, code = "cancelled" if stopped else error.outcome, error.code
        elif isinstance(error, Exception) and not isinstance(error, ConnectionAbortedError):
            outcome, code = "error", errors.GatewayError.code
            log_fault(record.id, error)
        else:  # no error, or the caller hung up, or the task was cancelled
            outcome, code = "ok" if error is None else "cancelled", None
        if record.outcome:
            return
        self.active.pop(record, None)
        self._reasons.pop(record, None)
        record.duration, record.outcome, record.error = record.elapsed, outcome, code
        self.recent.append(record)
        for observe in self.on_finish:
            observe(record)


def log_fault(id: str, error: BaseException) -> None:
    """Log the traceback without the message, in which a library may quote the caller's text."""
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    detail = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
    log.error("%s failed with %s%s\n%s", id, type(error).__name__, detail, frames)


def _log(record: Record) -> None:
    models = dict.fromkeys([record.model, *record.models])
    log.info(
        "%s %s %s %s %.3fs%s%s%s",
        *(record.id, record.operation, "+".join(models) or "-", record.outcome, record.duration),
        "".join(f" {stage}={seconds:.3f}" for stage, seconds in record.timings().items()),
        f" key={record.key.name}" if record.key.digest else "",
        f" error={record.error}" if record.error else "",
        extra={"request": record.summary()},
    )
