"""This tree against a git revision, with the default models. The two servers take turns.

python -m benchmarks.revisions --data FOLDER --against HEAD~10
"""

import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks.data import add_speech_set, parser, positive, read_clips
from benchmarks.harness.server import serve
from benchmarks.long_files import recording
from benchmarks.speech import NO_COMMAS
from speechgate.app.bench.clients import SpeechClient, TranscriptionClient
from speechgate.app.bench.load import connect, run_load
from speechgate.app.bench.samples import Sample

ROOT = Path(__file__).parents[1]
Work = Callable[[httpx.Client], float]
"""Sends requests, and returns the seconds that count."""


def check_out(revision: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", revision, "speechgate"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")


def workloads(clips: Sequence[Sample], long: Sample) -> dict[str, tuple[int, Work]]:
    """Each kind of work, and how many times a round it is repeated."""

    def transcribe(samples: Sequence[Sample], clients: int) -> Work:
        def work(http: httpx.Client) -> float:
            outcomes, seconds = run_load(TranscriptionClient(http).send, samples, clients)
            assert not any(each.error for each in outcomes)
            return seconds

        return work

    def post(route: str, **body: object) -> Work:
        return lambda http: http.post(route, json=body).raise_for_status().elapsed.total_seconds()

    texts = [f"{number}. {NO_COMMAS * 5}" for number in range(40)]
    return {
        "clips, 1 client": (1, transcribe(clips, 1)),
        "clips, 8 clients": (1, transcribe(clips, 8)),
        f"a file of {long.seconds:.0f} s": (1, transcribe([long], 1)),
        "first audio": (8, lambda http: SpeechClient(http).send(NO_COMMAS).first_output or 0),
        "a whole sentence": (8, lambda http: SpeechClient(http).send(NO_COMMAS).latency),
        "embeddings": (1, post("embeddings", input=texts)),
        "rerank": (1, post("rerank", query="When will the bridge open?", documents=texts)),
    }


def main() -> None:
    flags = parser(__doc__)
    add_speech_set(flags)
    flags.set_defaults(clips=12)
    flags.add_argument("--against", required=True, metavar="REVISION")
    flags.add_argument("--rounds", type=positive, default=5)
    args = flags.parse_args()
    clips = read_clips(args)
    with ExitStack() as stack:
        folder, clients = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        check_out(args.against, folder)
        for source in ROOT, folder:
            command, env = (sys.executable, "-P", "-m", "speechgate"), {"PYTHONPATH": str(source)}
            server = stack.enter_context(serve("--speakers=none", command=command, env=env))
            clients.append(stack.enter_context(connect(server.url, None, 600)))
        long = recording(clips, 90, folder / "long.wav")
        for name, (repeats, work) in workloads(clips, long).items():
            rounds = [
                [time.sleep(0.1) or work(http) for http in clients]
                for _ in range(repeats * args.rounds)
            ]
            ratio = statistics.median(ours / theirs for ours, theirs in rounds)
            print(f"{name}: {ratio:.3f} of {args.against}'s time", flush=True)


if __name__ == "__main__":
    main()
