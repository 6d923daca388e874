"""Requests and LLM replies that would hold up another key, or end the server."""

import json
import resource
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from websockets.exceptions import InvalidStatus

from benchmarks.harness.audio import SENTENCE, encode, silence, stock_speech
from benchmarks.harness.live import COMPLETED, FAILED, pcm, session, update
from benchmarks.harness.server import Server
from benchmarks.hostile.client import (
    KEY,
    MB,
    OTHER_KEY,
    SPEECH,
    Case,
    Client,
    post_form,
    post_json,
    trimmed_size,
)


class _EndlessLine(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        with suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\ndata: ")
            while True:
                self.wfile.write(b"a" * 1000)


@contextmanager
def endless_llm() -> Iterator[str]:
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _EndlessLine) as llm:
        threading.Thread(target=llm.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{llm.server_address[1]}"
        llm.shutdown()


def cases(server: Server, client: Client) -> Iterator[tuple[str, Callable[[str], Case]]]:
    def sent(allowed: str, make: Callable[[], bytes], copies: int, name: str) -> Case:
        requests = [make()] * copies
        send = partial(client.together, requests)
        if allowed == "hung up":
            send = partial(client.hanging_up, requests, 6)
        memory = 300 * MB + 16 * MB * copies  # the voice's tensors, and each request's buffers
        return Case(name, sum(map(len, requests)), send, allowed, memory, neighbour=True)

    def speech(text: str, **fields: object) -> Callable[[], bytes]:
        return partial(post_json, SPEECH, input=text, **fields)

    def alignment(seconds: int, words: int) -> bytes:
        fields = [("text", b"word " * words), ("response_format", b"srt")]
        audio = encode(silence(seconds), "flac", "flac")
        return post_form(audio, fields, path="/v1/audio/alignments")

    def references() -> bytes:
        return post_form(b"", [("known_speaker_references[]", b"A" * 1_280_000)] * 32)

    def live(send: Callable[[Server], list[str]], size: int, allowed: str, name: str) -> Case:
        return Case(name, size, partial(send, server), allowed)

    chat = partial(post_json, "/v1/chat/completions", messages=[{"content": "Hi"}], stream=True)
    nested, pauses = "[" * 49_000 + "a" + "]" * 49_000, 'a <break time="10s"/> ' * 360
    yield (
        "texts that crash eSpeak",
        partial(sent, "200", speech("a." * 97 + " " + "é." * 49, language="en"), 4),
    )
    yield "32 streams of speech", partial(sent, "hung up", speech(f"{SENTENCE} " * 200), 32)
    yield "6 alignments that cannot fit", partial(sent, "400", lambda: alignment(2, 20_000), 6)
    yield "6 alignments with silence", partial(sent, "hung up", lambda: alignment(1000, 20_000), 6)
    yield "8 texts of nested brackets", partial(sent, "200", speech(nested), 8)
    yield (
        "8 long texts with word times",
        partial(sent, "hung up", speech("$1.50, " * 14_000, timestamps=True), 8),
    )
    yield "32 hours of pauses as MP3", partial(sent, "hung up", speech(pauses, stream=False), 32)
    yield "4 endless lines from the LLM", partial(sent, "502", chat, 4)
    yield "32 speaker references", partial(sent, "413", references, 1)
    yield "6 session updates of 30 MB", partial(live, large_updates, 180 * MB, "error")
    yield "live audio with a full disk", partial(live, full_disk, 30 * MB, COMPLETED)
    yield "another key beside idle sessions", partial(live, idle_sessions, 0, "session.created")


def large_updates(server: Server) -> list[str]:
    """The websockets library keeps a connection's last frame until the next, so a ping follows."""
    before = trimmed_size(server)
    long, replies = "a" * 30 * MB, []
    events = [update(transcription={"prompt": long}), update(transcription={"keywords": [long]})]
    events.append({"type": "session.update", "session": {"include": [long]}})
    with ExitStack() as stack:
        for event in events * 2:
            live = stack.enter_context(session(server.url, key=KEY, max_size=None))
            live.socket.send(json.dumps(event))
            replies.append(live.until("error", "session.updated")["type"])
            live.socket.ping().wait()
        kept = trimmed_size(server) - before
    return replies + [f"{kept // MB} MB kept"] * (kept > 30 * MB)


def full_disk(server: Server) -> list[str]:
    """A limit on the size of each file stands in for the disk."""
    turns, limit = 12, partial(resource.prlimit, server.process.pid, resource.RLIMIT_FSIZE)
    before = limit((len(server.log) + 100_000, resource.RLIM_INFINITY))
    try:
        with session(server.url, key=KEY, max_queue=None) as live:
            live.say(pcm(stock_speech(SENTENCE), 1) * turns)
            return [live.until(COMPLETED, FAILED)["type"] for _ in range(turns)]
    finally:
        limit(before)


def idle_sessions(server: Server) -> list[str]:
    with ExitStack() as stack:
        with suppress(InvalidStatus):
            while True:
                stack.enter_context(session(server.url, key=KEY))
        try:
            return [stack.enter_context(session(server.url, key=OTHER_KEY)).next()["type"]]
        except InvalidStatus as refusal:
            return [str(refusal.response.status_code)]
