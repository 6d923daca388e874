"""Mixed traffic at twice capacity, with hang-ups, stalls and bad files. Exits with 1 on a fault.

It ends with the requests of `benchmarks.hostile`, on a new server.

python -m benchmarks.soak --data FOLDER
"""

import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.data import DOCS, read_clips, transcription_parser
from benchmarks.harness.audio import wer
from benchmarks.harness.server import Server, serve
from benchmarks.hostile import measure as hostile
from benchmarks.long_files import recording
from benchmarks.stats import spread
from speechgate.app.bench.samples import Sample
from speechgate.workers.pool import MAX_IDLE

TRANSCRIBE, SPEECH = "/v1/audio/transcriptions", "/v1/audio/speech"
STALL_SECONDS = 10
MIN_CLIPS = 21
FAULTS = {"hang-up": 0.08, "bad file": 0.05, "stalled reader": 0.02, "stalled upload": 0.02}
"""How many requests with each fault are sent for each good one."""


@dataclass
class Job:
    path: str
    options: dict[str, Any]
    same: Callable[[httpx.Response, httpx.Response], bool]
    expected: Any = None
    """The reply to this request when the server has no other load."""


def same_words(a: httpx.Response, b: httpx.Response) -> bool:
    """int8 rounds a little differently in a batch, which can change a word."""
    return wer(a.json()["text"], b.json()["text"]) <= 0.25


def same_length(a: httpx.Response, b: httpx.Response) -> bool:
    """Piper draws its timing at random."""
    return 0.7 < len(a.content) / len(b.content) < 1.4


def same_numbers(a: httpx.Response, b: httpx.Response) -> bool:
    def numbers(reply: Any) -> list[Any]:
        rows = sorted(reply.get("data") or reply["results"], key=lambda row: row["index"])
        return [row.get("embedding") or row["relevance_score"] for row in rows]

    return np.allclose(numbers(a.json()), numbers(b.json()), atol=1e-3)


def workload(clips: list[Sample], folder: Path) -> list[Job]:
    texts = [str(clip.text).capitalize() + "." for clip in clips]
    files = [*clips[:15], recording(clips[20:], 90, folder / "long.wav")]
    jobs = [Job(TRANSCRIBE, {"files": {"file": f.path.read_bytes()}}, same_words) for f in files]
    for at in range(15):
        speech = {"input": texts[at], "response_format": ("pcm", "mp3", "wav")[at % 3]}
        some = texts[at : at + 1 + 2 * at]
        jobs += [
            Job(SPEECH, {"json": speech}, same_length),
            Job("/v1/embeddings", {"json": {"input": some}}, same_numbers),
            Job("/v2/rerank", {"json": {"query": texts[-at], "documents": some}}, same_numbers),
        ]
    return jobs


class Traffic:
    def __init__(self, http: httpx.AsyncClient, jobs: list[Job]) -> None:
        self.http, self.jobs, self.random = http, jobs, random.Random(0)
        self.tally: Counter[tuple[str, str]] = Counter()

    async def capacity(self) -> float:
        """Requests a second from 16 clients that each wait for their answer."""
        queue, began = self.random.sample(self.jobs * 4, 4 * len(self.jobs)), time.perf_counter()

        async def client() -> None:
            while queue:
                assert await self.check_reply(queue.pop()) == "correct"

        await asyncio.gather(*(client() for _ in range(16)))
        return 4 * len(self.jobs) / (time.perf_counter() - began)

    async def offer(self, rate: float, seconds: float) -> None:
        """Good requests arrive at random at `rate`, and the faults come on top."""
        kinds = {"good": 1.0} | FAULTS
        due = began = time.perf_counter()
        async with asyncio.TaskGroup() as group:
            while (
                due := due + self.random.expovariate(rate * sum(kinds.values()))
            ) < began + seconds:
                await asyncio.sleep(due - time.perf_counter())
                group.create_task(self.send(self.random.choices([*kinds], [*kinds.values()])[0]))

    async def send(self, kind: str) -> None:
        job = self.random.choice(self.jobs)
        try:
            if kind == "good":
                result = await self.check_reply(job)
            elif kind == "hang-up":
                result = "left"
                with suppress(TimeoutError):
                    result = await asyncio.wait_for(
                        self.check_reply(job), self.random.uniform(0.01, 5)
                    )
            elif kind == "bad file":
                junk = b"RIFF" * self.random.randrange(2) + bytes(self.random.randrange(3_000_000))
                result = str((await self.http.post(TRANSCRIBE, files={"file": junk})).status_code)
            else:
                result = await self.stall(reading=kind == "stalled reader")
        except (httpx.HTTPError, OSError) as error:
            result = type(error).__name__
        self.tally[kind, result] += 1

    async def check_reply(self, job: Job) -> str:
        reply = await self.http.post(job.path, **job.options)
        if reply.status_code != 200:
            return str(reply.status_code)
        return "correct" if job.same(job.expected, reply) else f"wrong at {job.path}"

    async def stall(self, reading: bool) -> str:
        """Stops reading or uploading until the server gives up, and returns the outcome."""
        id, url = f"stall-{self.random.getrandbits(64)}", self.http.base_url
        if reading:
            path, media = SPEECH, "application/json"
            body = json.dumps({"input": "Word after word. " * 999, "response_format": "pcm"})
        else:
            path, media = TRANSCRIBE, "multipart/form-data; boundary=b"
            body = '--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\n'
            body += "x" * 2_000_000
        reader, writer = await asyncio.open_connection(url.host, url.port)
        writer.write(
            f"POST {path} HTTP/1.1\r\nhost: soak\r\nx-request-id: {id}\r\ncontent-type: {media}\r\n"
            f"content-length: {len(body) + (not reading)}\r\n\r\n{body}".encode()
        )
        status = (await reader.readline()).split()[1].decode()
        while status == "200" and id in str((await self.http.get("/v1/requests")).json()["active"]):  # noqa: ASYNC110
            await asyncio.sleep(STALL_SECONDS)
        writer.transport.abort()
        return "dropped" if status == "200" else status


def watch(url: str, seconds: float) -> list[tuple[float, float]]:
    """Samples the latency of /health and the server's memory.

    It runs in its own process, so that the load generator does not delay the probes.
    """
    samples, until, memory = [], time.perf_counter() + seconds, 0.0
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        while (began := time.perf_counter()) < until:
            http.get("/health").raise_for_status()
            took = time.perf_counter() - began
            if len(samples) % 50 == 0:
                page = http.get("/metrics").text
                memory = float(page.split("\nprocess_resident_memory_bytes ")[1].split()[0])
            samples.append((took, memory))
            time.sleep(0.1)
    return samples


async def soak(server: Server, jobs: list[Job], seconds: float) -> tuple[Traffic, Any]:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx.AsyncClient(base_url=server.url, timeout=900, limits=limits) as http:
        traffic = Traffic(http, jobs)
        capacity = await traffic.capacity()
        print(f"capacity: {capacity:.1f} requests a second", flush=True)
        with ProcessPoolExecutor(1) as pool:
            probes = pool.submit(watch, server.url, seconds)
            await traffic.offer(2 * capacity, seconds)
            return traffic, np.array(probes.result())


def descriptors(server: Server) -> int:
    """The server keeps a socket to each idle worker, and their number varies up to a limit."""
    return server.usage.num_fds() - min(len(server.family) - 1, 1 + 2 * MAX_IDLE)


def main() -> None:
    flags = transcription_parser(__doc__)
    flags.add_argument("--minutes", type=float, default=10)
    args = flags.parse_args()
    clips = [clip for clip in read_clips(args) if 4 < clip.seconds < 15]
    if len(clips) < MIN_CLIPS:
        sys.exit(f"The soak needs {MIN_CLIPS} clips of 4 to 15 s, and has {len(clips)}. {DOCS}")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as spool:
        env = {"TMPDIR": spool, "SPEECHGATE_STALL_SECONDS": str(STALL_SECONDS)}
        with serve(f"--stt={args.model}", env=env) as server:
            jobs = workload(clips, Path(folder))
            for job in jobs:
                job.expected = server.http.post(job.path, **job.options).raise_for_status()
            before = descriptors(server)
            traffic, probes = asyncio.run(soak(server, jobs, 60 * args.minutes))
            time.sleep(3)
            active = server.http.get("/v1/requests").json()["active"]
            after, left = descriptors(server), list(Path(spool).iterdir())
            errors = server.log.count(" ERROR ")

    for (kind, result), count in sorted(traffic.tally.items()):
        print(f"{kind}: {count} {result}")
    health_p99 = np.percentile(probes[:, 0], 99)
    memory = [round(part.max() / 1e6) for part in np.array_split(probes[:, 1], 10)]
    print(f"/health: {spread(probes[:, 0], 'ms', percentile=99)}")
    print(f"peak MB in each tenth of the run: {memory}")
    print(f"open: {len(active)}; descriptors: {before}, then {after}; files: {len(left)}")
    allowed = {"good": "correct", "hang-up": "left correct", "bad file": "400"}
    allowed |= {"stalled reader": "dropped", "stalled upload": "408"}
    checks = {
        "answers": all(got in [*allowed[kind].split(), "429"] for kind, got in traffic.tally),
        "health": health_p99 < 0.1,
        "leaks": not (active or left or errors) and after <= before,
        "memory": max(memory[8:]) <= 1.05 * max(memory[5:7]),
        "hostile requests": hostile.run(args.model),
    }
    if failed := [name for name, passed in checks.items() if not passed]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
