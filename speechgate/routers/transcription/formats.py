"""Renders a transcript in each of OpenAI's response formats."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, starmap
from typing import Any, TypeVar

import orjson
from fastapi import Response

from speechgate.core.scheduling import host
from speechgate.core.stt.segments import Segment
from speechgate.core.stt.updates import Transcript
from speechgate.routers.http.replies import audio_tokens, languages, logprobs
from speechgate.routers.transcription.form import TranscriptionForm
from speechgate.text.languages import NAMES
from speechgate.text.subtitles import Layout, subtitle_files
from speechgate.text.words import Word

T = TypeVar("T")

_CLIP_SECONDS = 30


async def render(transcript: Transcript, form: TranscriptionForm, translated: bool) -> Response:
    (segments, seconds, _), format = transcript, form.response_format
    if format == "text":
        text = _labelled_text(segments) if form.diarize else _text(segments) + "\n"
        return Response(text, media_type="text/plain")
    if format in ("srt", "vtt"):
        return subtitle_reply(await _subtitles(transcript, form), format)
    reply = await _json_fields(transcript, form, translated)
    if format == "diarized_json":
        turns = starmap(diarized_segment, enumerate(segments))
        reply |= {"task": "transcribe", "duration": round(seconds, 3)}
        reply["segments"] = await _run(seconds, lambda: [*turns])
    reply["usage"] = {"type": "duration", "seconds": math.ceil(seconds)}
    return Response(await _run(seconds, lambda: orjson.dumps(reply)), media_type="application/json")


def subtitle_reply(files: Mapping[str, str], format: str) -> Response:
    return Response(files[format], media_type="text/vtt" if format == "vtt" else "text/plain")


async def last_event(
    transcript: Transcript, form: TranscriptionForm, translated: bool
) -> dict[str, Any]:
    input_tokens = audio_tokens(transcript.seconds)
    return {
        "type": "transcript.text.done",
        "languages": languages(transcript.segments),
        **await _json_fields(transcript, form, translated),
        "usage": {
            "type": "tokens",
            "input_tokens": input_tokens,
            "input_token_details": {"audio_tokens": input_tokens, "text_tokens": 0},
            "output_tokens": transcript.token_count,
            "total_tokens": input_tokens + transcript.token_count,
        },
    }


async def _json_fields(
    transcript: Transcript, form: TranscriptionForm, translated: bool
) -> dict[str, Any]:
    fields = await _run(transcript.seconds, lambda: _fields(transcript, form, translated))
    if "subtitles" in form.include:
        fields["subtitles"] = await _subtitles(transcript, form)
    return fields


async def _run(seconds: float, work: Callable[[], T]) -> T:
    """Hours would block the event loop, and a clip takes less time than waking a thread."""
    return work() if seconds <= _CLIP_SECONDS else await host.run(work)


def _fields(transcript: Transcript, form: TranscriptionForm, translated: bool) -> dict[str, Any]:
    segments, seconds, _ = transcript
    fields: dict[str, Any] = {"text": _text(segments)}
    heard, verbose = languages(segments), form.response_format == "verbose_json"
    if not translated:
        fields["languages"] = heard
    if "logprobs" in form.include:
        fields["logprobs"] = logprobs(segments)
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
        **times(segment),
        "text": segment.text.strip(),
        **_speaker(segment.words),
    }


def _text(segments: Iterable[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def _labelled_text(segments: Sequence[Segment]) -> str:
    """A line for each turn."""
    turns = groupby(segments, lambda segment: segment.words[0].speaker or "")
    return "".join(f"{' '.join(speaker.split())}: {_text(turn)}\n" for speaker, turn in turns)


async def _subtitles(transcript: Transcript, form: TranscriptionForm) -> dict[str, str]:
    segments, seconds, _ = transcript
    # The worker has no use for the tokens, which would be most of what is copied to it.
    words = (replace(word, tokens=()) for segment in segments for word in segment.words)
    layout = Layout(form.max_line_length, form.max_lines)
    return await host.run_in_worker(
        subtitle_files, await _run(seconds, lambda: [*words]), seconds, layout
    )


def _timed_word(word: Word) -> dict[str, Any]:
    return {
        "word": word.text.strip(),
        **times(word),
        "probability": round(word.probability, 4),
        **_speaker([word]),
    }


def _verbose_segment(number: int, segment: Segment) -> dict[str, Any]:
    confidence = segment.hypothesis.confidence
    return {
        "id": number,
        "seek": round(segment.hypothesis.start * 100),
        **times(segment),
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


def times(timed: Word | Segment) -> dict[str, float]:
    return {"start": round(timed.start, 3), "end": round(timed.end, 3)}
