"""Fills a batch around the task that the policy chose."""

from collections import defaultdict
from collections.abc import Sequence

from speechgate.core.scheduling.slots import Slots
from speechgate.core.scheduling.task import KeyId, Priority, Task


def gather(
    head: Task, ready: Sequence[Task], slots: Slots, capacity: float
) -> tuple[list[Task], bool]:
    """`head` with the tasks that can share its step, and whether any of them did not fit.

    It is the turn of the head's key. Where a larger batch is slower, each other key therefore adds
    one task, or as much as the head's key has, however many it has waiting.
    """
    step, batch, full = head.step, [head], False
    room, costs = capacity - step.cost, defaultdict(float, {head.key: step.cost})
    live, new_slots = head.priority == Priority.LIVE, int(not head.has_slot)
    # A key that wants a different step next stays out. Otherwise its share could go on joining
    # other keys' batches, and its own turn would never come.
    firsts: dict[KeyId, Task] = {task.key: task for task in reversed(ready)}
    joining = {key for key, first in firsts.items() if live or _compatible(first, head)}
    own = [task for task in ready if task.key == head.key]
    others = [task for task in ready if task.key != head.key and task.key in joining]
    for task in ready if live else own + others:
        if task is head or head.alone or task.alone or not _compatible(task, head):
            continue
        unlimited = live or step.mixes_priorities or task.key == head.key or not costs[task.key]
        if not unlimited and costs[task.key] + task.step.cost > costs[head.key]:
            continue
        if task.step.cost <= room and new_slots < slots.room(task):
            batch.append(task)
            room -= task.step.cost
            new_slots += not task.has_slot
            costs[task.key] += task.step.cost
        else:
            full = True
    return batch, full


def _compatible(task: Task, head: Task) -> bool:
    may_mix = task.priority == head.priority or head.step.mixes_priorities
    return task.engine is head.engine and task.step.batches_with(head.step) and may_mix
