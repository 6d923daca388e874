"""Short clips over HTTP against stock faster-whisper: throughput and word error rate.

python -m benchmarks.clips --model openai/whisper-base
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.common import Sample, compare_wer, read_manifest, stock_model
from tests.server import DATA, only, serve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--data", type=Path, default=DATA / "librispeech")
    args = parser.parse_args()
    samples, stock = read_manifest(args.data), stock_model(args.model)

    with serve(*only(stt=args.model)) as server:

        def gateway(sample: Sample) -> str:
            files = {"file": sample.path.read_bytes()}
            reply = server.http.post("/v1/audio/transcriptions", files=files)
            return reply.raise_for_status().json()["text"]

        def library(sample: Sample) -> str:
            return "".join(segment.text for segment in stock.transcribe(str(sample.path))[0])

        library(samples[0])
        seconds, texts = defaultdict(float), defaultdict(list)
        for sample in samples:  # in turn, so that a noisy spell slows both alike
            for side in (gateway, library):
                began = time.perf_counter()
                texts[side].append(side(sample))
                seconds[side] += time.perf_counter() - began

    audio = sum(sample.seconds for sample in samples)
    print(f"{args.model}, {len(samples)} clips, {audio:.0f} s")
    print(f"stock {audio / seconds[library]:.1f}x real time, ours {audio / seconds[gateway]:.1f}x")
    print(f"ratio {seconds[library] / seconds[gateway]:.2f}")
    print(compare_wer(samples, texts[gateway], texts[library]))


if __name__ == "__main__":
    main()
