"""The clients that time one request, and measure a run of many, for each task."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import httpx
from httpx_sse import EventSource

from speechgate.app.bench.load import Outcome, ReplyError, check, run_load, summarize
from speechgate.app.bench.samples import Sample, word_errors
from speechgate.app.config.files import read_text
from speechgate.core.errors import StartupError

TEXTS = (
    "Thanks for calling. How can I help you today?",
    "Your parcel left the depot this morning, and it should reach you before noon tomorrow.",
    "If the light is still blinking, unplug the router, count to ten, and plug it in again.",
    "I have moved your appointment to Thursday. Is there anything else that you need?",
)
_PREBUFFER_SECONDS = 0.5
"""Voice agents start playback once they have buffered this much audio."""
_EVENTS = {"content-type": "text/event-stream"}


@dataclass(frozen=True)
class TranscriptionClient:
    """Measures speed, latency and the word error rate."""

    http: httpx.Client
    model: str = "whisper-1"
    language: str | None = None
    stream: bool = False

    def send(self, sample: Sample) -> Outcome:
        fields = {"model": self.model, "response_format": "json"}
        fields |= {"language": self.language} if self.language else {}
        fields |= {"stream": "true"} if self.stream else {}
        started = time.perf_counter()
        with (
            sample.path.open("rb") as file,
            self.http.stream(
                "POST", "audio/transcriptions", data=fields, files={"file": file}
            ) as reply,
        ):
            check(reply)
            if reply.headers.get("content-type", "").startswith("text/event-stream"):
                text, first = _read_events(reply, started)
            else:
                text, first = json.loads(reply.read())["text"], None
        return Outcome(time.perf_counter() - started, first, sample.seconds, text)

    def measure(self, samples: Sequence[Sample], clients: int) -> dict[str, Any]:
        outcomes, wall = run_load(self.send, samples, clients)
        scored = [
            word_errors(sample, outcome.text)
            for sample, outcome in zip(samples, outcomes, strict=True)
            if sample.text is not None and outcome.error is None
        ]
        errors, words = sum(e for e, _ in scored), sum(w for _, w in scored)
        return summarize(outcomes, wall, clients) | {"wer": errors / words if words else None}


def _read_events(reply: httpx.Response, started: float) -> tuple[str, float | None]:
    """Return the streamed transcript and the seconds until its first text arrived."""
    text, first = "", None
    # Not every server ends its last event with a blank line.
    ended = httpx.Response(200, headers=_EVENTS, content=chain(reply.iter_bytes(), [b"\n\n"]))
    for message in EventSource(ended).iter_sse():
        event = {} if message.data in ("", "[DONE]") else message.json()
        if event.get("error"):
            raise ReplyError(f"In the stream: {str(event['error'])[:200]}")
        if event.get("type") == "transcript.text.done":
            text = event["text"] or text
        elif event.get("choices"):  # vLLM
            text += event["choices"][0]["delta"].get("content") or ""
        else:
            text += event.get("delta") or event.get("text") or ""
        if text and first is None:
            first = time.perf_counter() - started
    return text, first


def read_texts(paths: Sequence[Path]) -> list[str]:
    """Read one text from each line of the files, or return the built-in texts if none is given."""
    texts = [line.strip() for path in paths for line in read_text(path).split("\n") if line.strip()]
    if paths and not texts:
        raise StartupError(f"{paths[0]} has no text")
    return texts or list(TEXTS)


@dataclass(frozen=True)
class SpeechClient:
    """Requests raw PCM, whose duration is known as it arrives, and simulates real-time playback."""

    http: httpx.Client
    model: str = "tts-1"
    voice: str = "alloy"

    def send(self, text: str) -> Outcome:
        body = {"model": self.model, "voice": self.voice, "input": text, "response_format": "pcm"}
        started = time.perf_counter()
        seconds, first, behind = 0.0, None, 0.0
        with self.http.stream("POST", "audio/speech", json=body) as reply:
            check(reply)
            rate = re.search(r"rate=([1-9]\d*)", reply.headers.get("content-type", ""))
            for chunk in reply.iter_bytes():
                now = time.perf_counter() - started
                if first is not None:
                    behind = max(behind, now - first - seconds)
                seconds += len(chunk) / 2 / int(rate[1] if rate else 24_000)
                if first is None and seconds >= _PREBUFFER_SECONDS:
                    first = now
        latency = time.perf_counter() - started
        if not seconds:
            raise ReplyError("The reply holds no audio")
        return Outcome(latency, first or latency, seconds, behind=behind)

    def measure(self, texts: Sequence[str], clients: int) -> dict[str, Any]:
        outcomes, wall = run_load(self.send, texts, clients)
        return summarize(outcomes, wall, clients) | {
            "streams_that_fell_behind": sum(each.behind > 0 for each in outcomes),
            "most_seconds_behind": max(each.behind for each in outcomes),
        }
