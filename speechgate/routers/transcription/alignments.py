"""The alignment route: word times or subtitles for a text that the caller already has."""

import json
import math
import re
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from starlette.datastructures import UploadFile

from speechgate.audio.recording import Recording
from speechgate.core.errors import InvalidRequestError
from speechgate.core.scheduling import host
from speechgate.core.stt.alignment import MAX_CHARACTERS, text_too_long
from speechgate.routers.http.dependencies import GatewayDep, RecordDep
from speechgate.routers.http.json_body import validated
from speechgate.routers.http.schemas import ok_response
from speechgate.routers.http.uploads import documented_form, upload
from speechgate.routers.transcription.form import UNSET, LineCount, LineLength
from speechgate.routers.transcription.formats import subtitle_reply, times
from speechgate.routers.transcription.schemas import Seconds, Timed
from speechgate.text.alignment import Alignment
from speechgate.text.languages import NAMES
from speechgate.text.subtitles import Layout, subtitle_files
from speechgate.text.words import Word, join


class AlignmentForm(BaseModel):
    text: str
    model: str | None = None
    language: str = ""
    response_format: Literal["verbose_json", "srt", "vtt"] = "verbose_json"
    track: Annotated[int, Field(ge=0)] | None = None
    max_line_length: LineLength = Layout.max_line_length
    max_lines: LineCount = Layout.max_lines


class AlignedWord(Timed):
    word: str
    probability: float


class Passage(Timed):
    text: str


class AlignedText(BaseModel):
    task: Literal["align"]
    language: str
    duration: float
    text: str
    words: list[AlignedWord]
    unmatched: list[Passage]
    usage: Seconds


router = APIRouter(tags=["Audio"], responses=ok_response(AlignedText, "text/plain", "text/vtt"))


@router.post("/v1/audio/alignments", openapi_extra=documented_form("file", AlignmentForm))
async def alignment(request: Request, gateway: GatewayDep, record: RecordDep) -> Response:
    """Find when each word of a text is said in an audio or video file."""
    async with upload(request, "file") as (file, parts):
        fields = {name: part for name, part in parts.items() if part not in UNSET}
        if "text" in parts:
            fields["text"] = await _read_text(parts["text"])
        form = validated(fields, AlignmentForm)
        recording = Recording(file, track=form.track)
        aligned = await gateway.align(record, form.model, recording, form.text, form.language)
    if form.response_format == "verbose_json":
        return await host.run(_render, aligned, form)
    layout = Layout(form.max_line_length, form.max_lines)
    files = await host.run_in_worker(subtitle_files, aligned.words, aligned.duration, layout)
    return subtitle_reply(files, form.response_format)


async def _read_text(part: str | UploadFile) -> str:
    if isinstance(part, UploadFile):
        if (part.size or 0) > 4 * MAX_CHARACTERS:
            raise text_too_long()
        data = await part.read()
        try:
            part = data.decode(json.detect_encoding(data))
        except UnicodeError:
            raise InvalidRequestError(
                "'text' is not a text file in UTF-8 or UTF-16. Save it as UTF-8.", param="text"
            ) from None
    return re.sub("\r\n?", "\n", part.removeprefix("\ufeff")).strip()


def _render(aligned: Alignment, form: AlignmentForm) -> Response:
    passages = (Word(join(run), run[0].start, run[-1].end) for run in aligned.unmatched)
    reply = {
        "task": "align",
        "language": NAMES.get(aligned.language, aligned.language or "unknown"),
        "duration": round(aligned.duration, 3),
        "text": form.text,
        "words": [
            {"word": word.text.strip(), **times(word), "probability": round(p, 3)}
            for word, p in zip(aligned.words, aligned.probabilities, strict=True)
        ],
        "unmatched": [{"text": each.text.strip(), **times(each)} for each in passages],
        "usage": {"type": "duration", "seconds": math.ceil(aligned.duration)},
    }
    return Response(orjson.dumps(reply), media_type="application/json")
