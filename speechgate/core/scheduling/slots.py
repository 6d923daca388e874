"""Limits how many jobs of each priority and each key hold one of an engine's cache slots."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from speechgate.core.engine import Engine
from speechgate.core.scheduling.task import KeyId, Priority, Task

_Pool = tuple[Engine[Any, Any], Priority]


class Slots:
    """Each priority leaves some slots to the higher ones, so that urgent work finds one free."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._in_use = Counter(task.engine for task in tasks if task.has_slot)
        self._held = defaultdict[_Pool, Counter[KeyId]](Counter)
        self._waiting = defaultdict[_Pool, set[KeyId]](set)
        for task in tasks:
            if task.has_slot:
                self._held[task.engine, task.priority][task.key] += 1
            elif task.step.needs_slot:
                self._waiting[task.engine, task.priority].add(task.key)

    def room(self, task: Task) -> float:
        """How many more tasks like this one can get a slot. Infinite if it needs no new slot."""
        engine = task.engine
        if task.has_slot or not task.step.needs_slot:
            return math.inf
        free = engine.slots - self._in_use[engine]
        if task.priority == Priority.LIVE:
            return free
        held, waiting = self._held[engine, task.priority], self._waiting[engine, task.priority]
        free -= engine.slots // 8
        if task.priority == Priority.BULK:
            free = min(free, engine.bulk_slots - held.total())
        # A key takes more than an equal share only while no other key waits for its own.
        share = math.ceil((free + held.total()) / len({*held, *waiting}))
        if any(held[key] < share for key in waiting if key != task.key):
            free = min(free, share - held[task.key])
        return max(free, 0)
