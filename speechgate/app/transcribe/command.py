"""The flags of `speechgate transcribe`, and the function that runs it."""

import argparse
import asyncio
from pathlib import Path

from speechgate.app.bench import command as bench
from speechgate.app.config.settings import Settings
from speechgate.app.transcribe.outputs import FORMATS
from speechgate.core.errors import StartupError

_FIELDS = (
    ("language", "CODE", "the language that is spoken (detected)"),
    ("prompt", "TEXT", "names and terms to spell as given (none)"),
    ("num-speakers", "N", "how many people speak; implies --diarize (estimated)"),
    ("track", "N", "the audio track to read, from 0 (the likeliest)"),
    ("max-line-length", "N", "the width of a subtitle's lines (42)"),
    ("max-lines", "N", "the most lines in a subtitle (2)"),
)
"""The flags that are passed on as the transcription request's fields of the same names."""


def _formats(text: str) -> list[str]:
    names = [name.strip(". ").lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in FORMATS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(FORMATS)}")
    return names


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a recording, or a folder to search")
    add("--format", type=_formats, action="extend", help=f"any of {','.join(FORMATS)} (srt)")
    add("--out", type=Path, metavar="FOLDER", help="where to write (beside each recording)")
    add("--overwrite", action="store_true", help="replace the transcripts that exist")
    add("--diarize", action="store_true", help="label the speakers")
    for flag, metavar, text in _FIELDS:
        add(f"--{flag}", metavar=metavar, help=text)
    add("--jobs", type=bench.positive, metavar="N", help="the most files to work on at once")
    add("--url", help="a speechgate server to use (none: load the models here)")


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    """Transcribe what is not yet done, and return the exit status: 1 if any file failed."""
    # Imported late, because `libraries.configure` has to run before NumPy is imported.
    from speechgate.app.transcribe.batch import Batch
    from speechgate.app.transcribe.recordings import Search

    fields = _fields(arguments)
    search = Search(arguments.paths)
    batch = Batch(search, arguments.format or ["srt"], arguments.out, arguments.overwrite)
    if batch.todo and arguments.url:
        from speechgate.app.transcribe.remote import Remote

        asyncio.run(batch.run(Remote(arguments.url, settings, fields), arguments.jobs))
    elif batch.todo:
        from speechgate.app.transcribe.local import Local

        asyncio.run(batch.run(Local(settings, fields), arguments.jobs))
    return batch.finish()


def _fields(arguments: argparse.Namespace) -> dict[str, str]:
    """The fields of the one request that gives every format of a recording."""
    given = vars(arguments)
    fields = {
        "stream": "true",
        "response_format": "verbose_json",
        "timestamp_granularities[]": "word",
        "include[0]": "subtitles",
        "include[1]": "progress",
    }
    names = (flag.replace("-", "_") for flag, _, _ in _FIELDS)
    fields |= {name: given[name] for name in names if given[name]}
    if arguments.diarize or arguments.num_speakers:
        fields["diarize"] = "true"
    if arguments.url:
        if local := [name for name in ("device", "speakers") if name in given]:
            raise StartupError(f"--{local[0]} cannot be used with --url: the server has its own.")
        if "stt" in given:
            fields["model"] = arguments.stt
    return fields
