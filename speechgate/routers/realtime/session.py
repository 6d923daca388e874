"""A Realtime session: takes the client's events, and passes its audio on as turns."""

import asyncio
import time
from contextlib import aclosing, closing, suppress
from dataclasses import replace

from fastapi import WebSocket, WebSocketDisconnect

from speechgate.audio.pcm import PcmStream
from speechgate.core import errors
from speechgate.core.concurrency import race
from speechgate.core.conversation.conversation import Conversation
from speechgate.core.conversation.items import Message
from speechgate.core.gateway import Gateway
from speechgate.core.health import Health
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.record import Record, caller, new_id
from speechgate.core.requests.tracking import log_fault
from speechgate.core.stt.turns import Turn, TurnDetector
from speechgate.routers.http.errors import error_detail
from speechgate.routers.http.fields import decode_base64
from speechgate.routers.http.json_body import parse_json
from speechgate.routers.realtime.backlog import Backlog, Frame
from speechgate.routers.realtime.client_events import ClientEvent
from speechgate.routers.realtime.config import OPERATION, Config
from speechgate.routers.realtime.conversation import ConversationHandler
from speechgate.routers.realtime.outbox import Outbox
from speechgate.routers.realtime.server_events import ServerEvents
from speechgate.routers.realtime.transcriber import Transcriber

_BUFFER = "input_audio_buffer"
# 100 ms, minus the audio that the resampler holds back
_MIN_COMMIT_SECONDS = 0.095
_MAX_UNSENT_EVENTS = 16
"""Up to this, events are still handled, so a client that reads audio slowly can interrupt it."""
CLOSE_RESTARTING, CLOSE_POLICY, CLOSE_FAULT = 1012, 1008, 1011


class Session:
    """Four tasks read the frames, handle their events, transcribe turns, and send events. Each
    response is one more.
    """

    def __init__(
        self, socket: WebSocket, gateway: Gateway, admission: Admission, health: Health
    ) -> None:
        self._socket, self._gateway, self._id = socket, gateway, new_id("sess")
        self._admission, self._health = admission, health
        self._config = Config()
        self._detector = TurnDetector(PcmStream(*self._config.format.codec()))
        self._previous_item_id: str | None = None
        self._outbox = outbox = Outbox(socket, admission)
        self._events = ServerEvents(outbox)
        self._conversation = conversation = Conversation(gateway, admission, self._events)
        self._transcriber = Transcriber(
            *(gateway, admission, health, outbox),
            on_pause=conversation.speech_paused,
            on_transcript=conversation.turn_transcribed,
        )
        self._handler = ConversationHandler(
            conversation,
            outbox,
            self._events,
            lambda audio: self._transcriber.recording(audio, self._config),
        )

    async def configure(self, config: Config, event: str) -> None:
        """Put `config` in force, and show it in an event of this type."""
        described = await config.described(self._gateway, self._id)
        self._apply(config)
        self._outbox.send(event, session=described)

    async def run(self) -> None:
        reason, limits = "", self._admission.limits
        try:
            with (
                self._admission.connection_spool(record := Record(OPERATION, self._id)),
                closing(Backlog(self._admission, record, limits.max_upload_bytes)) as backlog,
            ):
                async with aclosing(self._conversation):
                    await race(
                        self._read_frames(backlog),
                        self._handle_events(backlog),
                        self._transcriber.run(),
                        self._outbox.run(),
                        self._admission.raise_when_revoked(caller()),
                    )
            code = CLOSE_RESTARTING
        except ConnectionAbortedError:
            return
        except errors.UnauthorizedError as error:
            code, reason = CLOSE_POLICY, str(error)
        except errors.StalledError:
            code = CLOSE_POLICY
        except Exception as error:
            log_fault(self._id, error)
            code = CLOSE_FAULT
        # The client may already have disconnected.
        with suppress(WebSocketDisconnect, TimeoutError, RuntimeError):
            await asyncio.wait_for(self._socket.close(code, reason), 1)

    async def _read_frames(self, backlog: Backlog) -> None:
        # No variable keeps a frame, or an idle session would hold its last one.
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            binary = bool(message.get("bytes"))
            await backlog.put(
                Frame(message.pop("bytes", b"") or (message.pop("text", "") or "").encode(), binary)
            )
        raise ConnectionAbortedError

    async def _handle_events(self, backlog: Backlog) -> None:
        """Handle events until the server is draining and no turn is open."""
        while not self._health.draining or self._detector.turn:
            if await self._wait_for_frame(backlog):
                await self._handle_frame(await backlog.take())
            else:
                self._on_turn_end(self._detector.commit(), self._detector.automatic)
            await self._outbox.flush(above=_MAX_UNSENT_EVENTS)
        await self._transcriber.turns.join()
        await self._conversation.finish()
        await self._outbox.flush()

    async def _wait_for_frame(self, backlog: Backlog) -> bool:
        """False if the open turn should end without more audio, as the caller has muted or the
        server is shutting down.
        """
        detector = self._detector
        while True:
            left = min(detector.muted_at - time.monotonic(), 1)
            with suppress(TimeoutError):
                async with asyncio.timeout(left if detector.turn else None):
                    await backlog.wait()
                return True
            if left < 1 or self._health.draining:
                return False

    async def _handle_frame(self, frame: Frame) -> None:
        event = None
        try:
            with (
                self._admission.refusals(Record(OPERATION, self._id)),
                self._admission.hold_memory() as memory,
            ):
                if frame.binary and not frame.data.lstrip().startswith(b'{"'):
                    raise errors.InvalidRequestError(
                        f"A frame is a JSON event. Send audio as base64 in {_BUFFER}.append."
                    )
                memory.resize(len(frame.data))
                event = await parse_json(frame.data, ClientEvent, "event", memory)
                await self._handle(event)
        except errors.GatewayError as error:
            cause = {"event_id": event and event.event_id}
            self._outbox.send("error", error=error_detail(error) | cause)
            # These would keep a refused event in memory until the next garbage collection.
            error.__traceback__ = error.__context__ = None

    async def _handle(self, event: ClientEvent) -> None:
        config = self._config
        if event.type == f"{_BUFFER}.append":
            await self._append(await decode_base64(event.audio, "audio"))
        elif event.type == f"{_BUFFER}.commit":
            await self._commit()
        elif event.type == f"{_BUFFER}.clear":
            self._detector.commit(clear=True)
            self._outbox.send(f"{_BUFFER}.cleared")
            self._conversation.speech_cleared()
        elif event.type == "session.update":
            if not event.session:
                raise errors.InvalidRequestError("'session' is required.", param="session")
            await self.configure(config.updated(event.session), "session.updated")
        elif config.type == "realtime":
            await self._handler.handle(event, config.responses)
            if not config.settled:
                self._apply(replace(config, settled=True))
        else:
            raise errors.InvalidRequestError(
                f"A transcription session has no event {errors.quoted(event.type)}. Use "
                f"session.update, or {_BUFFER}.append, .commit or .clear.",
                param="type",
            )

    def _apply(self, config: Config) -> None:
        if config.format != self._config.format:
            self._detector.stream = PcmStream(*config.format.codec())
        detection = config.detection
        judge = (
            self._gateway.turn_judge() if detection and detection.type == "semantic_vad" else None
        )
        self._detector.detect_turns(config.chunking(), judge)
        answers = detection and detection.create_response
        self._conversation.auto_response = config.responses.options() if answers else None
        self._config = config

    async def _append(self, audio: bytes) -> None:
        async with aclosing(self._detector.append(audio)) as turns:
            async for turn in turns:
                if turn.end is None:
                    await self._on_turn_start(turn)
                else:
                    self._on_turn_end(turn, detected=True)
        if self._detector.turn and not self._detector.turn.paused:
            self._conversation.drop_speculation()

    async def _commit(self) -> None:
        detector, was_open = self._detector, self._detector.turn is not None
        if not was_open and detector.buffered < _MIN_COMMIT_SECONDS:
            raise errors.EmptyBufferError("There is under 100 ms of audio to commit.")
        turn = detector.commit()
        self._on_turn_end(turn, was_open and detector.automatic, answer=False)
        if not was_open:
            await self._transcriber.turns.put((turn, self._config))

    async def _on_turn_start(self, turn: Turn) -> None:
        if detection := self._config.detection:
            start = round(1000 * turn.start)
            self._outbox.send(f"{_BUFFER}.speech_started", item_id=turn.id, audio_start_ms=start)
            self._conversation.speech_started(detection.interrupt_response)
        await self._transcriber.turns.put((turn, self._config))

    def _on_turn_end(self, turn: Turn, detected: bool, answer: bool = True) -> None:
        if detected:
            end = round(1000 * (turn.end or 0))
            self._outbox.send(f"{_BUFFER}.speech_stopped", item_id=turn.id, audio_end_ms=end)
        previous, self._previous_item_id = self._previous_item_id, turn.id
        message = Message(id=turn.id, role="user", spoken=True, transcribed=asyncio.Event())
        if self._config.type == "realtime":
            self._conversation.turn_ended(turn, message, answer)
            previous = self._conversation.history.id_before(message)
        self._outbox.send(f"{_BUFFER}.committed", item_id=turn.id, previous_item_id=previous)
        self._events.item_added(message, previous)
