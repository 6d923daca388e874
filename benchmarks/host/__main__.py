"""What the host costs when the networks take no time, beside an earlier revision.

python -m benchmarks.host --data FOLDER [--against REVISION]

It reports the audio for each core second, workers included, and the time under the GIL.
"""

import argparse
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import av
import psutil

from benchmarks.common import compare_wer
from benchmarks.data import add_speech_set, parser, positive, read_clips
from benchmarks.harness.server import Server, only, serve
from benchmarks.long_files import recording
from benchmarks.revisions import check_out
from speechgate.app.bench.samples import Sample

ROOT = Path(__file__).resolve().parents[2]
OURS, CLIENTS, ROUNDS, SAMPLE_RATE = "this tree", 8, 5, 199


def encoded(source: Sample, path: Path, codec: str, rate: int, layout: str) -> Sample:
    with av.open(source.path) as original, av.open(path, "w") as file:
        track = file.add_stream(codec, rate, layout=layout, bit_rate=128_000)
        for frame in [*original.decode(audio=0), None]:
            file.mux(track.encode(frame))
    return Sample(path, source.seconds, source.text)


def send(server: Server, samples: Sequence[Sample], clients: int) -> list[str]:
    def one(sample: Sample) -> str:
        with sample.path.open("rb") as file:
            reply = server.http.post("/v1/audio/transcriptions", files={"file": file})
        return reply.raise_for_status().json()["text"]

    # Real clients are on other machines, so these must not interrupt a thread that holds the GIL.
    with ThreadPoolExecutor(clients, initializer=partial(os.nice, 19)) as pool:
        return list(pool.map(one, samples))


def watched(server: Server, work: Callable[[], object], profile: Path) -> tuple[float, float]:
    """The seconds that the work took, and those in which py-spy saw the server's GIL held."""
    command = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking"]
    command += [f"--pid={server.process.pid}", f"--rate={SAMPLE_RATE}", "-f", "raw", "-o", profile]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spy:
        spy.stdout.readline()
        began = time.perf_counter()
        work()
        seconds = time.perf_counter() - began
        spy.send_signal(signal.SIGINT)
        report = spy.communicate()[0]
    # An error is a stack that changed while it was read, so its thread did hold the GIL.
    if not (counts := re.search(r"Samples: (\d+) Errors: (\d+)", report)):
        sys.exit("py-spy cannot read the server. Run this as root, or allow ptrace.")
    return seconds, sum(map(int, counts.groups())) / SAMPLE_RATE


def beside(server: Server, work: Callable[[], object]) -> str:
    """/health and the memory of the server and its workers, while the work runs."""
    waits, sizes = [], []
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not running.done():
            began = time.perf_counter()
            server.http.get("/health").raise_for_status()
            waits.append(time.perf_counter() - began)
            with suppress(psutil.NoSuchProcess):
                sizes.append(sum(each.memory_info().rss for each in server.family))
            time.sleep(0.02)
        running.result()
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[-1]
    return f"/health p99 {1000 * p99:.0f} ms, {(max(sizes) - sizes[0]) / 1e6:.0f} MB added"


@contextmanager
def replaying(source: Path, tape: Path) -> Iterator[Server]:
    command = sys.executable, "-P", Path(__file__).with_name("replaying.py")
    env = {"PYTHONPATH": str(source), "RECORDING": str(tape)}
    with serve(*only(stt=None), command=command, env=env) as server:
        yield server


def measure(
    title: str, samples: list[Sample], clients: int, servers: dict[str, Server], folder: Path
) -> None:
    """The servers take turns, and each figure is the median of the rounds."""
    repeats = -(-3000 // int(sum(each.seconds for each in samples)))
    audio = repeats * sum(each.seconds for each in samples)
    texts = {name: send(server, samples, clients) for name, server in servers.items()}  # recording
    rounds: dict[str, list[tuple[float, float, float]]] = {name: [] for name in servers}
    while min(map(len, rounds.values())) < ROUNDS:
        for name, server in servers.items():
            tape = folder / f"{name}.tape"
            recorded, cpu = tape.stat().st_size, server.cpu_seconds()
            work = partial(send, server, samples * repeats, clients)
            wall, gil = watched(server, work, folder / f"{name}, {title}.profile")
            if tape.stat().st_size == recorded:  # otherwise a new batch shape ran a real network
                rounds[name].append((wall, server.cpu_seconds() - cpu, gil))
    print(f"{title}, {clients} at once:")
    figures = {}
    for name, server in servers.items():
        wall, cpu, gil = figures[name] = [*map(statistics.median, zip(*rounds[name], strict=True))]
        print(
            f"  {name}: {audio / wall:,.0f}x real time on {cpu / wall:.2f} cores, "
            f"{audio / cpu:,.0f}x for each core; GIL {1000 * gil / audio:.3f} ms for each second, "
            f"a ceiling of {audio / gil:,.0f}x; "
            + beside(server, partial(send, server, samples * repeats, clients))
        )
    for name in servers.keys() - {OURS}:
        (_, cpu, gil), (_, their_cpu, their_gil) = figures[OURS], figures[name]
        print(
            f"  against {name}: {their_cpu / cpu:.2f}x the audio for each core second, "
            f"{gil / their_gil:.3f} of the GIL's time;",
            compare_wer(samples, texts[OURS], texts[name]),
            flush=True,
        )


def arguments() -> argparse.Namespace:
    flags = parser(__doc__)
    add_speech_set(flags)
    flags.set_defaults(clips=40)
    flags.add_argument("--against", default="185e3bf", help='a git revision, or "none"')
    flags.add_argument("--minutes", type=positive, default=10, help="the MP3's length")
    flags.add_argument("--keep", type=Path, help="a folder for the outputs and py-spy's profiles")
    return flags.parse_args()


def main() -> None:
    args = arguments()
    clips = read_clips(args)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder := args.keep or scratch).mkdir(exist_ok=True)
        sources = {OURS: ROOT}
        if args.against != "none":
            check_out(args.against, scratch)
            sources[args.against.replace("/", " ")] = scratch
        wavs = [
            encoded(clip, scratch / f"{at}.wav", "pcm_s16le", 16_000, "mono")
            for at, clip in enumerate(clips)
        ]
        long = recording(clips, 60 * args.minutes, scratch / "long.wav")
        long = encoded(long, scratch / "long.mp3", "libmp3lame", 44_100, "stereo")
        servers = {
            name: stack.enter_context(replaying(source, folder / f"{name}.tape"))
            for name, source in sources.items()
        }
        measure("WAV clips", wavs, CLIENTS, servers, folder)
        measure("A stereo MP3", [long], 1, servers, folder)


if __name__ == "__main__":
    main()
