"""Reloads that each swap a model and rotate a key, under mixed load. Exits with 1 on a fault.

python -m benchmarks.reload [--reloads 20]
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness.audio import SENTENCE, stock_speech
from benchmarks.harness.reloading import ADMIN, mixed_load, swap, write_config
from benchmarks.harness.server import Server, serve, wait_for

MAX_GROWTH_MB = 100
OTHERS = {"speakers": "none", "rerank": "none", "tts": "en_US-john-medium"}


def resident_mb(server: Server) -> float:
    """The median over three seconds, since the requests in flight make it swing."""
    samples = []
    for _ in range(30):
        time.sleep(0.1)
        samples.append(server.usage.memory_info().rss / 1e6)
    return float(statistics.median(samples))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reloads", type=int, default=20, help="an even number")
    parser.add_argument("--models", nargs=2, default=["openai/whisper-base", "openai/whisper-tiny"])
    parser.add_argument("--pause", type=float, default=0.5, help="a client's seconds between calls")
    arguments, seconds = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "speechgate.toml")
        write_config(path, api_keys=[ADMIN, "key-0"], stt=arguments.models[0], **OTHERS)
        with (
            serve(f"--config={path}") as server,
            mixed_load(server.url, stock_speech(SENTENCE), arguments.pause) as tally,
        ):
            before = resident_mb(server)
            for number in range(1, arguments.reloads + 1):
                began = time.perf_counter()
                swap(server, path, number, stt=arguments.models[number % 2], **OTHERS)
                seconds.append(time.perf_counter() - began)
                # Otherwise the next reload would take the old engine back and load nothing.
                wait_for(lambda: server.log.count("Freed the replaced") == len(seconds), 300, 0.1)
            after = resident_mb(server)
    for name in sorted({name for name, _ in tally}):
        print(f"{name}: {tally[name, True]} right, {tally[name, False]} failed")
    print(f"A reload: median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s")
    print(f"Resident memory: {before:.0f} MB before, {after:.0f} MB after ({after - before:+.0f})")
    sys.exit(after - before > MAX_GROWTH_MB or not all(right for _, right in tally))


if __name__ == "__main__":
    main()
