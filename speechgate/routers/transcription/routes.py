"""OpenAI's transcription and translation routes."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Request, Response

from speechgate.audio.recording import Recording
from speechgate.core.gateway import Gateway
from speechgate.core.requests.record import Record
from speechgate.core.speakers.diarization import Diarization
from speechgate.core.stt.segments import Segment
from speechgate.core.stt.transcription import Transcription
from speechgate.routers.http.dependencies import GatewayDep, RecordDep
from speechgate.routers.http.replies import audio_tokens, languages, logprobs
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
    if form.stream:
        return event_stream(events(gateway, record, file, form, translate))
    job, diarization = await _start(gateway, record, file, form, translate, raw)
    async with aclosing((diarization or job).segments()) as segments:
        transcript = [segment async for segment in segments]
    if diarization:
        transcript = await diarization.finish(transcript)
    return await formats.render(transcript, job.audio_seconds, form, translate)


async def events(
    gateway: Gateway,
    record: Record,
    file: BinaryIO,
    form: TranscriptionForm,
    translate: bool = False,
) -> AsyncGenerator[dict[str, Any]]:
    """The events of a streamed reply."""
    job, diarization = await _start(gateway, record, file, form, translate)
    labels_come_last = diarization is not None and not diarization.labels_at_once
    transcript: list[Segment] = []
    async with aclosing((diarization or job).segments()) as segments:
        async for segment in segments:
            record.mark_output()
            if form.response_format != "diarized_json":
                yield _delta(len(transcript), segment, form)
            if diarization and not labels_come_last:
                for event in _labelled_events(len(transcript), segment, form):
                    yield event
            if "progress" in form.include:
                track, tracks = job.track
                source = {"track": track, "tracks": tracks} if tracks > 1 else {}
                yield {"type": "transcript.progress", "seconds": round(segment.end, 3), **source}
            transcript.append(segment)
    if diarization and labels_come_last:
        transcript = await diarization.finish(transcript)
        for number, segment in enumerate(transcript):
            for event in _labelled_events(number, segment, form):
                yield event
    seconds, input_tokens = job.audio_seconds, audio_tokens(job.audio_seconds)
    yield {
        "type": "transcript.text.done",
        "languages": languages(transcript),
        **await formats.json_fields(transcript, seconds, form, translate),
        "usage": {
            "type": "tokens",
            "input_tokens": input_tokens,
            "input_token_details": {"audio_tokens": input_tokens, "text_tokens": 0},
            "output_tokens": job.token_count,
            "total_tokens": input_tokens + job.token_count,
        },
    }


async def _start(
    gateway: Gateway,
    record: Record,
    file: BinaryIO,
    form: TranscriptionForm,
    translate: bool,
    raw: str | None = None,
) -> tuple[Transcription, Diarization | None]:
    recording = Recording(file, raw, chunking=form.chunking_strategy.chunking(), track=form.track)
    request = record, form.model, recording, form.options(translate)
    if not form.diarized:
        return gateway.transcribe(*request), None
    diarization = await gateway.diarize(*request, form.speaker_options())
    return diarization.transcription, diarization


def _delta(number: int, segment: Segment, form: TranscriptionForm) -> dict[str, Any]:
    text = segment.text if number else segment.text.lstrip()
    included = {"logprobs": logprobs([segment])} if "logprobs" in form.include else {}
    return {"type": "transcript.text.delta", "delta": text, **included}


def _labelled_events(
    number: int, segment: Segment, form: TranscriptionForm
) -> Iterator[dict[str, Any]]:
    """In `diarized_json` a delta names its segment, so it has to wait for the labels too."""
    event = formats.diarized_segment(number, segment)
    if form.response_format == "diarized_json":
        yield _delta(number, segment, form) | {"segment_id": event["id"]}
    yield event
