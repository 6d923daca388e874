"""OpenAI's transcription and translation routes."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Request, Response

from speechgate.audio.recording import Recording
from speechgate.core.gateway import Gateway
from speechgate.core.requests.record import Record
from speechgate.core.stt.segments import Segment
from speechgate.core.stt.updates import Heard, Labelled, Transcript, Update
from speechgate.routers.http.dependencies import GatewayDep, RecordDep
from speechgate.routers.http.replies import logprobs
from speechgate.routers.http.schemas import ok_response
from speechgate.routers.http.streams import EVENT_STREAM, event_stream
from speechgate.routers.http.uploads import documented_form, upload
from speechgate.routers.transcription import formats, schemas
from speechgate.routers.transcription.form import TranscriptionForm, parse_form

REPLIES = ok_response(schemas.Transcript, "text/plain", "text/vtt", EVENT_STREAM)
router = APIRouter(tags=["Audio"], responses=REPLIES)

_FORM = documented_form("file", TranscriptionForm)


async def _upload(request: Request) -> AsyncIterator[tuple[BinaryIO, TranscriptionForm]]:
    # As a dependency, this keeps the uploaded file open until the reply has been sent.
    async with upload(request, "file") as (file, form):
        yield file, parse_form(form)


Upload = Annotated[tuple[BinaryIO, TranscriptionForm], Depends(_upload)]


@router.post("/v1/audio/transcriptions", openapi_extra=_FORM)
async def transcription(gateway: GatewayDep, record: RecordDep, upload: Upload) -> Response:
    """Transcribe an audio or video file."""
    return await respond(gateway, record, *upload, translate=False)


@router.post("/v1/audio/translations", openapi_extra=_FORM)
async def translation(gateway: GatewayDep, record: RecordDep, upload: Upload) -> Response:
    """Translate the speech in an audio or video file into English text."""
    return await respond(gateway, record, *upload, translate=True)


async def respond(
    gateway: Gateway,
    record: Record,
    file: BinaryIO,
    form: TranscriptionForm,
    translate: bool,
    raw: str | None = None,
) -> Response:
    recording = Recording(file, raw, chunking=form.chunking_strategy.chunking(), track=form.track)
    options = form.options(translate), form.speaker_options()
    updates = gateway.transcribe_file(record, form.model, recording, *options)
    if form.stream:
        return event_stream(events(updates, record, form, translate))
    [transcript] = [each async for each in updates if isinstance(each, Transcript)]
    return await formats.render(transcript, form, translate)


async def events(
    updates: AsyncGenerator[Update], record: Record, form: TranscriptionForm, translate: bool
) -> AsyncGenerator[dict[str, Any]]:
    """In `diarized_json` a delta names its segment, so it has to wait for the labels too."""
    waits = form.response_format == "diarized_json"
    async with aclosing(updates):
        async for update in updates:
            match update:
                case Heard(number, segment, (track, tracks)):
                    record.mark_output()
                    if not waits:
                        yield _delta(number, segment, form)
                    if "progress" in form.include:
                        event = {"type": "transcript.progress", "seconds": round(segment.end, 3)}
                        yield event | ({"track": track, "tracks": tracks} if tracks > 1 else {})
                case Labelled(number, segment):
                    event = formats.diarized_segment(number, segment)
                    if waits:
                        yield _delta(number, segment, form) | {"segment_id": event["id"]}
                    yield event
                case Transcript():
                    yield await formats.last_event(update, form, translate)


def _delta(number: int, segment: Segment, form: TranscriptionForm) -> dict[str, Any]:
    text = segment.text if number else segment.text.lstrip()
    included = {"logprobs": logprobs([segment])} if "logprobs" in form.include else {}
    return {"type": "transcript.text.delta", "delta": text, **included}
