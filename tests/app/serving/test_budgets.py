"""Headers, bodies, forms and whole replies each count against a limit."""

import errno
import json
import socket
import tempfile
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path

import pytest

from benchmarks.harness.audio import silence, wav
from benchmarks.harness.server import wait_for
from speechgate.app.serving.protocol import MAX_HEADER_BYTES, MAX_HEADERS, MAX_PIPELINED
from speechgate.routers.http import streams, uploads
from tests.app.serving.test_limits import PART, TRANSCRIBE, UPLOAD
from tests.support.helpers import error_of
from tests.support.rig import SPEECH, BlockingRecognizer, open_request, recorded, rigged

GET = b"GET /health HTTP/1.1\r\nhost: a\r\n"
HANDSHAKE = b"GET /v1/realtime HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
FILE = {"file": wav(silence(0.1))}
WHOLE = {"input": "Long. " * 12, "stream": False, "response_format": "wav"}
"""Speech of 5.8 MB, which is too long to stay in memory."""


@pytest.fixture(scope="module")
def shared():
    limits = {"max_json_bytes": 10**6, "max_memory_bytes": 15 * 10**5, "max_spool_bytes": 8 * 10**6}
    with rigged(BlockingRecognizer(), **limits) as running:
        running.engine.gate.set()
        yield running


@pytest.fixture
def rig(shared):
    shared.core.requests.recent.clear()
    yield shared
    wait_for(lambda: not shared.core.requests.active and not shared.core.admission.memory.taken)


def reply_on(connection):
    (reply := HTTPResponse(connection)).begin()
    return reply.status, json.loads(reply.read())


def padded(size):
    return b'{"input": "One."}'.ljust(size)


@pytest.mark.parametrize(
    "head",
    [
        GET + (b"x: " + b"a" * 1000 + b"\r\n") * 70 + b"\r\n",
        GET + b"x: " + b"a" * 9_000_000,
        GET + b"x:\r\n" * MAX_HEADERS + b"\r\n",
        b"GET /health?" + b"a" * MAX_HEADER_BYTES,
        HANDSHAKE + (b"x: " + b"a" * 1000 + b"\r\n") * 3000 + b"\r\n",
    ],
    ids=["many", "endless", "tiny", "url", "websocket"],
)
def test_oversized_headers_get_a_431_without_a_key(rig, head):
    with socket.create_connection(rig.address, 10) as connection:
        connection.sendall(head)
        status, reply = reply_on(connection)
    assert status == 431
    assert f"{MAX_HEADER_BYTES:,} bytes" in reply["error"]["message"]


def test_a_431_can_be_found_in_the_log_by_its_id(rig, caplog):
    caplog.set_level("INFO", "speechgate")
    reply = rig.http.get("/health", headers={"x": "a" * MAX_HEADER_BYTES})
    assert f"{reply.headers['x-request-id']} refused" in caplog.text
    assert reply.status_code == 431


def test_each_request_on_a_connection_may_use_the_whole_header_limit(rig):
    with socket.create_connection(rig.address, 10) as connection:
        for _ in range(3):
            connection.sendall((GET + b"x: ").ljust(MAX_HEADER_BYTES - 4, b"a") + b"\r\n\r\n")
            assert reply_on(connection) == (200, {"status": "ok"})


def test_endless_trailers_end_the_request(rig):
    head = f"POST {SPEECH} HTTP/1.1\r\nauthorization: Bearer secret\r\n"
    head += "content-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n1\r\n{\r\n0\r\nx: "
    with socket.create_connection(rig.address, 10) as connection:
        connection.sendall(head.encode())
        wait_for(lambda: rig.core.requests.active)
        with pytest.raises(ConnectionError):
            connection.sendall(b"a" * 50_000_000)
    assert recorded(rig, "cancelled")


@pytest.mark.parametrize(("count", "answered"), [(MAX_PIPELINED,) * 2, (MAX_PIPELINED + 9, 0)])
def test_pipelined_requests_are_answered_up_to_a_limit(rig, count, answered):
    with socket.create_connection(rig.address, 10) as connection:
        connection.sendall((GET + b"\r\n") * (count - 1) + GET + b"connection: close\r\n\r\n")
        assert connection.makefile("rb").read().count(b"200 OK") == answered


def test_bodies_share_the_memory_budget_as_their_bytes_arrive(rig):
    memory, json_type = rig.core.admission.memory, {"content-type": "application/json"}
    with open_request(rig, b" ", 900_000) as first:
        wait_for(lambda: memory.taken.total() == 1)
        assert rig.http.post(SPEECH, content=padded(900_000), headers=json_type).is_success
        first.sendall(b" " * 800_000)
        wait_for(lambda: memory.taken.total() == 800_001)
        for content in (padded(900_000), iter([padded(900_000)])):  # with a length and without
            reply = rig.http.post(SPEECH, content=content, headers=json_type)
            assert "max_memory_bytes" in error_of(reply, 429)["message"]
        reply = rig.http.post(TRANSCRIBE, files=FILE, data={"prompt": "a" * 900_000})
        assert "max_memory_bytes" in error_of(reply, 429)["message"]
        first.sendall(padded(99_999))
        assert first.recv(100).split()[1] == b"200"


def test_parsed_values_count_against_the_memory_budget(rig):
    reply = rig.http.post(SPEECH, json={"input": "One.", "unknown": [[]] * 50_000})
    assert "max_memory_bytes" in error_of(reply, 413)["message"]


def test_uploads_that_declare_much_and_send_little_leave_room_for_others(rig):
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(open_request(rig, PART + b"12345", 7 * 10**6, **UPLOAD))
        wait_for(lambda: len(rig.core.requests.active) == 8)
        assert rig.http.post(TRANSCRIBE, files=FILE).status_code == 200


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"keywords[]": ["a" * 200_000] * 6}, "max_json_bytes"),
        ({"keywords": json.dumps([[]] * 20_000)}, "10,000 items"),
        ({"languages": "en," * 20_000}, "10,000 items"),
    ],
    ids=["bytes", "json list", "comma list"],
)
def test_a_forms_text_has_limits(rig, fields, cause):
    assert cause in error_of(rig.http.post(TRANSCRIBE, files=FILE, data=fields), 413)["message"]


def test_a_field_that_is_too_large_is_named(rig, monkeypatch):
    monkeypatch.setattr(uploads, "_MAX_FIELD_BYTES", 1000)
    error = error_of(rig.http.post(TRANSCRIBE, files=FILE, data={"prompt": "a" * 1001}), 400)
    assert (error["param"], "1,000 bytes" in error["message"]) == ("prompt", True)


def test_a_form_without_files_is_limited_like_json(rig):
    reply = rig.http.post("/v1/audio/detokenize", data={"tokens": "1," * 400_000})
    assert "max_json_bytes" in error_of(reply, 413)["message"]


@pytest.mark.parametrize(
    ("path", "name", "first"),
    [
        (TRANSCRIBE, "file", "a.wav"),
        (TRANSCRIBE, "file", None),
        ("/asr", "audio_file", "a.wav"),
        ("/v1/audio/detokenize", "reference", "a.wav"),
    ],
)
def test_two_parts_for_one_file_are_refused(rig, path, name, first):
    files = [(name, (first, b"one")), (name, ("b.wav", FILE["file"]))]
    error = error_of(rig.http.post(path, files=files), 400)
    assert error["param"] == name
    assert "2 parts" in error["message"]


def test_a_whole_reply_counts_against_the_spool(rig):
    assert len(rig.http.post(SPEECH, json=WHOLE).content) > 5_700_000
    with open_request(rig, PART + bytes(3_000_000), 4_000_000, **UPLOAD):
        wait_for(lambda: sum(each.spooled for each in [*rig.core.requests.active]) > 3_000_000)
        assert "max_spool_bytes" in error_of(rig.http.post(SPEECH, json=WHOLE), 429)["message"]
    recorded(rig, "cancelled")
    rig.engine.said.clear()
    reply = rig.http.post(SPEECH, json=WHOLE | {"input": "Long. " * 100})
    assert "max_spool_bytes" in error_of(reply, 413)["message"]
    assert len(rig.engine.said) < 25


@pytest.mark.parametrize(
    ("number", "status", "cause"),
    [(errno.ENOSPC, 429, "full"), (errno.EROFS, 503, "Read-only")],
)
def test_a_broken_spool_folder_is_named_and_the_server_is_not_ready(
    rig, monkeypatch, number, status, cause
):
    def broken(*arguments, **options):
        if number == errno.ENOSPC:
            return Path("/dev/full").open("w+b")
        raise OSError(number, "Read-only file system")

    tempfile.gettempdir()
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", broken)
        patch.setattr(streams, "_MAX_IN_MEMORY", 1)
        replies = [
            rig.http.post(SPEECH, json=WHOLE | {"response_format": format})
            for format in ("wav", "mp3", "flac")
        ]
        for reply in (*replies, rig.http.post(TRANSCRIBE, files={"file": bytes(2_000_000)})):
            assert cause in error_of(reply, status)["message"]
            assert "spool_folder" in reply.text
        assert cause in error_of(rig.http.get("/ready"), 503)["message"]
        assert rig.http.post(SPEECH, json={"input": "One."}).status_code == 200
    assert rig.http.get("/ready").status_code == 200


def test_a_request_cut_by_the_drain_counts_as_cancelled():
    with rigged(drain_seconds=0) as rig, open_request(rig, b'{"input": "One."}') as connection:
        wait_for(lambda: rig.engine.said)
        rig.server.should_exit = True
        status, reply = reply_on(connection)
    assert (status, reply["error"]["code"]) == (503, "unavailable")
    assert [each.outcome for each in rig.core.requests.recent] == ["cancelled"]


@pytest.mark.parametrize(
    "opening", ["POST {} HTTP/1.1", "POST {} HTTP/1.1\r\nconnection: close", "POST {} HTTP/1.0"]
)
@pytest.mark.parametrize(
    ("path", "key", "status"),
    [(TRANSCRIBE, "secret", 413), (TRANSCRIBE, "wrong", 401), ("/nowhere", "secret", 404)],
)
def test_a_client_that_sends_all_before_it_reads_gets_an_early_refusal(
    rig, opening, path, key, status
):
    field = b'--b\r\ncontent-disposition: form-data; name="known_speaker_references[]"\r\n\r\n'
    body = (field + b"A" * 240_000 + b"\r\n") * 32 + b"--b--\r\n"
    head = (
        f"{opening.format(path)}\r\nhost: a\r\nauthorization: Bearer {key}\r\n"
        f"content-type: multipart/form-data; boundary=b\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection(rig.address, timeout=10) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**16)
        connection.sendall(head.encode() + body)
        assert reply_on(connection)[0] == status
