"""Seeded fuzzing of a real server: no 5xx, and no reply that the OpenAPI document lacks."""

import json
import re
import subprocess
import sys

import pytest
import schemathesis
from hypothesis import HealthCheck, example, given, seed, settings
from hypothesis import strategies as st

from benchmarks.harness.audio import encode, samples_of
from benchmarks.harness.llm import scripted_llm
from benchmarks.harness.server import serve
from tests.support.token_models import write_graphs

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)
FUZZ = settings(
    max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=30)
MARKED_TEXT = st.text("0123456789 .,:/-$%*_#[]()<>`|\n°eé^½٣", max_size=40)


@pytest.fixture(scope="module")
def api(server):
    return schemathesis.openapi.from_url(f"{server.url}/openapi.json")


def conforms(api, path, reply, *refusals):
    assert reply.status_code in (200, *refusals), reply.text
    reply.request.read()
    api[path]["POST"].validate_response(reply)


@pytest.fixture
def everything(tmp_path):
    with scripted_llm() as llm:
        flags = [f"--chat={llm.url}", f"--speech-tokens={write_graphs(tmp_path)}"]
        with serve("--stt=openai/whisper-base", *flags) as running:
            yield running


@pytest.mark.slow
def test_schemathesis_finds_nothing(everything, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{everything.url}/openapi.json"]
    options = [f"--checks={CHECKS}", "--seed=1", "--max-examples=40", "--no-color"]
    result = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]


@seed(1)
@FUZZ
@example(text="It costs $20.", voice="ash")
@given(text=ANY_TEXT | MARKED_TEXT, voice=st.just("ash") | ANY_TEXT)
def test_any_text_is_spoken_or_refused(server, api, text, voice):
    """Plain words with a known voice and model have to be served."""
    refusals = [] if voice == "ash" and re.fullmatch(r"[ -~]*\w[ -~]*", text, re.A) else [400]
    for path, body, *more in (
        ("/v1/audio/speech", {"input": text, "voice": voice, "response_format": "pcm"}),
        ("/v1/embeddings", {"input": [text, voice]}),
        ("/v1/embeddings", {"input": text, "model": voice}, 404),
        ("/v2/rerank", {"query": voice, "documents": [text], "return_documents": True}),
    ):
        headers = {"content-type": "application/json"}
        reply = server.http.post(path, content=json.dumps(body), headers=headers)
        conforms(api, path, reply, *refusals, *more)


@pytest.fixture(scope="module")
def recordings(spoken):
    start = samples_of(spoken)[:8000]
    kinds = [("wav", "pcm_s16le"), ("flac", "flac"), ("ogg", "libopus"), ("mp3", "libmp3lame")]
    return [encode(start, *kind) for kind in (*kinds, ("mp4", "aac"), ("webm", "libopus"))]


@seed(1)
@FUZZ
@given(data=st.data(), format=st.sampled_from(["json", "verbose_json", "srt", "diarized_json"]))
def test_any_damaged_recording_is_transcribed_or_refused(server, api, recordings, data, format):
    file = bytearray(data.draw(st.sampled_from(recordings)))
    places = st.integers(0, 100) | st.integers(0, len(file) - 1)
    for at, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=8)):
        file[at] = byte
    file = bytes(file[: data.draw(st.none() | places)])
    path, fields = "/v1/audio/transcriptions", {"response_format": format, "language": "en"}
    reply = server.http.post(path, files={"file": file}, data=fields)
    if file in recordings and format != "diarized_json":  # which needs two channels
        conforms(api, path, reply)
    else:
        conforms(api, path, reply, 400)
        assert reply.is_success or reply.json()["error"]["param"] == "file"
