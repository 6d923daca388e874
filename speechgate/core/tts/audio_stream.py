"""Generates audio a chunk at a time, ahead of playback, and encodes it as one file."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from speechgate.audio.encode import FORMATS, AudioFormat, Encoder
from speechgate.core.concurrency import cancel_all
from speechgate.core.engine import Model
from speechgate.core.errors import GatewayError, InvalidRequestError
from speechgate.core.models import LoadedModel
from speechgate.core.requests.record import Record
from speechgate.core.tts.synthesizer import SILENCE, AudioChunk


@dataclass(frozen=True)
class OutputFormat:
    format: AudioFormat = "pcm"
    rate: int | None = None
    speed: float = 1.0

    @property
    def bytes_per_second(self) -> int:
        """For the formats that are bare samples: pcm, ulaw and alaw."""
        return _checked_rate(self) * (2 if self.format == "pcm" else 1)


class AudioStream(ABC):
    """One request's audio, to be taken once: as a stream, or as a whole file."""

    open_ended = False
    """The text is still arriving, so another passage may follow any passage."""
    urgent = False
    """A person is waiting for an answer, so even the first chunk is live work."""

    def __init__(
        self, model: LoadedModel[Model[Any, Any]], record: Record, output: OutputFormat
    ) -> None:
        self._model, self._record, self._output = model, record, output
        self.rate = _checked_rate(output)
        self.media_type = FORMATS[output.format].media_type.format(rate=self.rate)
        self.seconds = 0.0
        """The length of the audio that has been made so far."""
        self._playback_end = math.inf
        """When the listener will have played all the audio so far. Infinite for a whole file."""
        self._engine_rate: int | None = None
        """The sample rate of the engine's chunks, once there has been one."""

    @abstractmethod
    def _passages(self) -> AsyncGenerator[Any]:
        """The engine's jobs. A job gives one chunk of audio each time that it is submitted."""

    def _lead(self) -> float:
        """Seconds of audio that the listener has yet to play."""
        return max(0.0, self._playback_end - time.monotonic())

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
        async with aclosing(self._scheduled(live=file is None)) as audio_chunks:
            async for chunk in audio_chunks:
                if not np.isfinite(chunk.samples).all():
                    raise GatewayError(f"{self._model.name} gave audio that is not finite.")
                with record.stage("encode"):
                    # Encoding is cheap, so it skips the scheduler and never waits behind a batch.
                    data = await asyncio.to_thread(
                        encoder.encode, chunk.samples, chunk.rate, not chunk.more
                    )
                self.seconds = record.audio_seconds = encoder.seconds
                if data:
                    record.mark_output()
                    yield data

    async def _scheduled(self, live: bool) -> AsyncGenerator[AudioChunk]:
        """Queue each next chunk before yielding this one, so that the request keeps its turn."""
        scheduler, engine = self._model.scheduler, self._model.engine
        self._playback_end = 0.0 if live else math.inf

        def submit(passage: Any) -> asyncio.Future[AudioChunk]:
            # Playback cannot stall before the first chunk, so that chunk has no deadline as a rule.
            first_by = time.monotonic() if self.urgent else math.inf
            needed_by = self._playback_end if self._engine_rate else first_by
            return scheduler.submit(engine, passage, self._record, needed_by)

        async with aclosing(self._passages()) as passages:
            async for passage in passages:
                pending, more = submit(passage), True
                try:
                    while more:
                        chunk = await pending
                        if self.open_ended and chunk is SILENCE:
                            break
                        self._engine_rate = chunk.rate
                        start = max(time.monotonic(), self._playback_end)
                        self._playback_end = start + chunk.seconds / self._output.speed
                        if more := chunk.more:
                            pending = submit(passage)
                        yield replace(chunk, more=more or self.open_ended)
                finally:
                    cancel_all([pending])
        if self.open_ended:
            rate = self._engine_rate
            yield AudioChunk(np.zeros(0, np.float32), rate) if rate else SILENCE


def _checked_rate(output: OutputFormat) -> int:
    rates = FORMATS[output.format].rates
    if output.rate not in (None, *rates):
        raise InvalidRequestError(
            f"'sample_rate' cannot be {output.rate} for {output.format}; "
            f"use {' or '.join(map(str, sorted(rates)))}.",
            param="sample_rate",
        )
    return output.rate or rates[0]
