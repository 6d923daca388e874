"""The two routes of whisper-asr-webservice that Bazarr calls."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from speechgate.audio.recording import Recording
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.routers.http.dependencies import GatewayDep, RecordDep
from speechgate.routers.http.uploads import documented_form, upload
from speechgate.routers.transcription.form import TranscriptionForm
from speechgate.routers.transcription.routes import REPLIES, respond
from speechgate.text.languages import NAMES

router = APIRouter(tags=["Bazarr"])

_FILE = "audio_file"
_RAW_FORMAT_BY_ENCODE = {True: None, False: "s16le"}
_FORMATS = {"txt": "text", "srt": "srt", "vtt": "vtt", "json": "verbose_json"}


@router.post("/asr", responses=REPLIES, openapi_extra=documented_form(_FILE))
async def asr(
    request: Request,
    gateway: GatewayDep,
    record: RecordDep,
    task: Literal["transcribe", "translate"] = "transcribe",
    language: str = "",
    initial_prompt: str = "",
    output: Literal["txt", "srt", "vtt", "json"] = "txt",
    word_timestamps: bool = False,
    encode: bool = True,
) -> Response:
    """Transcribe or translate. With `encode=false` the upload is raw 16 kHz mono 16-bit PCM."""
    form = TranscriptionForm.model_validate(
        {
            "language": language,
            "prompt": initial_prompt,
            "response_format": _FORMATS[output],
            "timestamp_granularities": ["word"] if word_timestamps and output == "json" else [],
        }
    )
    async with upload(request, _FILE) as (file, _):
        return await respond(
            gateway, record, file, form, task == "translate", _RAW_FORMAT_BY_ENCODE[encode]
        )


@router.post("/detect-language", openapi_extra=documented_form(_FILE))
async def detect_language(
    request: Request, gateway: GatewayDep, record: RecordDep, encode: bool = True
) -> dict[str, Any]:
    """The language of the first speech, however late it comes; `und` if there is none."""
    async with upload(request, _FILE) as (file, _):
        job = gateway.transcribe(
            record, None, Recording(file, _RAW_FORMAT_BY_ENCODE[encode]), RecognitionOptions()
        )
        code, confidence = await job.language() or ("und", 0.0)
    name = NAMES.get(code, "unknown")
    return {"detected_language": name, "language_code": code, "confidence": confidence}
