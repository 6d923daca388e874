"""Asks the turn model whether a speaker has finished."""

import time
from collections.abc import Awaitable, Callable

from speechgate.audio import Floats
from speechgate.core.engine import Model
from speechgate.core.models import LoadedModel
from speechgate.core.requests.record import Record

Judge = Callable[[Floats, Record], Awaitable[float]]
"""Takes a turn's audio up to a pause, and gives the probability that the turn is over."""


def judge(
    model: LoadedModel[Model[Floats, float]], samples: Floats, record: Record
) -> Awaitable[float]:
    """The work is live, because the speaker may already be waiting for an answer."""
    model.label(record)
    return model.scheduler.submit(model.engine, samples, record, time.monotonic())
