"""How two keys share the cores: one's file and clip, beside one of the other's files and fifty.

python -m benchmarks.teams --data FOLDER
"""

import json
import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.data import read_clips, transcription_parser
from benchmarks.harness.server import Server, only, serve, wait_for
from benchmarks.long_files import recording
from benchmarks.stats import spread
from speechgate.app.bench.clients import TranscriptionClient
from speechgate.app.bench.load import connect
from speechgate.app.bench.samples import Sample

KEYS = [{"name": name, "key": f"sk-{name}", "admin": True} for name in ("busy", "quiet")]
MAX_PAUSE_SECONDS = 1.0


def active(server: Server, key: str) -> list[dict[str, Any]]:
    return [each for each in server.http.get("/v1/requests").json()["active"] if each["key"] == key]


def client(server: Server, key: str) -> TranscriptionClient:
    return TranscriptionClient(connect(server.url, f"sk-{key}", 7200))


@contextmanager
def sending(server: Server, key: str, file: Sample, count: int) -> Iterator[None]:
    """Keep `count` copies of the file open for the length of the block."""
    with ThreadPoolExecutor(count) as pool:
        jobs = [pool.submit(client(server, key).send, file) for _ in range(count)]
        wait_for(lambda: sum(e["state"] != "receiving" for e in active(server, key)) == count, 600)
        try:
            yield
            assert not any(job.done() for job in jobs), "a file ended early; raise --file-seconds"
        finally:
            for request in active(server, key):
                server.http.delete(f"/v1/requests/{request['id']}")


def compute(server: Server, key: str) -> float:
    stages = [stage for each in active(server, key) for stage in each["stages"].items()]
    return float(sum(seconds for name, seconds in stages if name != "queue"))


def main() -> None:
    flags = transcription_parser(__doc__)
    flags.add_argument("--files", type=int, default=50)
    flags.add_argument("--file-seconds", type=float, default=1800)
    flags.add_argument("--seconds", type=float, default=30, help="the length of each measurement")
    args = flags.parse_args()
    clips, pauses = read_clips(args), random.Random(0)
    clip = min(clips, key=lambda each: abs(each.seconds - 5))
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(*only(stt=args.model), env={"SPEECHGATE_KEYS": json.dumps(KEYS)}) as server,
    ):
        server.http.headers["authorization"] = "Bearer sk-quiet"
        file = recording(clips, args.file_seconds, Path(folder, "long.wav"))
        quiet = client(server, "quiet")

        def latencies(files: int) -> float:
            outcomes, end = [], time.monotonic() + args.seconds
            while time.monotonic() < end:
                time.sleep(pauses.uniform(0, MAX_PAUSE_SECONDS))
                outcomes.append(quiet.send(clip))
            assert not any(each.error for each in outcomes)
            waits = [each.latency for each in outcomes]
            print(f"a {clip.seconds:.1f} s clip beside {files}: {spread(waits)}", flush=True)
            return mean(waits)

        with sending(server, "busy", file, 1):
            beside_one = latencies(1)
        with sending(server, "busy", file, args.files):
            print(f"its mean is {latencies(args.files) / beside_one:.2f}x that beside one file")
            with sending(server, "quiet", file, 1):
                before = compute(server, "quiet"), compute(server, "busy")
                time.sleep(args.seconds)
                own, other = (
                    compute(server, "quiet") - before[0],
                    compute(server, "busy") - before[1],
                )
            print(f"a file beside {args.files} gets {own / (own + other):.0%} of the device's time")


if __name__ == "__main__":
    main()
