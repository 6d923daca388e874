"""Has an engine make sound a piece at a time, ahead of its listener, and encodes it as one file."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from speechgate.audio.encode import FORMATS, RATE, AudioFormat, Encoder
from speechgate.core.catalog import Served
from speechgate.core.engine import Model, Sound
from speechgate.core.errors import GatewayError, InvalidRequestError
from speechgate.core.record import Record
from speechgate.core.scheduler import abandon

NOTHING = Sound(np.zeros(RATE // 4, np.float32), RATE)
"""What text with nothing to say sounds like. Some clients take no audio for an error."""


@dataclass(frozen=True)
class Output:
    format: AudioFormat = "pcm"
    rate: int | None = None
    speed: float = 1.0


class Playback(ABC):
    """One request's audio, to be taken once: as a stream, or as a whole file."""

    open_ended = False
    """More than one passage may come."""

    def __init__(
        self, model: Served[Model[Iterator[Any], Any]], record: Record, output: Output
    ) -> None:
        self._model, self._record, self._output = model, record, output
        self.rate = _checked_rate(output)
        self.media_type = FORMATS[output.format].media_type.format(rate=self.rate)

    @abstractmethod
    def _passages(self, live: bool) -> AsyncGenerator[Iterator[Sound]]:
        """Each is blocking code, whose every step runs on the engine's thread."""

    def stream(self) -> AsyncGenerator[bytes]:
        """The bytes of one audio file, as they are made."""
        return self._encoded(None)

    async def save(self, file: IO[bytes]) -> None:
        """Write the whole audio file, with true sizes in its header."""
        async with aclosing(self._encoded(file)) as chunks:
            await anext(chunks, None)

    async def _encoded(self, file: IO[bytes] | None) -> AsyncGenerator[bytes]:
        record = self._record
        encoder = Encoder(self._output.format, self._output.speed, self.rate, file)
        async with aclosing(self._scheduled(live=file is None)) as sounds:
            async for sound in sounds:
                if not np.isfinite(sound.samples).all():
                    raise GatewayError(f"{self._model.name} gave audio that is not finite.")
                with record.stage("encode"):
                    # Too light to queue for: finished audio should not wait behind another's batch.
                    data = await asyncio.to_thread(
                        encoder.encode, sound.samples, sound.rate, not sound.more
                    )
                record.audio_seconds = encoder.seconds
                if data:
                    record.mark_output()
                    yield data

    async def _scheduled(self, live: bool) -> AsyncGenerator[Sound]:
        """The next piece is queued before this one is handed on, so the turn is not lost."""
        scheduler, engine = self._model.scheduler, self._model.engine
        runs_out, rate = math.inf, None
        async with aclosing(self._passages(live)) as passages:
            async for passage in passages:
                coming, more = scheduler.submit(engine, passage, self._record, runs_out), True
                try:
                    while more:
                        sound: Sound = await coming
                        if self.open_ended and sound is NOTHING:
                            break
                        if live:
                            start = max(time.monotonic(), runs_out if rate else 0)
                            runs_out = start + sound.seconds / self._output.speed
                        if more := sound.more:
                            coming = scheduler.submit(engine, passage, self._record, runs_out)
                        rate = sound.rate
                        yield replace(sound, more=more or self.open_ended)
                finally:
                    abandon([coming])
        if self.open_ended:
            yield Sound(np.zeros(0, np.float32), rate) if rate else NOTHING


def _checked_rate(output: Output) -> int:
    rates = FORMATS[output.format].rates
    if output.rate not in (None, *rates):
        raise InvalidRequestError(
            f"'sample_rate' cannot be {output.rate} for {output.format}; "
            f"use {' or '.join(map(str, sorted(rates)))}.",
            param="sample_rate",
        )
    return output.rate or rates[0]
