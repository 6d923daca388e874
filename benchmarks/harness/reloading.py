"""Reloads a real server under mixed load."""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from benchmarks.harness.audio import SENTENCE
from benchmarks.harness.live import COMPLETED, FAILED, pcm, session
from benchmarks.harness.server import bearer

ADMIN = "admin-secret"


def write_config(path, **settings):
    """Strings, numbers and lists of them are written alike in JSON and in TOML."""
    path.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
    return path


@contextmanager
def mixed_load(url, spoken, pause=0.0):
    """Keep a client busy on each task, on one Realtime session and on /ready.

    The counter that this gives has the replies, by client and by whether they were right.
    """
    tally, stop, turn = Counter(), threading.Event(), pcm(spoken, 1)

    def repeat(name, succeeds):
        while not stop.wait(max(pause, 0.02)):
            tally[name, succeeds()] += 1

    def transcribe():
        reply = http.post("/v1/audio/transcriptions", files={"file": spoken})
        return reply.is_success and "lazy dog" in reply.text

    def converse():
        live.say(turn)
        return "lazy dog" in live.until(COMPLETED, FAILED).get("transcript", "")

    def posts(path, **body):
        return lambda: http.post(path, json=body).is_success

    clients = {
        "transcription": transcribe,
        "realtime": converse,
        "speech": posts("/v1/audio/speech", input=SENTENCE),
        "embeddings": posts("/v1/embeddings", input=[SENTENCE] * 4),
        "ready": lambda: http.get("/ready").status_code == 200,
    }
    with (
        httpx.Client(base_url=url, headers=bearer(ADMIN), timeout=120, trust_env=False) as http,
        session(url, key=ADMIN) as live,
        ThreadPoolExecutor(len(clients)) as pool,
    ):
        running = [pool.submit(repeat, *each) for each in clients.items()]
        try:
            while len({name for name, _ in [*tally]}) < len(clients):
                if any(each.done() for each in running):
                    break
                time.sleep(0.05)
            yield tally
        finally:
            stop.set()
        for each in running:
            each.result()


def swap(server, path, number, **settings):
    """Reload with these settings and key `number`, which replaces the one before it."""
    write_config(path, api_keys=[ADMIN, f"key-{number}"], **settings)
    reply = server.http.post("/v1/reload", headers=bearer(ADMIN))
    assert reply.is_success, reply.text
    statuses = [
        server.http.get("/v1/models", headers=bearer(f"key-{each}")).status_code
        for each in (number - 1, number)
    ]
    assert statuses == [401, 200]
    return reply.json()
