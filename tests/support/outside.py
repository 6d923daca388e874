"""For the tests that run the server with other people's programs."""

import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def program(name):
    """Find a program on PATH or in the checkout, or skip the test."""
    if not (found := shutil.which(ROOT / name if "/" in name else name)):
        pytest.skip(f"needs {name}; see Checks in docs/architecture.md")
    return found


def every_task(http, spoken):
    """One request for each of the default tasks."""
    documents = ["A cat.", "Rain.", "Snow."]
    for reply in (
        http.post("/v1/audio/transcriptions", files={"file": spoken}),
        http.post("/v1/audio/speech", json={"input": "Hello there."}),
        http.post("/v1/embeddings", json={"input": documents}),
        http.post("/v2/rerank", json={"query": "weather", "documents": documents, "top_n": 2}),
    ):
        assert reply.status_code == 200, reply.text
