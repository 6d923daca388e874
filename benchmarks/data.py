"""The flags that say where the data is, and the reading of it. The layout is in the docs."""

import argparse
import sys
from pathlib import Path

import numpy as np

from speechgate.app.bench.samples import Sample, read_samples
from speechgate.core.errors import StartupError

DOCS = "See docs/benchmarks.md."
MANIFEST = "manifest.jsonl"


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("has to be 1 or more")
    return number


def parser(about: str | None, uses_data: bool = True) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    meaning = "the root of the data sets" if uses_data else "not used: this script needs no data"
    flags.add_argument("--data", type=Path, metavar="FOLDER", help=f"{meaning}. {DOCS}")
    return flags


def add_speech_set(flags: argparse.ArgumentParser) -> None:
    flags.add_argument(
        "--set", metavar="NAME", help="the speech set in FOLDER (default: librispeech)"
    )
    flags.add_argument("--clips", type=positive, metavar="N", help="take N evenly spaced clips")


def transcription_parser(about: str | None) -> argparse.ArgumentParser:
    flags = parser(about)
    add_speech_set(flags)
    flags.add_argument(
        "--model",
        default="openai/whisper-base",
        type=lambda name: None if name == "default" else name,
        help='a model, or "default" for the default pair',
    )
    return flags


def data_file(root: Path | None, name: str) -> Path:
    """The file `name` under the --data folder. Exits with one line if it is not there."""
    if root is None:
        sys.exit(f"Pass --data FOLDER, where FOLDER holds {name}. {DOCS}")
    if not (path := root / name).is_file():
        sys.exit(f"{path} is missing. {DOCS}")
    return path.resolve()


def read_clips(args: argparse.Namespace) -> list[Sample]:
    """The clips of the chosen speech set that have a reference text."""
    is_one_set = args.data and not args.set and (args.data / MANIFEST).is_file()
    name = MANIFEST if is_one_set else f"{args.set or 'librispeech'}/{MANIFEST}"
    manifest = data_file(args.data, name)
    try:
        clips = [clip for clip in read_samples([manifest]) if clip.text is not None]
    except StartupError as error:
        sys.exit(f"{error}. {DOCS}")
    if not clips:
        sys.exit(f'No row of {manifest} has a "text". {DOCS}')
    count = min(args.clips or len(clips), len(clips))
    return [clips[at] for at in np.arange(count) * len(clips) // count]
