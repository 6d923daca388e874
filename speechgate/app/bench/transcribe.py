"""`speechgate bench transcribe`: measures speed, latency and word error rate."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import httpx
from httpx_sse import EventSource

from speechgate.app.bench.load import Outcome, ReplyError, check, run_load, summarize
from speechgate.app.bench.samples import Sample, word_errors

_EVENTS = {"content-type": "text/event-stream"}


@dataclass(frozen=True)
class TranscriptionClient:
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
