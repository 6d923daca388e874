"""The default models against whisper-small alone, over HTTP, with no language given.

python -m benchmarks.default_pair --data FOLDER [clips] [hard] [long] [changes]
"""

import argparse
import random
import tempfile
import wave
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import httpx
from faster_whisper import decode_audio

from benchmarks.clips import Run, interleave, report
from benchmarks.data import MANIFEST, data_file, parser, positive
from benchmarks.harness.server import Server, only, serve
from benchmarks.long_files import recording
from speechgate.app.bench.clients import TranscriptionClient
from speechgate.app.bench.load import connect
from speechgate.app.bench.samples import Sample, read_samples, word_errors

PAIR, SMALL = "the default pair", "openai/whisper-small"
PARTS = ("clips", "hard", "long", "changes")
EUROPEAN = ("de", "es", "fr", "pt")


def read_set(root: Path, name: str) -> list[Sample]:
    samples = read_samples([data_file(root, f"{name}/{MANIFEST}")])
    return [each for each in samples if each.text is not None]


def compare(
    title: str, server: Server, clients: Mapping[str, httpx.Client], clips: Sequence[Sample]
) -> None:
    senders = {name: TranscriptionClient(http).send for name, http in clients.items()}
    systems = {name: lambda clip, send=send: send(clip).text for name, send in senders.items()}
    runs = interleave(server, systems, clips)
    if any(clip.text for clip in clips):
        report(clips, f"{title}, {len(clips)} clips", runs[PAIR], {SMALL: runs[SMALL]})
    else:
        words = {name: len(" ".join(run.texts).split()) for name, run in runs.items()}
        print(f"{title}, {len(clips)} clips: words written: {words}")


def long_files(
    server: Server, clients: Mapping[str, httpx.Client], clips: Sequence[Sample], folder: Path
) -> None:
    long = recording(clips, 600, folder / "long.wav")
    outcomes = {name: TranscriptionClient(http).send(long) for name, http in clients.items()}
    runs = {name: Run([each.text], each.latency) for name, each in outcomes.items()}
    report([long], "10 minutes", runs[PAIR], {SMALL: runs[SMALL]})
    peak = server.peak_bytes()
    TranscriptionClient(clients[PAIR]).send(recording(clips, 1800, folder / "longer.wav"))
    print(
        f"  peak memory {peak / 1e6:.0f} MB; after 30 minutes, {server.peak_bytes() / 1e6:.0f} MB"
    )


def mixtures(clips: Sequence[Sample], count: int) -> Iterator[tuple[list[Sample], float]]:
    """Two or three clips, each in another language than the last, and the pause between them."""
    choose = random.Random(1).choice
    usable = [clip for clip in clips if 3 < clip.seconds < 15 and "mix" not in clip.path.name]
    languages = sorted({clip.language for clip in usable})
    for _ in range(count):
        spoken = [choose([*languages, "en", "en"])]
        for _ in range(choose([1, 1, 2])):
            spoken.append(choose([each for each in (*languages, "en") if each != spoken[-1]]))
        parts = [choose([clip for clip in usable if clip.language == each]) for each in spoken]
        yield parts, choose([0.3, 0.8])


def changes(name: str, http: httpx.Client, clips: Sequence[Sample], count: int, file: Path) -> None:
    """Scores each part of a recording by the words whose times fall inside it."""
    form = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    mixed = alone = total = followed = 0
    for parts, pause in mixtures(clips, count):
        with wave.open(str(file), "wb") as out:
            out.setparams((1, 2, 16_000, 0, "NONE", ""))
            for part in parts:
                out.writeframes((decode_audio(str(part.path)) * 32767).astype("<i2").tobytes())
                out.writeframes(bytes(2 * int(pause * 16_000)))
        reply = http.post("audio/transcriptions", data=form, files={"file": file.read_bytes()})
        found = reply.raise_for_status().json()
        followed += {each["code"] for each in found["languages"]} == {p.language for p in parts}
        edges = pairwise([0, *accumulate(part.seconds + pause for part in parts)])
        for part, (start, end) in zip(parts, edges, strict=True):
            words = [
                w["word"] for w in found["words"] if start <= (w["start"] + w["end"]) / 2 < end
            ]
            errors, length = word_errors(part, " ".join(words))
            alone += word_errors(part, TranscriptionClient(http).send(part).text)[0]
            mixed, total = mixed + errors, total + length
    print(
        f"{name}, {count} recordings that change language: WER {100 * mixed / total:.2f}, and "
        f"{100 * alone / total:.2f} for the parts alone; {followed} list exactly their languages",
        flush=True,
    )


def arguments() -> argparse.Namespace:
    flags = parser(__doc__)
    flags.add_argument("parts", nargs="*", default=PARTS, help=f"default: {' '.join(PARTS)}")
    flags.add_argument("--mixtures", type=positive, default=20, metavar="N", help="for `changes`")
    args = flags.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        flags.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    return args


def main() -> None:
    args = arguments()
    english, other, wild = (read_set(args.data, n) for n in ("librispeech", "multilingual", "wild"))
    groups = {
        "clips": {
            "English": english,
            "German, Spanish, French and Portuguese": [c for c in other if c.language in EUROPEAN],
        },
        "hard": {
            "Chinese and Japanese": [c for c in other if c.language in ("zh", "ja")],
            "Lone words": [c for c in wild if 0 < len((c.text or "").split()) <= 2],
            "Calls": [c for c in wild if c.path.name.startswith(("earnings", "two_", "OSR"))],
            "Noise and music": [c for c in wild if not c.text],
        },
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(*only(stt=None)) as pair,
        serve(*only(stt=SMALL)) as small,
        connect(pair.url, None, 3600) as to_pair,
        connect(small.url, None, 3600) as to_small,
    ):
        clients = {PAIR: to_pair, SMALL: to_small}
        for part in args.parts:
            for title, clips in groups.get(part, {}).items():
                compare(title, pair, clients, clips)
        if "long" in args.parts:
            long_files(pair, clients, english, Path(folder))
        if "changes" in args.parts:
            for name, http in clients.items():
                changes(name, http, english + other, args.mixtures, Path(folder, "mixed.wav"))


if __name__ == "__main__":
    main()
