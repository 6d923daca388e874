"""OpenAI's transcription route."""

import math
from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import JSONResponse, PlainTextResponse

from speechgate.core.transcription import TranscriptionRequest
from speechgate.routers.common import TheGateway, TheRecord

router = APIRouter(tags=["Audio"])


@router.post("/v1/audio/transcriptions")
async def transcription(
    gateway: TheGateway,
    record: TheRecord,
    file: UploadFile,
    model: Annotated[str | None, Form()] = None,
    language: Annotated[str | None, Form()] = None,
    prompt: Annotated[str, Form()] = "",
    temperature: Annotated[float, Form(ge=0, le=1)] = 0,
    response_format: Annotated[Literal["json", "text"], Form()] = "json",
    stream: Annotated[Literal["false"], Form()] = "false",
) -> Response:
    """Transcribe an audio or video file."""
    request = TranscriptionRequest(file.file, language, prompt, temperature)
    async with aclosing(gateway.transcribe(record, model, request)) as passages:
        text = "".join([passage.text async for passage in passages]).strip()
    if response_format == "text":
        return PlainTextResponse(text + "\n")
    usage = {"type": "duration", "seconds": math.ceil(record.audio_seconds)}
    return JSONResponse({"text": text, "usage": usage})
