"""Tracks the device time that each key, request and priority has had, for the policy."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence

from speechgate.core.scheduling.task import Priority, Task

_AGING_RATE = {Priority.LIVE: 0.1, Priority.SHORT: 0.25, Priority.BULK: 0.0}
"""The seconds owed to each waiting lower priority for every second that this priority runs."""
_AGING_THRESHOLD = 0.2
"""A priority that is owed this many seconds takes a step out of turn, so it never starves."""
_LIVE_SHARE, _LIVE_BURST = 1 / 3, 1.0
"""The part of a device's time that one key's live work may have to itself, and the seconds by
which it may go beyond that.
"""


class FairQueue:
    """Start-time fair queueing. A flow is a key or a request, and its tag is its service so far.

    Tags are kept relative to the virtual time, which is the lowest tag of the busy flows. A new
    flow starts there, however long the backlog. A flow counts as busy only once it has been served,
    or a stream of new flows would hold the virtual time still and starve the rest.
    """

    def __init__(self, max_lag: float = 10.0, idle_credit: float = 0.0) -> None:
        """`max_lag` bounds the credit that a flow builds up while it has no free lane to run in.

        A flow with nothing waiting keeps up to `idle_credit`, and a new flow starts with that much.
        """
        self._max_lag, self._idle_credit = max_lag, idle_credit
        self._tags: dict[Hashable, float] = {}

    def tag(self, flow: Hashable) -> float:
        """The flow's seconds of service beyond the least served flow's. The lowest goes next."""
        return self._tags.get(flow, 0.0)

    def charge(self, served: Mapping[Hashable, float], waiting: Collection[Hashable]) -> None:
        tags = self._tags | {flow: self.tag(flow) + seconds for flow, seconds in served.items()}
        busy = tags.keys() & {*served, *waiting}
        advance = max(min(tags[flow] for flow in busy), max(tags.values()) - self._max_lag)
        advance -= self._idle_credit
        self._tags = {
            flow: max(0.0, tag - advance)
            for flow, tag in tags.items()
            if tag > advance or flow in busy
        }


class Aging:
    """The time that each priority is owed for having waited behind higher ones."""

    def __init__(self) -> None:
        self._owed = dict.fromkeys(Priority, 0.0)

    def next_among(self, ready: Collection[Priority]) -> Priority:
        return min([each for each in ready if self._owed[each] >= _AGING_THRESHOLD] or ready)

    def charge(self, served: Priority, seconds: float, waiting: Collection[Priority]) -> None:
        for priority in self._owed:
            if priority == served:
                contested = any(other < served for other in waiting)
                self._owed[priority] = self._owed[priority] - seconds if contested else 0.0
            elif priority not in waiting:
                self._owed[priority] = min(self._owed[priority], 0.0)
            elif priority > served:
                self._owed[priority] += _AGING_RATE[served] * seconds


class LiveUse:
    """Each key's recent live work, as a leaky bucket."""

    def __init__(self) -> None:
        self._seconds: dict[Hashable, float] = {}
        self._leaked_at = 0.0

    def leak(self, now: float) -> None:
        leaked, self._leaked_at = _LIVE_SHARE * (now - self._leaked_at), now
        self._seconds = {key: each - leaked for key, each in self._seconds.items() if each > leaked}

    def charge(self, key: Hashable, seconds: float) -> None:
        self._seconds[key] = min(self._seconds.get(key, 0) + seconds, 2 * _LIVE_BURST)

    def is_over(self, key: Hashable) -> bool:
        return self._seconds.get(key, 0) > _LIVE_BURST


class KeyQueue:
    """Shares one key's part of a device among its requests. It is given no live tasks."""

    def __init__(self) -> None:
        self._aging = Aging()
        self._requests = defaultdict[Priority, FairQueue](FairQueue)

    def best_first(self, ready: Sequence[Task]) -> list[Task]:
        """Short work goes first unless bulk work is owed a turn. Tasks then go by how little
        service their request has had, and then by how long ago it last queued a step.
        """
        turn = self._aging.next_among({task.priority for task in ready})
        oldest_first = sorted(ready, key=lambda task: task.queued)
        last_queued = {task.record: task.queued for task in oldest_first}

        def rank(task: Task) -> tuple[bool, float, float]:
            service = self._requests[task.priority].tag(task.record)
            return task.priority != turn, service, last_queued[task.record]

        return sorted(oldest_first, key=rank)

    def charge(self, served: Mapping[Task, float], waiting: Sequence[Task]) -> None:
        """`served` has each task's seconds, in the order of their batch."""
        waiting_priorities = {task.priority for task in waiting}
        self._aging.charge(next(iter(served)).priority, sum(served.values()), waiting_priorities)
        for priority in {task.priority for task in served}:
            seconds = defaultdict[Hashable, float](float)
            for task in (each for each in served if each.priority == priority):
                seconds[task.record] += served[task]
            backlogged = [task.record for task in waiting if task.priority == priority]
            self._requests[priority].charge(seconds, backlogged)
