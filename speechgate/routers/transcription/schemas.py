"""The transcription reply's schema, for the OpenAPI document."""

from typing import Literal

from pydantic import BaseModel


class Timed(BaseModel):
    start: float
    end: float


class TimedWord(Timed):
    word: str
    probability: float
    speaker: str | None = None


class TimedSegment(Timed):
    id: int | str
    text: str
    language: str | None = None
    speaker: str | None = None


class Seconds(BaseModel):
    type: Literal["duration"]
    seconds: int


class Subtitles(BaseModel):
    srt: str
    vtt: str


class Language(BaseModel):
    code: str


class Transcript(BaseModel):
    text: str
    usage: Seconds
    language: str | None = None
    languages: list[Language] = []
    duration: float | None = None
    segments: list[TimedSegment] = []
    words: list[TimedWord] = []
    subtitles: Subtitles | None = None
    labelled_text: str | None = None
