"""OpenAI's speech route."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import BeforeValidator, Field

from speechgate.audio.encode import MEDIA_TYPES, AudioFormat
from speechgate.core.speech import SpeechRequest
from speechgate.routers.common import JsonBody, Text, TheGateway, TheRecord
from speechgate.routers.streams import StreamedReply

router = APIRouter(tags=["Audio"])


def _voice_name(voice: Any) -> Any:
    return voice.get("id", voice) if isinstance(voice, dict) else voice


class SpeechBody(JsonBody):
    input: Text
    model: str | None = None
    voice: Annotated[str | None, BeforeValidator(_voice_name)] = None
    response_format: AudioFormat = "mp3"
    speed: Annotated[float, Field(ge=0.25, le=4)] = 1.0
    stream_format: Literal["audio"] = "audio"


@router.post("/v1/audio/speech", response_class=Response)
async def speech(body: SpeechBody, gateway: TheGateway, record: TheRecord) -> Response:
    """Speak text. The audio is streamed as it is made."""
    request = SpeechRequest(body.input, body.voice, body.response_format, body.speed)
    return StreamedReply(gateway.speak(record, body.model, request), MEDIA_TYPES[request.format])
