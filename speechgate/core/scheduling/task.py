"""A job in a scheduler's queue."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

from speechgate.core.engine import CPU_STEP, Engine, Model, Step
from speechgate.core.requests.record import Record

KeyId = bytes
"""An API key's digest."""


class Priority(IntEnum):
    LIVE = 0
    """The end of a live turn, or speech for a listener who is about to run out of audio."""
    SHORT = 1
    BULK = 2


@dataclass(eq=False)
class Task:
    engine: Engine[Any, Any]
    job: Any
    record: Record
    future: asyncio.Future[Any]
    requeue: Callable[["Task"], None]
    """Queues the task's next step, which may run on a different device from the last."""
    needed_by: float = math.inf
    """The deadline: when a listener's audio runs out, or when a live turn ended."""
    draft: bool = False
    """The task is a provisional transcription of a turn that is still being spoken."""
    step: Step = CPU_STEP
    queued: float = 0.0
    """When the task began to wait for `step`."""
    is_due: bool = False
    """The deadline is near, which makes the task live unless its key has had too much live time."""
    priority: Priority = Priority.SHORT
    has_slot: bool = False
    alone: bool = False
    """The task's batch failed, so it retries the step alone to show whether it was the cause."""

    @cached_property
    def key(self) -> KeyId:
        return self.record.key.digest

    @property
    def model(self) -> str:
        """The model's name. Work such as decoding audio counts for the model of its request."""
        return (isinstance(self.engine, Model) and self.engine.name) or self.record.model


class Batch(NamedTuple):
    tasks: list[Task]
    """The policy chose the first task, and the others share its step."""
    threads: int
    """How many of the device's threads the batch occupies."""

    @property
    def in_lane(self) -> bool:
        """Whether the batch takes one of its engine's lanes, and not just a core."""
        head = self.tasks[0]
        return not head.step.on_cpu and self.threads == head.engine.threads
