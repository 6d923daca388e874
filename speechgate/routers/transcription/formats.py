"""Renders a transcript in each of OpenAI's response formats."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import orjson
from fastapi import Response

from speechgate.core.stt.segments import Segment
from speechgate.routers.http.replies import languages, logprobs
from speechgate.routers.transcription.form import TranscriptionForm
from speechgate.text.languages import NAMES
from speechgate.text.subtitles import Cue, Layout, make_cues, to_srt, to_vtt
from speechgate.text.words import Word


def render(
    segments: Sequence[Segment], seconds: float, form: TranscriptionForm, translated: bool
) -> Response:
    format = form.response_format
    if format == "text":
        text = _labelled_text(segments) if form.diarize else _text(segments) + "\n"
        return Response(text, media_type="text/plain")
    if format == "srt":
        return Response(to_srt(_cues(segments, seconds, form)), media_type="text/plain")
    if format == "vtt":
        return Response(to_vtt(_cues(segments, seconds, form)), media_type="text/vtt")

    reply = json_fields(segments, seconds, form, translated)
    if format == "diarized_json":
        reply |= {"task": "transcribe", "duration": round(seconds, 3)}
        reply["segments"] = [diarized_segment(*numbered) for numbered in enumerate(segments)]
    reply["usage"] = {"type": "duration", "seconds": math.ceil(seconds)}
    return Response(orjson.dumps(reply), media_type="application/json")


def json_fields(
    segments: Sequence[Segment], seconds: float, form: TranscriptionForm, translated: bool
) -> dict[str, Any]:
    """The fields that a JSON reply shares with the last event of a stream."""
    fields: dict[str, Any] = {"text": _text(segments)}
    heard, verbose = languages(segments), form.response_format == "verbose_json"
    if not translated:
        fields["languages"] = heard
    if "logprobs" in form.include:
        fields["logprobs"] = logprobs(segments)
    if "subtitles" in form.include:
        cues = _cues(segments, seconds, form)
        fields["subtitles"] = {"srt": to_srt(cues), "vtt": to_vtt(cues)}
    if form.diarize:
        fields["labelled_text"] = _labelled_text(segments)
    if verbose or form.word_times:
        code = "en" if translated else heard[0]["code"] if heard else ""
        fields |= {
            "task": "translate" if translated else "transcribe",
            "language": NAMES.get(code, code or "unknown"),
            "duration": round(seconds, 3),
        }
    # Vercel's AI SDK ignores the words of a reply that has segments.
    if verbose or (form.word_times and "segment" in form.timestamp_granularities):
        fields["segments"] = [_verbose_segment(*numbered) for numbered in enumerate(segments)]
    if form.word_times:
        fields["words"] = [_timed_word(word) for each in segments for word in each.words]
    return fields


def diarized_segment(number: int, segment: Segment) -> dict[str, Any]:
    return {
        "type": "transcript.text.segment",
        "id": f"seg_{number}",
        **_times(segment),
        "text": segment.text.strip(),
        **_speaker(segment.words),
    }


def _text(segments: Iterable[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def _labelled_text(segments: Sequence[Segment]) -> str:
    """A line for each turn."""
    turns = groupby(segments, lambda segment: segment.words[0].speaker or "")
    return "".join(f"{' '.join(speaker.split())}: {_text(turn)}\n" for speaker, turn in turns)


def _cues(segments: Sequence[Segment], seconds: float, form: TranscriptionForm) -> list[Cue]:
    words = [word for segment in segments for word in segment.words]
    return make_cues(words, seconds, Layout(form.max_line_length, form.max_lines))


def _timed_word(word: Word) -> dict[str, Any]:
    return {
        "word": word.text.strip(),
        **_times(word),
        "probability": round(word.probability, 4),
        **_speaker([word]),
    }


def _verbose_segment(number: int, segment: Segment) -> dict[str, Any]:
    confidence = segment.hypothesis.confidence
    return {
        "id": number,
        "seek": round(segment.hypothesis.start * 100),
        **_times(segment),
        "text": segment.text,
        "language": segment.hypothesis.language,
        **_speaker(segment.words),
        "tokens": [token.id for word in segment.words for token in word.tokens],
        "temperature": confidence.temperature,
        "avg_logprob": confidence.avg_logprob,
        "compression_ratio": confidence.compression_ratio,
        "no_speech_prob": confidence.no_speech_prob,
    }


def _speaker(words: Sequence[Word]) -> dict[str, str]:
    return {"speaker": words[0].speaker} if words and words[0].speaker else {}


def _times(timed: Word | Segment) -> dict[str, float]:
    return {"start": round(timed.start, 3), "end": round(timed.end, 3)}
