"""How the cores are shared: eight clients against one, and small requests beside ten long files.

python -m benchmarks.sharing --data FOLDER clients backlog
"""

import random
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from benchmarks.data import read_clips, transcription_parser
from benchmarks.harness.server import Server, serve
from benchmarks.long_files import recording, seconds_to_idle
from benchmarks.speech import NO_COMMAS
from benchmarks.stats import spread
from speechgate.app.bench.clients import SpeechClient, TranscriptionClient
from speechgate.app.bench.load import connect, run_load
from speechgate.app.bench.samples import Sample

LONG_FILES, ROUNDS, SAMPLES, MAX_PAUSE_SECONDS = 10, 3, 30, 1.0


def clients(server: Server, http: httpx.Client, clips: Sequence[Sample]) -> None:
    """One client and eight alternate, so that load on the machine slows both alike."""
    audio, walls = sum(clip.seconds for clip in clips), {1: 0.0, 8: 0.0}
    for _ in range(ROUNDS):
        for count in walls:
            outcomes, wall = run_load(TranscriptionClient(http).send, clips, count)
            assert not any(each.error for each in outcomes)
            walls[count] += wall
            print(f"  {count} at once: {audio / wall:.1f}x real time", flush=True)
    print(f"8 clients get {walls[1] / walls[8]:.2f}x the throughput of one")


def backlog(server: Server, http: httpx.Client, clips: Sequence[Sample]) -> None:
    """Throughput on ten long files, latency of small requests beside them, and cancellation."""
    gateway, short = TranscriptionClient(http), min(clips, key=lambda clip: abs(clip.seconds - 5))

    def embed() -> float:
        return (
            http.post("embeddings", json={"input": "word"})
            .raise_for_status()
            .elapsed.total_seconds()
        )

    probes: dict[str, Callable[[], float | None]] = {
        "an embedding": embed,
        f"a {short.seconds:.1f} s clip": lambda: gateway.send(short).latency,
        "first audio": lambda: SpeechClient(http).send(NO_COMMAS).first_output,
    }
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(LONG_FILES) as pool:
        long = recording(clips, 600, Path(folder, "long.wav"))
        before = gateway.send(long).latency
        outcomes, together = run_load(gateway.send, [long] * LONG_FILES, LONG_FILES)
        assert not any(each.error for each in outcomes)
        alone = (before + gateway.send(long).latency) / 2
        print(
            f"one file: {long.seconds / alone:.1f}x real time; "
            f"{LONG_FILES} together keep {LONG_FILES * alone / together:.0%} of that",
            flush=True,
        )

        # Probing starts at once, because the server is busiest just after the files arrive.
        jobs = [pool.submit(gateway.send, long) for _ in range(LONG_FILES)]
        waits, pauses = {name: list[float]() for name in probes}, random.Random(0)
        while len(waits["first audio"]) < SAMPLES and not any(job.done() for job in jobs):
            for name, probe in probes.items():
                time.sleep(pauses.uniform(0, MAX_PAUSE_SECONDS))
                waits[name].append(probe() or 0)
        for name, values in waits.items():
            print(f"{name} beside {LONG_FILES} files: {spread(values)}")
        for request in server.http.get("/v1/requests").json()["active"]:
            server.http.delete(f"/v1/requests/{request['id']}")

        def hang_up(after_seconds: float) -> float:
            return seconds_to_idle(server, long, after_seconds, LONG_FILES)

        idle = [hang_up(pauses.uniform(2, 8)) for _ in range(SAMPLES)]
        print(f"idle after {LONG_FILES} hang up: {spread(idle)}")
        print(f"peak memory: {server.peak_bytes() / 1e6:.0f} MB")


def main() -> None:
    parts = {each.__name__: each for each in (clients, backlog)}
    flags = transcription_parser(__doc__)
    flags.add_argument("parts", nargs="+", choices=parts)
    args = flags.parse_args()
    clips = read_clips(args)
    with serve(f"--stt={args.model}") as server, connect(server.url, None, 7200) as http:
        print(args.model)
        for part in args.parts:
            parts[part](server, http, clips)


if __name__ == "__main__":
    main()
