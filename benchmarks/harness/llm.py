"""LLM servers on loopback: a real one, and a scripted one for faults."""

import json
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.harness.outside import free_port, running

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def real_llm(threads=2):
    """`transformers serve`, from the environment of `make test-all`."""
    port = free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--device=cpu"]
    command += ["--dtype=float32", "--host=127.0.0.1", f"--port={port}"]
    env = {"OMP_NUM_THREADS": str(threads), "HF_HUB_DISABLE_TELEMETRY": "1"}
    with running(command, f"http://127.0.0.1:{port}/health", env):
        yield f"http://127.0.0.1:{port}"


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "c1", "object": "chat.completion.chunk", "created": 1, "choices": [choice]}


USAGE = chunk() | {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 3}}
USAGE["usage"]["total_tokens"] = 8


def response(text):
    """A finished reply of the Responses API."""
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"id": "m1", "type": "message", "role": "assistant", "status": "completed"}
    usage = {"input_tokens": 5, "output_tokens": 3, "total_tokens": 8}
    whole = {"id": "r1", "object": "response", "model": "its-own-name", "status": "completed"}
    return whole | {"output": [message | {"content": content}], "usage": usage}


def response_events(*pieces):
    whole = response("".join(pieces))
    [message], at = whole["output"], {"item_id": "m1", "output_index": 0, "content_index": 0}
    part = message["content"][0] | {"text": ""}
    events = [
        {"type": "response.created", "response": whole | {"output": [], "usage": None}},
        {"type": "response.output_item.added", "item": message | {"content": []}, **at},
        {"type": "response.content_part.added", "part": part, **at},
        *({"type": "response.output_text.delta", "delta": p, "logprobs": [], **at} for p in pieces),
        {"type": "response.completed", "response": whole},
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


class _Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"data": [{"id": "scripted"}, {"id": "other"}]})

    def do_POST(self):
        server = self.server
        server.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.headers = self.headers
        usual = [chunk(content="Hi."), chunk("stop")] if server.body.get("stream") else (200, USAGE)
        if self.path.endswith("/responses"):
            usual = response_events("Hi.") if server.body.get("stream") else (200, response("Hi."))
        server.path = self.path
        if callable(script := getattr(server, "script", usual)):
            script = script(server.body)
        if isinstance(script, tuple):
            self.reply(*script)
            return
        self.send_response(200)
        self.end_headers()
        # A client that leaves with chunks unread resets the connection, and that is a hang-up too.
        with suppress(ConnectionError):
            self.stream(script)
        if "hang" in script:
            server.hung_up.set()

    def stream(self, steps):
        for step in steps:
            if step == "hang":
                self.rfile.read(1)
            elif isinstance(step, threading.Event):
                assert step.wait(60)
            else:
                self.wfile.write(f"data: {json.dumps(step, ensure_ascii=False)}\r\n\r\n".encode())

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def scripted_llm(port=0):
    """A fake LLM server that replies with its `script`.

    That is a status and a body, or the steps of a stream: chunks, events and "hang". It may
    also be a function that makes one of those from the request's body.
    """
    with ThreadingHTTPServer(("127.0.0.1", port), _Scripted) as server:
        server.url, server.hung_up = f"http://127.0.0.1:{server.server_port}", threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
