"""The speech pipeline: make the text speakable, say it a piece at a time, encode one stream."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import IO

import numpy as np

from speechgate.audio.encode import FORMATS, RATE, AudioFormat, Encoder
from speechgate.audio.level import faded
from speechgate.core.engine import Sentence, Sound
from speechgate.core.errors import GatewayError, InvalidRequestError, quoted
from speechgate.core.record import Record
from speechgate.core.scheduler import abandon
from speechgate.core.voices import Speaker
from speechgate.text import speakable
from speechgate.text.languages import language_code
from speechgate.text.scripts import unreadable


@dataclass(frozen=True)
class SpeechOptions:
    """What the operator chose for every request."""

    max_characters: int
    normalize: bool
    dictionary: speakable.Dictionary
    voice_aliases: Mapping[str, str]


@dataclass(frozen=True)
class SpeechRequest:
    text: str
    voice: str = ""
    language: str = ""
    format: AudioFormat = "pcm"
    rate: int | None = None
    speed: float = 1.0
    normalize: bool | None = None


class Speech:
    """One request's audio, to be taken once: as a stream, or as a whole file."""

    def __init__(
        self, speaker: Speaker, record: Record, request: SpeechRequest, options: SpeechOptions
    ) -> None:
        _check_text(request.text, options.max_characters)
        self._speaker, self._record, self._request = speaker, record, request
        record.measures["text_chars"] = len(request.text)
        self.rate = _checked_rate(request)
        self.media_type = FORMATS[request.format].media_type.format(rate=self.rate)
        normalize = options.normalize if request.normalize is None else request.normalize
        self._dictionary = options.dictionary if normalize else None

    def stream(self) -> AsyncGenerator[bytes]:
        """The bytes of one audio file, as they are made."""
        return self._encoded(None)

    async def save(self, file: IO[bytes]) -> None:
        """Write the whole audio file, with true sizes in its header."""
        async with aclosing(self._encoded(file)) as chunks:
            await anext(chunks, None)

    async def _encoded(self, file: IO[bytes] | None) -> AsyncGenerator[bytes]:
        record = self._record
        encoder = Encoder(self._request.format, self._request.speed, self.rate, file)
        async with aclosing(self._scheduled(live=file is None)) as sounds:
            async for sound in sounds:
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
        model, sounds = self._speaker.model, self._sounds(live)
        coming = model.scheduler.submit(model.engine, sounds, self._record)
        runs_out = 0.0
        try:
            while (sound := await coming).more:
                runs_out = max(runs_out, time.monotonic()) + sound.seconds / self._request.speed
                needed_by = runs_out if live else math.inf
                coming = model.scheduler.submit(model.engine, sounds, self._record, needed_by)
                yield sound
            yield sound
        finally:
            abandon([coming])

    def _sounds(self, live: bool) -> Iterator[Sound]:
        """Blocking code: each step runs on the engine's thread."""
        model, voice, language = self._speaker
        lead = 0.0 if live else math.inf
        for piece, following in pairwise(chain(self._pieces(), [None])):
            assert piece
            pause = piece.pause if following else min(piece.pause, speakable.SENTENCE_PAUSE)
            sentence = Sentence(piece.text, voice, language, lead)
            for index, sound in enumerate(model.engine.say(sentence)):
                if not np.isfinite(sound.samples).all():
                    raise GatewayError(f"{model.name} gave audio that is not finite.")
                samples = faded(sound.samples, sound.rate, start=not index, end=not sound.more)
                if not sound.more:
                    samples = np.pad(samples, (0, int(pause * sound.rate)))
                lead += sound.seconds / self._request.speed
                yield Sound(samples, sound.rate, sound.more or following is not None)
        yield Sound(np.zeros(RATE // 4, np.float32), RATE)  # reached only with nothing to say

    def _pieces(self) -> Iterator[speakable.Piece]:
        _, voice, language = self._speaker
        blocks = speakable.blocks(self._request.text, self._dictionary)
        if word := unreadable(" ".join(blocks), language_code(language) or ""):
            raise InvalidRequestError(
                f"'input' has {quoted(word)}, in a script that the voice {quoted(voice)} cannot "
                f"read as {language}. Respell it in Latin letters, or use a voice and language "
                "that can.",
                param="input",
            )
        for block in blocks:
            yield from speakable.pieces(block, language, self._dictionary is not None)


def _check_text(text: str, limit: int) -> None:
    if len(text) > limit:
        raise InvalidRequestError(
            f"'input' has {len(text):,} characters and the limit is {limit:,}. "
            "Split the text, or raise max_speech_characters.",
            param="input",
        )
    if not text.strip():
        raise InvalidRequestError("'input' is empty; send the text to speak.", param="input")


def _checked_rate(request: SpeechRequest) -> int:
    rates = FORMATS[request.format].rates
    if request.rate not in (None, *rates):
        raise InvalidRequestError(
            f"'sample_rate' cannot be {request.rate} for {request.format}; "
            f"use {' or '.join(map(str, sorted(rates)))}.",
            param="sample_rate",
        )
    return request.rate or rates[0]
