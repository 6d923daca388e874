"""Short clips: the gateway over HTTP against other libraries in process, in speed and WER.

python -m benchmarks.clips --data FOLDER --peers fastest openvino --openvino-model EXPORT
python -m benchmarks.clips --data FOLDER --model default --peers bfloat16 float32
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import psutil

from benchmarks import peers
from benchmarks.common import compare_wer, timed
from benchmarks.data import positive, read_clips, transcription_parser
from benchmarks.harness.server import Server, only, serve, wait_for
from speechgate.app.bench.clients import TranscriptionClient
from speechgate.app.bench.load import connect, run_load
from speechgate.app.bench.samples import Sample
from speechgate.core.cores import usable_cores

GIVEN, DETECTED = "gateway, language given", "gateway, language detected"
PEERS = {
    "fastest": ("faster-whisper at its fastest", GIVEN),
    "openvino": ("OpenVINO GenAI", GIVEN),
    "defaults": ("faster-whisper with its defaults", DETECTED),
    "bfloat16": ("transformers' Parakeet in bfloat16", DETECTED),
    "float32": ("transformers' Parakeet in float32", DETECTED),
}
"""Each peer's title, and the gateway run that is told as much about the language as the peer."""
IDLE_SECONDS = 0.05


@dataclass
class Run:
    texts: list[str] = field(default_factory=list)
    seconds: float = 0.0


def arguments() -> argparse.Namespace:
    flags = transcription_parser(__doc__)
    flags.add_argument(
        "--peers", nargs="+", choices=PEERS, default=["fastest"], help="default: fastest"
    )
    flags.add_argument("--openvino-model", type=Path, metavar="EXPORT", help="of --model, in int8")
    flags.add_argument("--clients", type=positive, metavar="N", help="also run N clients at once")
    args = flags.parse_args()
    if ("openvino" in args.peers) != bool(args.openvino_model):
        flags.error("--peers openvino and --openvino-model go together")
    return args


def load_peer(name: str, args: argparse.Namespace) -> peers.Transcribe:
    if name == "openvino":
        return peers.openvino(args.openvino_model)
    if name in ("bfloat16", "float32"):
        return peers.transformers_parakeet(name)
    configure = peers.at_its_fastest if name == "fastest" else peers.with_defaults
    return configure(peers.faster_whisper(args.model))


def wait_until_idle(server: Server) -> None:
    """Worker threads spin for a while after a job, which would slow whoever runs next."""
    processes = psutil.Process(), server.usage

    def cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def is_idle() -> bool:
        before = cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return cpu_seconds() - before < IDLE_SECONDS / 4

    wait_for(is_idle, every=0)


def interleave(
    server: Server, systems: Mapping[str, peers.Transcribe], clips: Sequence[Sample]
) -> dict[str, Run]:
    """All systems transcribe a clip before the next, so that load on the machine slows all alike.

    Each first has an untimed warm-up, and the order rotates from clip to clip.
    """
    for transcribe in systems.values():
        transcribe(clips[0])
    runs, order = defaultdict[str, Run](Run), list(systems)
    for clip in clips:
        for name in order:
            wait_until_idle(server)
            text, seconds = timed(partial(systems[name], clip))
            runs[name].texts.append(text)
            runs[name].seconds += seconds
        order.append(order.pop(0))
    return runs


def report(clips: Sequence[Sample], name: str, ours: Run, peer_runs: Mapping[str, Run]) -> None:
    audio = sum(clip.seconds for clip in clips)
    print(f"{name}: {audio / ours.seconds:.1f}x real time")
    for title, theirs in peer_runs.items():
        print(
            f"  {theirs.seconds / ours.seconds:.2f}x the speed of {title} "
            f"({audio / theirs.seconds:.1f}x real time); "
            f"{compare_wer(clips, ours.texts, theirs.texts)}",
            flush=True,
        )


def main() -> None:
    args = arguments()
    clips = read_clips(args)
    chosen = {name: PEERS[name] for name in PEERS if name in args.peers}
    systems = {title: load_peer(name, args) for name, (title, _) in chosen.items()}
    audio = sum(clip.seconds for clip in clips)
    print(
        f"{args.model or 'default'}: {len(clips)} clips, {audio:.0f} s, {usable_cores()} threads",
        flush=True,
    )

    with serve(*only(stt=args.model)) as server, connect(server.url, None, 3600) as http:
        client = TranscriptionClient(http)
        senders = {
            GIVEN: lambda clip: replace(client, language=clip.language).send(clip),
            DETECTED: client.send,
        }
        modes = list(dict.fromkeys(mode for _, mode in chosen.values()))
        systems |= {mode: lambda clip, send=senders[mode]: send(clip).text for mode in modes}
        runs = interleave(server, systems, clips)
        for mode in modes:
            peer_runs = {title: runs[title] for title, each in chosen.values() if each == mode}
            report(clips, mode, runs[mode], peer_runs)
            if args.clients:
                outcomes, wall = run_load(senders[mode], clips, args.clients)
                assert not any(each.error for each in outcomes)
                together = Run([each.text for each in outcomes], wall)
                report(clips, f"{mode}, {args.clients} clients", together, {"1 client": runs[mode]})
        for stage in ("decode", "inference"):
            spent = server.metric("stage_duration_seconds_sum", stage=stage)
            count = server.metric("stage_duration_seconds_count", stage=stage)
            print(f"the gateway's {stage} stage: {1000 * spent / count:.0f} ms a clip")


if __name__ == "__main__":
    main()
