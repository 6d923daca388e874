"""The interface of a model that hears whether a speaker has finished."""

import time
from collections.abc import Awaitable, Callable

from speechgate.audio import Floats
from speechgate.core.engine import Model
from speechgate.core.models import LoadedModel
from speechgate.core.requests.record import Record

TurnModel = Model[Floats, float]
"""A job is a turn's audio up to a pause. Its result is the probability that the turn is over."""

Judge = Callable[[Floats, Record], Awaitable[float]]


def judge(model: LoadedModel[TurnModel], samples: Floats, record: Record) -> Awaitable[float]:
    """The work is live, because the speaker may already be waiting for an answer."""
    model.label(record)
    return model.scheduler.submit(model.engine, samples, record, time.monotonic())
