"""The error envelope, request ids, listings and metrics, on real models."""

import openai
import pytest

from benchmarks.harness.audio import silence, wav
from benchmarks.harness.server import wait_for
from tests.support.helpers import error_of

SPEECH, EMBED, RERANK = "/v1/audio/speech", "/v1/embeddings", "/v2/rerank"
TRANSCRIBE = "/v1/audio/transcriptions"
QUIET = wav(silence(1))


@pytest.mark.parametrize(
    ("path", "body", "status", "param", "cause"),
    [
        (SPEECH, {}, 400, "input", "required"),
        (SPEECH, {"input": ""}, 400, "input", "empty"),
        (SPEECH, {"input": " \n"}, 400, "input", "empty"),
        (SPEECH, {"input": 5}, 400, "input", "string"),
        (SPEECH, {"input": "a" * 100_001}, 400, "input", "100,000"),
        (SPEECH, {"input": "a", "voice": "nobody"}, 400, "voice", "en_US-john-medium"),
        (SPEECH, {"input": "a", "voice": {"name": 1}}, 400, "voice", "string"),
        (SPEECH, {"input": "a", "speed": 9}, 400, "speed", "4"),
        (SPEECH, {"input": "a", "speed": True}, 400, "speed", "number"),
        (SPEECH, {"input": "a", "response_format": "wma"}, 400, "response_format", "'mp3'"),
        (SPEECH, {"input": "a", "model": "whisper-1"}, 404, "model", "rhasspy/piper-voices"),
        (EMBED, {"input": []}, 400, "input", "empty"),
        (EMBED, {"input": {"a": 1}}, 400, "input", "list of strings"),
        (EMBED, {"input": ["a", None]}, 400, "input", "input[1]"),
        (EMBED, {"input": ["a"] * 2049}, 400, "input", "2,048"),
        (EMBED, {"input": "a", "dimensions": 385}, 400, "dimensions", "384"),
        (EMBED, {"input": "a", "model": "nope"}, 404, "model", "all-MiniLM-L6-v2"),
        (RERANK, {"query": "a", "documents": []}, 400, "documents", "empty"),
        (RERANK, {"query": "a", "documents": [{"title": "b"}]}, 400, "documents", "'text'"),
        (RERANK, {"query": "", "documents": ["b"]}, 400, "query", "empty"),
        (RERANK, {"query": "a", "documents": ["b"], "top_n": -1}, 400, "top_n", "0"),
    ],
)
def test_bad_json_fields_are_named_with_the_cause(server, path, body, status, param, cause):
    error = error_of(server.http.post(path, json=body), status)
    assert error["param"] == param
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("file", "fields", "status", "param", "cause"),
    [
        (b"", {}, 400, "file", "0 bytes"),
        (b"this is not audio" * 100, {}, 400, "file", "not audio"),
        (None, {"model": "whisper-1"}, 400, "file", "required"),
        (None, {"file": "speech.wav"}, 400, "file", "file=@"),
        (QUIET, {"model": "nope"}, 404, "model", "openai/whisper-base"),
        (QUIET, {"language": "klingon"}, 400, "language", "klingon"),
        (QUIET, {"temperature": "warm"}, 400, "temperature", "number"),
        (QUIET, {"response_format": "xml"}, 400, "response_format", "'json'"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_bad_uploads_are_named_with_the_cause(server, file, fields, status, param, cause):
    files = None if file is None else {"file": ("a.wav", file)}
    error = error_of(server.http.post(TRANSCRIBE, files=files, data=fields), status)
    assert error["param"] == param
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("content", "content_type", "cause"),
    [
        (b"{", "application/json", "not valid JSON"),
        (b"[1]", "application/json", "JSON object"),
        (b"", "application/json", "JSON object"),
        (b'{"input": "a"}', "application/x-www-form-urlencoded", "Content-Type"),
        (b'{"input": "\xed\xa0\x80"}', "application/json", "UTF-8"),
        (b'{"input": "caf\xe9"}', "application/json", "UTF-8"),
        (b"[" * 100_000, "application/json", "nested"),
    ],
    ids=range(7),
)
def test_unreadable_bodies_are_refused(server, content, content_type, cause):
    reply = server.http.post(EMBED, content=content, headers={"content-type": content_type})
    assert cause in error_of(reply, 400)["message"]


def test_unknown_routes_and_methods_use_the_envelope(server):
    assert "/v1" in error_of(server.http.post("/audio/speech"), 404)["message"]
    assert "GET" in error_of(server.http.get(SPEECH), 405)["message"]


def test_a_request_id_is_kept_if_safe_and_made_if_not(server):
    def answered(given):
        reply = server.http.post(EMBED, json={"input": "a"}, headers={"x-request-id": given})
        return reply.headers["x-request-id"]

    assert answered("trace-42") == "trace-42"
    assert answered("<b>two words</b>").startswith("req_")
    assert server.wait_for_log("trace-42 embeddings")


def test_models_are_listed_with_their_device_and_precision(client):
    assert [(model.id, model.device, model.precision) for model in client.models.list()] == [
        ("openai/whisper-base", "cpu", "int8"),
        ("rhasspy/piper-voices", "cpu", "float32"),
        ("sentence-transformers/all-MiniLM-L6-v2", "cpu", "float32"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "cpu", "float32"),
    ]


def test_a_model_is_found_by_name_alias_or_dated_alias(client):
    for name in (
        "openai/whisper-base",
        "whisper-base",
        "gpt-transcribe",
        "gpt-4o-mini-transcribe-2025-12-15",
    ):
        assert client.models.retrieve(name).id == "openai/whisper-base"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("gpt-5")


def test_metrics_cover_every_task(server, spoken):
    server.http.post(TRANSCRIBE, files={"file": spoken})
    server.http.post(SPEECH, json={"input": "Hello."})
    server.http.post(EMBED, json={"input": "a"})
    server.http.post(RERANK, json={"query": "a", "documents": ["b"]})
    wait_for(lambda: server.metric("requests_in_flight") == 0)
    for operation in ("transcription", "speech", "embeddings", "rerank"):
        assert server.metric("requests_total", operation=operation, outcome="ok")
        assert server.metric("request_duration_seconds_bucket", operation=operation, le="1000.0")
        assert server.metric("first_output_seconds_sum", operation=operation)
        assert server.metric("stage_duration_seconds_sum", operation=operation, stage="inference")
    for model in ("openai/whisper-base", "rhasspy/piper-voices"):
        assert server.metric("real_time_factor_sum", model=model)
        assert server.metric("audio_seconds_total", model=model)
    assert server.metric("tokens_total", model="cross-encoder/ms-marco-MiniLM-L6-v2")


def test_callers_words_reach_neither_metrics_nor_the_log(server):
    server.http.post(EMBED, json={"input": "a", "model": "marmalade"})
    server.http.post(SPEECH, json={"input": "Marmalade.", "voice": "marmalade"})
    assert "marmalade" not in (server.http.get("/metrics").text + server.log).lower()


def test_the_api_document_lists_the_routes(server):
    assert {SPEECH, TRANSCRIBE, EMBED, RERANK} <= server.http.get("/openapi.json").json()[
        "paths"
    ].keys()
