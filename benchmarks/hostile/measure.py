"""Sends each case to a server whose memory is capped, and checks what it costs the others."""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import chain
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.harness.audio import SENTENCE
from benchmarks.harness.server import Server, serve, wait_for
from benchmarks.hostile import oversized, selfish
from benchmarks.hostile.client import KEY, MB, OTHER_KEY, SPEECH, Case, Client, trimmed_size

MEMORY_CAP = 1500 * MB
"""How far the server's data segment may grow after its first burst. Allocations past that fail."""
MAX_SLOWDOWN = 10
"""For the first audio of another key's speech, against the idle server's."""
TRIMMABLE = """
import ctypes, gc, runpy, signal
signal.signal(signal.SIGUSR1, lambda *_: (gc.collect(), ctypes.CDLL(None).malloc_trim(0)))
runpy.run_module("speechgate", run_name="__main__")
"""
"""The server, made to return its free memory on a signal, so that no case can reuse another's."""


def _probe(address: tuple[str, int], pipe: Any) -> None:
    connection, samples = HTTPConnection(*address), []
    pipe.send("started")
    while not pipe.poll(0.01) or not samples:
        began = time.perf_counter()
        connection.request("GET", "/health")
        connection.getresponse().read()
        samples.append(time.perf_counter() - began)
    pipe.send(samples)


@contextmanager
def probed(address: tuple[str, int]) -> Iterator[list[float]]:
    """Collect the latencies of /health, from a process that the load generator cannot delay."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_probe, args=(address, theirs), daemon=True)
    process.start()
    ours.recv()
    try:
        yield (samples := list[float]())
    finally:
        ours.send("stop")
        samples += ours.recv()
        process.join()


def first_audio(server: Server) -> float:
    body = {"input": (f"{SENTENCE} " * 200)[:6000], "response_format": "pcm"}
    began, headers = time.perf_counter(), {"authorization": f"Bearer {OTHER_KEY}"}
    # The probe's process has copies of the server's pooled sockets, so those would not hang up.
    options: dict[str, Any] = {"timeout": 300, "trust_env": False, "verify": False}
    with httpx.stream("POST", server.url + SPEECH, json=body, headers=headers, **options) as reply:
        next(reply.raise_for_status().iter_bytes())
        return time.perf_counter() - began


def beside_neighbour(server: Server, case: Case) -> tuple[list[str], float, float]:
    """The case's statuses, and the neighbour's wait on the idle server and at its longest."""
    idle, waits = float(np.median([first_audio(server) for _ in range(3)])), [0.0]
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(case.send)
        while len(waits) < 2 or not sending.done():
            time.sleep(0.1)
            waits.append(first_audio(server))
    return sending.result(), idle, max(waits)


def is_idle_in_a_second(server: Server) -> bool:
    time.sleep(0.8)
    before = server.cpu_seconds()
    time.sleep(0.2)
    return server.cpu_seconds() - before < 0.05


def measure(server: Server, client: Client, case: Case) -> bool:
    """Send one case, print its figures, and return whether they are all in bounds."""
    trimmed_size(server)
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
    before = server.peak_bytes()
    with probed(client.address) as latencies:
        replies, idle, wait = (
            beside_neighbour(server, case) if case.neighbour else (case.send(), 0, 0)
        )
        statuses, stopped = Counter(replies), not case.neighbour or is_idle_in_a_second(server)
        wait_for(lambda: not server.http.get("/v1/requests").json()["active"])
    added, p99 = server.peak_bytes() - before, np.percentile(latencies, 99)
    allowed = case.allowed.split(" or ") if case.allowed else ["OK", "RESOURCE_EXHAUSTED"]
    checks = {
        "status": statuses.keys() <= {*allowed} and (not case.allowed or allowed[0] in statuses),
        "memory": added <= 10 * case.size + case.working_memory,
        "health": p99 < 0.1,
        "neighbour": wait <= MAX_SLOWDOWN * idle,
        "stopping": stopped,
    }
    failed = [name for name, passed in checks.items() if not passed]
    print(
        f"{case.name:<32} {case.size / MB:7.1f} MB sent {added / MB:5.0f} MB added "
        f"/health p99 {1000 * p99:4.0f} ms ",
        ", ".join(f"{count} x {status}" for status, count in sorted(statuses.items())),
        *([f" neighbour {wait:.2f} s, {idle:.2f} s alone"] if idle else []),
        *([f" FAILED: {', '.join(failed)}"] if failed else []),
        flush=True,
    )
    return not failed


def run(model: str, names: Sequence[str] = ()) -> bool:
    """Run the cases that have one of `names` in their name, or all, on a server of their own."""
    with _serving(model) as server:
        client = Client(server)
        passed = [measure(server, client, oversized.burst(client, "a burst of 32 after start-up"))]
        cap = server.usage.memory_info().data + MEMORY_CAP
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        passed += [
            measure(server, client, build(name))
            for name, build in chain(oversized.cases(client), selfish.cases(server, client))
            if not names or any(part in name for part in names)
        ]
        return all(passed) and " ERROR " not in server.log


@contextmanager
def _serving(model: str) -> Iterator[Server]:
    with selfish.endless_llm() as url, tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        config.write(f'api_keys = ["{KEY}", "{OTHER_KEY}"]\n[[chat]]\nurl = "{url}"\nmodel = "llm"')
        config.flush()
        flags = f"--stt={model}", "--grpc-port=0", f"--config={config.name}"
        with serve(*flags, command=(sys.executable, "-c", TRIMMABLE)) as server:
            server.http.headers["authorization"] = f"Bearer {KEY}"
            yield server
