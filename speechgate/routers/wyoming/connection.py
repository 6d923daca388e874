"""Serves one Wyoming connection: describe, transcription, and speech from text."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from wyoming.asr import Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.ping import Pong
from wyoming.tts import SynthesizeStopped

from speechgate.audio.pcm import PcmStream
from speechgate.core import errors
from speechgate.core.concurrency import race
from speechgate.core.gateway import Gateway
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.keys import NO_KEY
from speechgate.core.requests.record import Record
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.core.tts.speech import SpeechRequest
from speechgate.core.tts.text_stream import TextStream
from speechgate.routers.wyoming.events import Format, Synthesize, Transcribe, describe, parse_event
from speechgate.routers.wyoming.reader import BoundedReader

TRANSCRIPTION, SPEECH = "wyoming_transcription", "wyoming_speech"
_CHUNK_BYTES, _LINGER_SECONDS = 2**13, 2


class Connection:
    """One client's connection. Any failure sends one `error` event and then closes it."""

    def __init__(
        self,
        gateway: Gateway,
        admission: Admission,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._gateway, self._admission = gateway, admission
        self._reader, self._writer = reader, writer
        self._events: asyncio.Queue[Event] = asyncio.Queue(1)
        self._record = Record(SPEECH)

    async def run(self) -> None:
        try:
            with self._admission.connection(NO_KEY), self._admission.memory.hold() as memory:
                reader = BoundedReader(self._reader, self._admission.limits, memory)
                await race(self._serve(), self._read(reader))
        except ConnectionError:
            pass
        except Exception as error:
            failure = errors.public_error(error, self._record.id)
            # TimeoutError is an OSError too
            with suppress(OSError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    await async_write_event(Error(str(failure), failure.code).event(), self._writer)
                    self._writer.write_eof()
                    # Closing with unread input would reset the connection and lose the error event.
                    while await self._reader.read(2**16):
                        pass
        finally:
            self._writer.transport.abort()

    async def _read(self, reader: Any) -> None:
        """Read events concurrently with `_serve`, so that a disconnect cancels the work."""
        while True:
            try:
                event = await async_read_event(reader)
            except asyncio.IncompleteReadError:
                return
            except (KeyError, TypeError, AttributeError, RecursionError):
                event = None
            if event is None and self._reader.at_eof():
                return
            if event is None or not isinstance(event.data or {}, dict):
                raise errors.InvalidRequestError("That is not a Wyoming event.")
            await self._events.put(event)

    async def _next_event(self) -> Event:
        """Return the next event, answering `describe` and `ping` along the way."""
        while True:
            async with self._admission.limits.stall_timeout("Nothing was sent"):
                event = await self._events.get()
            if event.type == "describe":
                await self._write(describe(self._gateway.catalog))
            elif event.type == "ping":
                await self._write(Pong(parse_event(event, Synthesize).text or None))
            else:
                return event

    async def _write(self, event: Eventable) -> None:
        async with self._admission.limits.stall_timeout("The reply was not read"):
            try:
                await async_write_event(event.event(), self._writer)
            except (ConnectionError, RuntimeError):
                raise ConnectionAbortedError from None

    async def _serve(self) -> None:
        request = Transcribe()
        while True:  # the protocol says to ignore unknown events
            event = await self._next_event()
            if event.type == "transcribe":
                request = parse_event(event, Transcribe)
            elif event.type in ("audio-start", "audio-chunk"):
                self._record = Record(TRANSCRIPTION)
                async with self._admission.admit(self._record, None):
                    await self._transcribe(request, event)
                request = Transcribe()
            elif event.type == "audio-stop":
                raise errors.InvalidRequestError("There was no audio-start before this audio-stop.")
            elif event.type in ("synthesize", "synthesize-start"):
                self._record = Record(SPEECH)
                async with self._admission.admit(self._record, None):
                    await self._synthesize(event)

    async def _transcribe(self, request: Transcribe, first: Event) -> None:
        keywords = (*request.transcript_names, *request.transcript_terms)
        options = RecognitionOptions((request.language,), keywords=keywords)
        job = self._gateway.transcribe_live(self._record, request.name, options, set())
        await job.read_as_one_turn(self._audio(first))
        language = job.segments[0].hypothesis.language if job.segments else None
        await self._write(Transcript(job.text, language=language))

    async def _audio(self, event: Event) -> AsyncGenerator[tuple[PcmStream, bytes]]:
        format = None
        while event.type != "audio-stop":
            if event.type == "audio-chunk" or not format:
                if (given := parse_event(event, Format)) != format:
                    format, stream = given, given.stream()
                yield stream, event.payload or b""
            event = await self._next_event()

    async def _synthesize(self, first: Event) -> None:
        request, streamed = parse_event(first, Synthesize), first.type == "synthesize-start"
        if not streamed and "text" not in request.model_fields_set:
            raise errors.InvalidRequestError("'text' is required.")
        text_stream, voice = TextStream(self._admission.limits.max_speech_characters), request.voice
        name = ":".join(filter(None, (voice.name, voice.speaker)))
        job = self._gateway.speak(
            self._record, None, SpeechRequest(text_stream, name, voice.language)
        )

        async def feed() -> None:
            text_stream.write("" if streamed else request.text)
            # Clients also send the whole text in a `synthesize` event, for servers that cannot
            # stream. That event is ignored here.
            while streamed and (event := await self._next_event()).type != "synthesize-stop":
                if event.type == "synthesize-chunk":
                    text_stream.write(parse_event(event, Synthesize).text)
            text_stream.close()
            await asyncio.Future()

        async def speak() -> None:
            started = False
            async with aclosing(job.stream()) as chunks:
                async for chunk in chunks:
                    if not started:
                        await self._write(AudioStart(job.rate, 2, 1))
                    started = True
                    for start in range(0, len(chunk), _CHUNK_BYTES):
                        piece = chunk[start : start + _CHUNK_BYTES]
                        await self._write(AudioChunk(job.rate, 2, 1, piece))

        await race(feed(), speak())
        await self._write(AudioStop())
        if streamed:
            await self._write(SynthesizeStopped())
