"""Sends requests from parallel clients, and summarizes the results."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
import numpy as np
from tqdm.contrib.concurrent import thread_map

from speechgate.core.errors import StartupError

Job = TypeVar("Job")


@dataclass(frozen=True)
class Outcome:
    latency: float = 0.0
    first_output: float | None = None
    audio_seconds: float = 0.0
    text: str = ""
    error: str | None = None
    behind: float = 0.0
    """The playback underrun: seconds for which a listener would have had no audio to play."""


class ReplyError(Exception):
    """The server answered, but not with a result."""


def base_url(url: str) -> httpx.URL:
    """The OpenAI base URL. `url` is the server's root, its /v1 URL, or an audio route."""
    url = re.sub(r"/audio/\w+$", "", url.rstrip("/"))
    try:
        base = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise StartupError(f"--url is not a URL: {error}") from None
    return base.copy_with(path="/v1") if base.path == "/" else base


def connect(url: str, api_key: str | None, timeout: float) -> httpx.Client:
    return httpx.Client(
        base_url=base_url(url),
        headers={"authorization": f"Bearer {api_key}"} if api_key else {},
        timeout=timeout,
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
    )


def check(reply: httpx.Response) -> None:
    """Raise ReplyError with the server's message if the reply's status is not a success."""
    if not reply.is_success:
        reply.read()
        try:
            reason = reply.json()["error"]["message"]
        except (ValueError, KeyError, TypeError):
            reason = reply.text
        raise ReplyError(f"HTTP {reply.status_code}: {str(reason)[:200]}")


def run_load(
    send: Callable[[Job], Outcome], jobs: Sequence[Job], clients: int
) -> tuple[list[Outcome], float]:
    """Send every job, and return the outcomes and the wall time.

    The load is closed-loop: a client sends its next job once its last one has been answered.
    """

    def attempt(job: Job) -> Outcome:
        try:
            return send(job)
        except ReplyError as error:
            return Outcome(error=str(error))
        except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
            return Outcome(error=f"{type(error).__name__}: {error}")

    started = time.perf_counter()
    outcomes = thread_map(attempt, jobs, max_workers=clients, unit="request", leave=False)
    return outcomes, time.perf_counter() - started


def summarize(outcomes: Sequence[Outcome], wall: float, clients: int) -> dict[str, Any]:
    """Summarize a run. Failed requests count only as errors and in the wall time."""
    succeeded = [outcome for outcome in outcomes if outcome.error is None]
    audio = sum(outcome.audio_seconds for outcome in succeeded)
    summary = {
        "requests": len(outcomes),
        "clients": clients,
        "errors": len(outcomes) - len(succeeded),
        "error_messages": dict(Counter(each.error for each in outcomes if each.error is not None)),
        "audio_seconds": audio,
        "wall_seconds": wall,
        "rtf": wall / audio if audio else None,
        "latency_seconds": _statistics([outcome.latency for outcome in succeeded]),
    }
    if first_outputs := [each.first_output for each in succeeded if each.first_output is not None]:
        summary["first_output_seconds"] = _statistics(first_outputs)
    return summary


def _statistics(values: Sequence[float]) -> dict[str, float] | None:
    if not values:
        return None
    percentiles = {f"p{rank}": float(np.percentile(values, rank)) for rank in (50, 90, 95, 99)}
    return {"mean": float(np.mean(values)), "variance": float(np.var(values)), **percentiles}


def table(summary: dict[str, Any]) -> str:
    rows: list[tuple[str, Any]] = []
    for field, value in summary.items():
        name = field.upper() if field in ("rtf", "wer") else field.replace("_", " ")
        # The messages are quoted because they come from the server and may hold any character.
        if field == "error_messages":
            rows += [(f"  {count} x", json.dumps(message)) for message, count in value.items()]
        elif isinstance(value, dict):
            rows += [(f"{name}, {part}", number) for part, number in value.items()]
        else:
            rows.append((name, f"{value:.2%}" if field == "wer" and value is not None else value))
    shown = (f"{v:.4f}" if isinstance(v, float) else "-" if v is None else v for _, v in rows)
    return "\n".join(f"{name:<32}{value}" for (name, _), value in zip(rows, shown, strict=True))
