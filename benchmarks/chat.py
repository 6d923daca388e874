"""What the gateway adds to a real LLM's first token, and how soon it speaks its first sentence.

.venv/all/bin/python -m benchmarks.chat
"""

import json
import time
from collections.abc import Iterator
from typing import Any

import httpx
import numpy as np

from benchmarks.data import parser
from benchmarks.harness.llm import MODEL, chunk, real_llm, scripted_llm
from benchmarks.harness.server import only, serve
from benchmarks.stats import spread
from speechgate.text.sentences import may_end_sentence

TOPICS = (
    "the sea",
    "bread",
    "Paris",
    "winter",
    "dogs",
    "music",
    "the moon",
    "trains",
    "tea",
    "rain",
)
WARM_UP_PAIRS = 5
SPOKEN = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}


def deltas(http: httpx.Client, question: str, **options: Any) -> Iterator[tuple[float, Any]]:
    body = {"model": MODEL, "messages": [{"role": "user", "content": question}], "stream": True}
    began = time.perf_counter()
    with http.stream(
        "POST", "/v1/chat/completions", json=body | {"temperature": 0} | options
    ) as reply:
        for line in reply.raise_for_status().iter_lines():
            if line.startswith("data: {") and (choices := json.loads(line[6:])["choices"]):
                yield time.perf_counter() - began, choices[0].get("delta", {})


def first_token(http: httpx.Client, **options: Any) -> float:
    times = [
        at for at, delta in deltas(http, "Hello.", max_tokens=3, **options) if delta.get("content")
    ]
    return times[0]


def report_overhead(name: str, gateway: httpx.Client, url: str, pairs: int, **options: Any) -> None:
    """Direct and relayed calls alternate, so that load on the machine slows both alike."""
    with httpx.Client(base_url=url, timeout=600) as direct:
        rounds = [
            [first_token(each, **options) for each in (direct, gateway)] for _ in range(pairs)
        ]
    alone, through = 1000 * np.array(rounds[WARM_UP_PAIRS:]).T
    draws = np.random.default_rng(0).choice(through - alone, (10_000, len(alone)))
    low, high = np.percentile(np.median(draws, axis=1), [2.5, 97.5])
    print(
        f"{name}: first token in {np.median(alone):.1f} ms; the gateway adds "
        f"{np.median(through - alone):.1f} ms [{low:.1f}, {high:.1f}], of {len(alone)} pairs"
    )


def speech_delay(http: httpx.Client, topic: str) -> float | None:
    """From the token that ends the first sentence to the first audio. None if none ended."""
    text, finished, spoke = "", None, None
    for at, delta in deltas(http, f"Tell me about {topic}.", max_tokens=60, **SPOKEN):
        text += delta.get("audio", {}).get("transcript", "")
        finished = finished or (at if may_end_sentence(text) else None)
        spoke = spoke or (at if delta.get("audio", {}).get("data") else None)
    return spoke - finished if spoke and finished else None


def main() -> None:
    parser(__doc__, uses_data=False).parse_args()
    with scripted_llm() as llm, serve(*only(), f"--chat={llm.url}") as server:
        llm.script = [chunk(content="Hi"), chunk("stop")]
        report_overhead(
            "An LLM that answers at once",
            server.http,
            llm.url,
            WARM_UP_PAIRS + 300,
            model="scripted",
        )
    # The LLM is held to one thread, to stand in for one that runs on a device of its own.
    with (
        real_llm(threads=1) as url,
        serve(*only(tts="rhasspy/piper-voices"), f"--chat={url}") as server,
    ):
        report_overhead(MODEL, server.http, url, WARM_UP_PAIRS + 100)
        delays = [each for topic in TOPICS * 3 if (each := speech_delay(server.http, topic))]
        print(f"first sentence to first audio: {spread(delays, 'ms')}")


if __name__ == "__main__":
    main()
