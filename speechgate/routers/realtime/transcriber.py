"""Transcribes a session's turns one after another, and sends the transcripts."""

import asyncio
import io
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

from speechgate.audio.pcm import PcmStream
from speechgate.audio.recording import Recording
from speechgate.core.errors import public_error
from speechgate.core.gateway import Gateway
from speechgate.core.health import Health
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.record import Record
from speechgate.core.scheduling import host
from speechgate.core.stt.turns import Turn
from speechgate.routers.http.errors import error_detail
from speechgate.routers.http.replies import languages, logprobs
from speechgate.routers.realtime.config import OPERATION, Config
from speechgate.routers.realtime.outbox import Outbox

_EVENT = "conversation.item.input_audio_transcription"
_MAX_QUEUED_TURNS = 3


class Transcriber:
    def __init__(
        self,
        gateway: Gateway,
        admission: Admission,
        health: Health,
        outbox: Outbox,
        on_pause: Callable[[Turn, str], None],
        on_transcript: Callable[[Turn, str], None],
    ) -> None:
        """`on_pause` is given a turn's draft, and `on_transcript` its text: none if it failed."""
        self.turns: asyncio.Queue[tuple[Turn, Config]] = asyncio.Queue(_MAX_QUEUED_TURNS)
        self._gateway, self._admission, self._health = gateway, admission, health
        self._outbox, self._on_pause, self._on_transcript = outbox, on_pause, on_transcript
        self._languages: set[str] = set()

    async def run(self) -> None:
        """Returns only if a turn fails while the server is draining."""
        while True:
            turn, config = await self.turns.get()
            text = ""
            try:
                text = await self._transcribe(turn, config)
            except Exception as error:
                # Clients end the session on an `error` event, so only this turn is reported failed.
                detail = error_detail(public_error(error, turn.id))
                if self._health.draining:
                    self._send("failed", turn, error=detail)
                    await self._outbox.flush()
                    return
                await turn.skip()
                if not turn.cleared:
                    self._send("failed", turn, error=detail)
            self._on_transcript(turn, text)
            self.turns.task_done()

    async def recording(self, audio: bytes, config: Config) -> str:
        """The text of a whole recording in the session's input format."""
        async with self._admission.admit(record := Record(OPERATION), None):
            samples = await host.run_steps(_converted(audio, PcmStream(*config.format.codec())))
            recording = Recording(samples, raw="f32le", name="audio")
            job = self._gateway.transcribe(record, config.recognizer, recording, config.options())
            async with aclosing(job.segments()) as segments:
                return "".join([each.text async for each in segments]).strip()

    async def _transcribe(self, turn: Turn, config: Config) -> str:
        record = Record(OPERATION, turn.id)
        async with self._admission.admit(record, None, during_drain=True):
            options = config.options()
            job = self._gateway.transcribe_live(record, config.recognizer, options, self._languages)
            job.on_pause = partial(self._on_pause, turn)
            # Early words cost drafts, so a conversation has them only if it asks for transcription.
            early = bool(config.transcription) or not config.converses
            async with aclosing(job.deltas(turn, early)) as deltas:
                async for delta in deltas:
                    self._send("delta", turn, delta=delta)
                    await self._outbox.flush()
            self._send(
                "completed",
                turn,
                transcript=job.text,
                languages=languages(job.segments),
                usage={"type": "duration", "seconds": round((turn.end or 0) - turn.start, 3)},
                **({"logprobs": logprobs(job.segments)} if config.logprobs else {}),
            )
            if self._health.draining:  # the socket is closed once no request is open
                await self._outbox.flush()
            return job.text

    def _send(self, stage: str, turn: Turn, **fields: object) -> None:
        self._outbox.send(f"{_EVENT}.{stage}", item_id=turn.id, content_index=0, **fields)


def _converted(audio: bytes, stream: PcmStream) -> host.Steps[io.BytesIO]:
    samples, step = io.BytesIO(), 30 * stream.bytes_per_second
    for start in range(0, len(audio), step):
        samples.write(stream.convert(audio[start : start + step]).tobytes())
        yield
    samples.seek(0)
    return samples
