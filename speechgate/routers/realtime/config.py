"""A Realtime session's settings: how `session.update` changes them, and how they are shown."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from speechgate.audio.windows import Chunking
from speechgate.core.errors import GatewayError, InvalidRequestError, ModelNotFoundError
from speechgate.core.gateway import Gateway
from speechgate.core.requests.record import Record
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.routers.realtime.client_events import (
    Format,
    SessionType,
    Transcription,
    TurnDetection,
    Update,
)
from speechgate.routers.realtime.response_config import HOSTED_MODELS, ResponseConfig

OPERATION = "realtime"

_PAUSE_BY_EAGERNESS = {"high": 0.5, "medium": 1.0, "auto": 1.0, "low": 2.0}
"""Seconds of silence that end a turn, for each eagerness of semantic_vad. A turn model shortens
or lengthens them.
"""
_MANUAL_MODELS = re.compile("gpt-realtime-whisper|gpt-live-transcribe")
"""OpenAI has no turn detection for these models, so their clients commit without turning it off."""
_LEGACY_FIELDS = {"input_audio_format", "input_audio_transcription", "turn_detection"}
_LOGPROBS = "item.input_audio_transcription.logprobs"


@dataclass(frozen=True)
class Config:
    type: SessionType = "transcription"
    settled: bool = False
    """The client has made the session's type plain, and it can no longer change."""
    transcription: Transcription | None = None
    format: Format = field(default_factory=Format)
    chosen_detection: TurnDetection | Literal["default"] | None = "default"
    logprobs: bool = False
    responses: ResponseConfig = field(default_factory=ResponseConfig)

    @classmethod
    async def from_url(cls, gateway: Gateway, model: str | None, intent: str | None) -> Self:
        """The settings that a session starts with. `model` may name a recognizer or an LLM."""
        hosted, transcribes = HOSTED_MODELS.fullmatch(model or ""), intent == "transcription"
        if transcribes or not model:
            transcription = Transcription(model=model) if model and not hosted else None
            return cls(settled=transcribes, transcription=transcription)
        conversation = cls("realtime", responses=ResponseConfig(model))
        if hosted:  # the SDK's transcription examples also connect with these names
            return conversation
        try:
            gateway.check_transcription(model, RecognitionOptions())
        except ModelNotFoundError:
            with suppress(GatewayError):
                await gateway.chat(Record(OPERATION), model)
                return replace(conversation, settled=True)
            raise
        return cls(transcription=Transcription(model=model))

    @property
    def converses(self) -> bool:
        return self.settled and self.type == "realtime"

    @property
    def recognizer(self) -> str | None:
        return self.transcription.model if self.transcription else None

    @property
    def detection(self) -> TurnDetection | None:
        chosen = self.chosen_detection
        if chosen == "default":
            manual = self.type == "transcription" and _MANUAL_MODELS.match(self.recognizer or "")
            chosen = None if manual else TurnDetection()
        if chosen and not self.converses:
            return chosen.model_copy(update={"create_response": False})
        return chosen

    def chunking(self) -> Chunking | None:
        if not (detection := self.detection):
            return None
        pause = detection.silence_duration_ms / 1000
        if detection.type == "semantic_vad":
            pause = _PAUSE_BY_EAGERNESS[detection.eagerness]
        return Chunking(detection.threshold, detection.prefix_padding_ms / 1000, pause)

    def options(self) -> RecognitionOptions:
        given = self.transcription or Transcription()
        return RecognitionOptions(
            languages=(given.language or "", *(given.languages or ())),
            prompt=given.prompt or "",
            keywords=tuple(given.keywords or ()),
            timed=self.logprobs,
        )

    def updated(self, update: Update) -> Self:
        """Return this config with `update` applied. Fields that it omits keep their values."""
        type = update.type or (self.type if self.settled else "transcription")
        if self.settled and type != self.type:
            raise InvalidRequestError(
                f"This is a {self.type} session, and its type cannot change. Connect again, with "
                "?model=gpt-realtime to converse or ?intent=transcription to transcribe.",
                param="session.type",
            )
        if legacy := _LEGACY_FIELDS & set(update.model_extra or ()):
            raise InvalidRequestError(
                f"'{min(legacy)}' is of the old session shape. Use session.audio.input, with "
                "format, transcription and turn_detection in it.",
                param=f"session.{min(legacy)}",
            )
        audio_input, transcription = update.audio.input, self.transcription
        if audio_input.transcription:
            changes = audio_input.transcription.model_dump(exclude_unset=True)
            if changes.keys() & {"language", "languages"}:
                changes = {"language": None, "languages": None} | changes
            transcription = (transcription or Transcription()).model_copy(update=changes)
        sets_detection = "turn_detection" in audio_input.model_fields_set
        detection = audio_input.turn_detection if sets_detection else self.chosen_detection
        return replace(
            self,
            type=type,
            settled=True,
            transcription=transcription,
            format=audio_input.format or self.format,
            chosen_detection=detection,
            logprobs=self.logprobs if update.include is None else _LOGPROBS in update.include,
            responses=self.responses.updated(update) if type == "realtime" else self.responses,
        )

    async def described(self, gateway: Gateway, id: str) -> dict[str, Any]:
        """The `session` of a server event. Raises if the models cannot follow these settings."""
        session: dict[str, Any] = {"object": "realtime.transcription_session", "audio": {}}
        if self.type == "realtime":
            session = {"object": "realtime.session"} | await self.responses.described(gateway)
        session["audio"]["input"] = self._described_input(gateway)
        include = [_LOGPROBS] if self.logprobs else None
        return {"id": id, "type": self.type, "include": include} | session

    def _described_input(self, gateway: Gateway) -> dict[str, Any]:
        transcription = None
        # A session that only reads aloud needs no recognizer.
        if self.transcription or self.type == "transcription":
            model = gateway.check_transcription(self.recognizer, self.options())
            given = (self.transcription or Transcription()).model_dump(exclude_none=True)
            transcription = given | {"model": model}
        detection = self.detection
        hidden = {"eagerness"} if detection and detection.type == "server_vad" else set()
        if self.type == "transcription":
            hidden |= {"create_response", "interrupt_response"}
        return {
            "format": self.format.describe(),
            "transcription": transcription,
            "turn_detection": detection and detection.model_dump(exclude=hidden),
            "noise_reduction": None,
        }
