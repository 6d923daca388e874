"""What a scheduler learns about its engines: how long a step takes, and how much fits in one."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from speechgate.core.engine import Engine
from speechgate.core.scheduling.task import Task

BATCH_SECONDS = 2.0
"""A batch stops growing at this expected duration, because a new request has to wait for it."""
DRAFT_SECONDS = 0.3
"""The limit for a batch of live drafts. It is lower so that a turn's final result waits little."""
OOM_BACKOFF_SECONDS = 300.0
"""How long batches stay smaller after one ran out of memory."""


@dataclass
class _Learnt:
    """What is known of one engine. The dictionaries are by kind of step."""

    seconds: float | None = None
    seconds_per_cost: dict[str, float] = field(default_factory=dict)
    shrunk: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The smaller capacity, and until when it holds."""


class Estimates:
    def __init__(self) -> None:
        self._engines = defaultdict[Engine[Any, Any], _Learnt](_Learnt)

    def seconds(self, engine: Engine[Any, Any]) -> float:
        """A moving average of how long the engine's batches take."""
        return self._engines[engine].seconds or 0.0

    def capacity(self, head: Task, now: float) -> float:
        """The most that a batch led by this task may cost."""
        learnt, kind = self._engines[head.engine], head.step.kind
        smaller, until = learnt.shrunk.get(kind, (0, -math.inf))
        capacity = smaller if now < until else head.step.capacity
        if unit_seconds := learnt.seconds_per_cost.get(kind):
            return min(capacity, (DRAFT_SECONDS if head.draft else BATCH_SECONDS) / unit_seconds)
        return capacity

    def observe(self, batch: Sequence[Task], seconds: float) -> None:
        head, unit_seconds = batch[0], seconds / _cost(batch)
        learnt = self._engines[head.engine]
        kind, averages = head.step.kind, learnt.seconds_per_cost
        averages[kind] = (averages.get(kind, unit_seconds) + unit_seconds) / 2
        if not head.step.on_cpu:
            learnt.seconds = seconds if learnt.seconds is None else (learnt.seconds + seconds) / 2

    def shrink(self, batch: Sequence[Task], now: float) -> None:
        """Halve the capacity for this kind of step for a while, as `batch` ran out of memory."""
        learnt, kind = self._engines[batch[0].engine], batch[0].step.kind
        learnt.shrunk[kind] = (
            _cost(batch) / 2,
            now + OOM_BACKOFF_SECONDS,
        )

    def forget(self, engine: Engine[Any, Any]) -> None:
        self._engines.pop(engine, None)


def _cost(batch: Sequence[Task]) -> float:
    return sum(task.step.cost for task in batch)
