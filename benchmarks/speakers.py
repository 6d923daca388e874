"""Diarization: who gets the speech, how many speakers are found, and what that costs.

accuracy  Conversations mixed from LibriSpeech, and every recording in FOLDER/*/ with an RTTM file.
          Needs `pip install pyannote.metrics`.
time      One conversation with and without diarize=true, in turns.
memory    The server's peak after a conversation of ten minutes, and after a long one.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks import data
from benchmarks.common import timed
from benchmarks.harness.audio import manifest, samples_of, wav
from benchmarks.harness.server import Server, only, serve
from speechgate.audio import SPEECH_RATE, Floats

Turns = list[tuple[float, float, str]]
Readers = dict[str, list[Path]]
_LONGEST_TURN = 16


def readers_in(root: Path | None) -> Readers:
    """The utterances of each LibriSpeech reader who has more than one."""
    readers = defaultdict(list)
    for row in manifest(data.data_file(root, f"librispeech/{data.MANIFEST}").parent):
        if row["duration"] < _LONGEST_TURN:
            readers[row["speaker"]].append(row["path"])
    return {reader: paths for reader, paths in readers.items() if len(paths) > 1}


def conversation(readers: Readers, people: int, turns: int, seed: int) -> tuple[Floats, Turns]:
    """Up to `turns` utterances of each of `people` readers, shuffled, with short pauses."""
    random = np.random.default_rng(seed)
    said = [
        (str(reader), readers[reader][at])
        for reader in random.choice(sorted(readers), people, replace=False)
        for at in random.permutation(len(readers[reader]))[:turns]
    ]
    parts, reference, now = [], [], 0.0
    for reader, path in (said[at] for at in random.permutation(len(said))):
        samples = samples_of(path.read_bytes())
        reference.append((now, now + len(samples) / SPEECH_RATE, reader))
        parts.append(np.pad(samples, (0, random.integers(int(0.6 * SPEECH_RATE)))))
        now += len(parts[-1]) / SPEECH_RATE
    return np.concatenate(parts), reference


def labelled_recordings(root: Path) -> Iterator[tuple[str, bytes, Turns]]:
    for rttm in sorted(root.glob("*/*.rttm")):
        [audio] = [p for p in rttm.parent.glob(f"{rttm.stem}.*") if p.suffix in (".wav", ".flac")]
        rows = map(str.split, rttm.read_text().splitlines())
        turns = [(float(row[3]), float(row[3]) + float(row[4]), row[7]) for row in rows]
        yield rttm.stem, audio.read_bytes(), turns


def post(server: Server, file: Any, **fields: str) -> Any:
    reply = server.http.post("/v1/audio/transcriptions", files={"file": file}, data=fields)
    return reply.raise_for_status().json()


def score(server: Server, title: str, recordings: Iterator[tuple[str, bytes, Turns]]) -> None:
    from pyannote.core import Annotation, Segment, Timeline
    from pyannote.metrics.diarization import DiarizationErrorRate

    def annotation(turns: Turns) -> Annotation:
        return Annotation.from_records((Segment(a, b), n, s) for n, (a, b, s) in enumerate(turns))

    full, alone, one_label = (DiarizationErrorRate(skip_overlap=s) for s in (False, True, True))
    counts = []
    for name, audio, turns in recordings:
        reply = post(server, audio, response_format="diarized_json", language="en")
        found = [(each["start"], each["end"], each["speaker"]) for each in reply["segments"]]
        truth, heard = annotation(turns), annotation(found)
        whole = Timeline([Segment(0, reply["duration"])])
        full(truth, heard, uem=whole)
        wrong = alone(truth, heard, uem=whole, detailed=True)["confusion"]
        one_label(truth, annotation([(a, b, "A") for a, b, _ in found]), uem=whole)
        people, labels = len(truth.labels()), len(heard.labels())
        counts.append(people == labels)
        print(
            f"  {name}: {labels} of {people} speakers, {wrong:.1f} s to the wrong one", flush=True
        )
    kinds = ("missed detection", "false alarm", "confusion")
    errors = ", ".join(f"{kind} {full[kind] / full['total']:.1%}" for kind in kinds)
    print(
        f"{title}: the count is right in {sum(counts)} of {len(counts)}. Of the speech that is not "
        f"overlapped, {alone['confusion'] / alone['total']:.1%} goes to the wrong speaker, and "
        f"{one_label['confusion'] / alone['total']:.1%} with one label for everybody. "
        f"DER {abs(full):.1%}: {errors}"
    )


def accuracy(server: Server, readers: Readers, args: argparse.Namespace) -> None:
    def mixed() -> Iterator[tuple[str, bytes, Turns]]:
        for seed in range(args.conversations):
            samples, turns = conversation(readers, seed % min(6, len(readers)) + 1, 3, seed)
            yield f"conversation {seed}", wav(samples), turns

    score(server, "Labelled recordings", labelled_recordings(args.data))
    score(server, "Conversations", mixed())


def time(server: Server, readers: Readers, args: argparse.Namespace) -> None:
    samples, _ = conversation(readers, 4, 8, 0)
    audio, seconds = wav(samples), len(samples) / SPEECH_RATE

    def took(diarize: str) -> float:
        return timed(lambda: post(server, audio, response_format="verbose_json", diarize=diarize))[
            1
        ]

    pairs = [(took("false"), took("true")) for _ in range(args.rounds)]
    plain, diarized = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{seconds:.0f} s of audio: {plain:.1f} s, and {diarized:.1f} s with speakers, "
        f"which add {diarized / plain - 1:.0%}"
    )


def memory(server: Server, readers: Readers, args: argparse.Namespace) -> None:
    for minutes in (min(10, args.minutes), args.minutes):
        with tempfile.TemporaryFile() as file:
            with soundfile.SoundFile(file, "w", SPEECH_RATE, 1, format="WAV") as sound:
                while (missing := minutes * 60 * SPEECH_RATE - sound.frames) > 0:
                    sound.write(conversation(readers, len(readers), 4, missing)[0][:missing])
            file.seek(0)
            reply = post(server, file, response_format="diarized_json", language="en")
        labels = {segment["speaker"] for segment in reply["segments"]}
        print(
            f"{minutes} minutes: {len(labels)} of {len(readers)} speakers, "
            f"peak {server.peak_bytes() / 1e6:.0f} MB"
        )


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, time, memory)}
    flags = data.parser(__doc__)
    flags.add_argument("part", choices=parts)
    flags.add_argument("--model", help="the transcription model (default: the server's)")
    flags.add_argument("--speakers", help="the embedding model (default: the server's)")
    flags.add_argument("--conversations", type=data.positive, default=30, metavar="N")
    flags.add_argument("--rounds", type=data.positive, default=3, metavar="N")
    flags.add_argument("--minutes", type=data.positive, default=120, metavar="N")
    args = flags.parse_args()
    readers, models = readers_in(args.data), only(stt=args.model, speakers=args.speakers)
    with serve(*(flag for flag in models if not flag.endswith("=None"))) as server:
        parts[args.part](server, readers, args)


if __name__ == "__main__":
    main()
