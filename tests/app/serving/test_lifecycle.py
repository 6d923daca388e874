"""Admission, limits, hang-ups and faults: a real uvicorn around an engine that can be held."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from benchmarks.harness.server import wait_for
from speechgate.app.serving.exchange import Exchange
from tests.support.helpers import error_of
from tests.support.rig import SPEECH, open_request, recorded, rigged

CLOSE = {"connection": "close"}


@pytest.fixture
def rig():
    with rigged(max_requests=1, max_json_bytes=1000) as running:
        yield running


def test_hanging_up_cancels_the_queued_work(rig):
    with open_request(rig, b'{"input": "One. Two. Three."}'):
        wait_for(lambda: rig.engine.said)
    assert recorded(rig, "cancelled")
    rig.engine.gate.set()
    assert rig.http.post(SPEECH, json={"input": "Next."}).status_code == 200
    assert rig.engine.said == ["One.", "Next."]


def test_hanging_up_in_the_middle_of_a_body_frees_the_place(rig):
    with open_request(rig, b'{"inp', length=100):
        wait_for(lambda: rig.core.requests.active)
    assert recorded(rig, "cancelled")
    assert not rig.core.requests.active


def test_a_deadline_gives_a_504_that_is_not_retried(rig):
    reply = rig.http.post(SPEECH, json={"input": "One."}, headers={"x-request-timeout": "0.05"})
    assert error_of(reply, 504)["code"] == "deadline_exceeded"
    assert reply.headers["x-should-retry"] == "false"
    assert recorded(rig, "timeout")


@pytest.mark.parametrize("value", ["soon", "-1", "nan"])
def test_a_deadline_must_be_a_positive_number(rig, value):
    reply = rig.http.post(SPEECH, json={"input": "One."}, headers={"x-request-timeout": value})
    assert "x-request-timeout" in error_of(reply, 400)["message"]


def test_a_full_server_answers_429_and_its_probes_still_answer(rig):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(rig.http.post, SPEECH, json={"input": "One."})
        wait_for(lambda: rig.engine.said)
        reply = rig.http.post(SPEECH, json={"input": "Two."})
        assert "max_requests" in error_of(reply, 429)["message"]
        assert reply.headers["retry-after"] == "1"
        assert rig.http.get("/health").status_code == 200
        rig.engine.gate.set()
        assert first.result().status_code == 200


@pytest.mark.parametrize("options", [{}, {"stream": False}, {"stream_format": "sse"}])
def test_a_request_ends_with_its_last_byte_however_long_the_tidying_takes(
    rig, monkeypatch, options
):
    async def slow_to_tidy(*arguments, run=Exchange.run):
        try:
            await run(*arguments)
        finally:
            await asyncio.sleep(0.5)

    async def slow_thread(*arguments, to_thread=asyncio.to_thread):
        await asyncio.sleep(0.05)
        return await to_thread(*arguments)

    monkeypatch.setattr(Exchange, "run", slow_to_tidy)
    monkeypatch.setattr(asyncio, "to_thread", slow_thread)
    rig.engine.gate.set()
    for count in (1, 2):  # each on a connection of its own, which is closed at once
        reply = rig.http.post(SPEECH, json={"input": "One."} | options, headers=CLOSE)
        assert reply.status_code == 200
        recent = rig.http.get("/v1/requests").json()["recent"]
        assert [each["outcome"] for each in recent] == ["ok"] * count


@pytest.mark.parametrize(("key", "status"), [("secret", b"413"), ("wrong", b"401")])
def test_size_and_key_are_checked_before_the_body_is_sent(rig, key, status):
    with open_request(rig, b"", length=10**9, key=key) as connection:
        assert connection.recv(100).split()[1] == status


def test_a_body_without_a_length_is_counted(rig):
    chunks = iter([b" " * 600, b" " * 600])
    reply = rig.http.post(SPEECH, content=chunks, headers={"content-type": "application/json"})
    assert "max_json_bytes" in error_of(reply, 413)["message"]


def test_a_fault_before_the_first_audio_is_a_500_and_the_server_carries_on(rig):
    rig.engine.gate.set()
    reply = rig.http.post(SPEECH, json={"input": "Fail."})
    message = error_of(reply, 500)["message"]
    assert reply.headers["x-request-id"] in message
    assert "private detail" not in message
    assert rig.http.post(SPEECH, json={"input": "One."}).status_code == 200


def test_a_fault_in_mid_stream_is_never_a_clean_end(rig):
    rig.engine.gate.set()
    with pytest.raises(httpx.RemoteProtocolError):
        rig.http.post(SPEECH, json={"input": "One. Fail.", "response_format": "pcm"})
    assert recorded(rig, "error")


def test_a_task_that_is_off_says_how_to_turn_it_on(rig):
    reply = rig.http.post("/v1/embeddings", json={"input": "a"})
    assert "--embedding" in error_of(reply, 404)["message"]
