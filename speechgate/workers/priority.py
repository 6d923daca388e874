"""Keeps the threads and processes that compute from interrupting the one that holds the GIL."""

import os
from contextlib import suppress


def never_preempt() -> None:
    """On Linux, a thread that wakes usually takes the core of the one that woke it. If that one
    holds the GIL, every other thread waits too. This policy gets as much time, but waits its turn.
    """
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
