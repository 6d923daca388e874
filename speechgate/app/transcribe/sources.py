"""Remembers which recording each transcript was made from, in a hidden file in its folder."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

_LIST = ".speechgate-sources"
"""Each line is a transcript's name and its `Source`. Lines are only added, so that runs can share a
folder, and the last one for a name counts.
"""


class Source(NamedTuple):
    stamp: str
    """While this stays the same, the recording need not be read again to know its digest."""
    digest: str


def stamp_of(recording: Path) -> str:
    status = recording.stat()
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def digest_of(recording: Path) -> str:
    with recording.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def remember(transcript: Path, source: Source) -> None:
    with transcript.with_name(_LIST).open("a") as file:
        file.write(json.dumps([transcript.name, *source]) + "\n")


def check(recording: Path, transcript: Path, source: Source | None) -> None:
    """Raise if the transcript is not of this recording. One with no source goes by its date."""
    if source:
        if source.stamp == stamp_of(recording) or source.digest == digest_of(recording):
            return
        problem = "was made from another recording, or before this one changed"
    elif transcript.lstat().st_mtime >= recording.stat().st_mtime:
        return
    else:
        problem = "is older than this recording, so it may be of other audio"
    raise FileExistsError(
        f"{transcript} {problem}. Move it, choose another --out, or add --overwrite."
    )


def sources_in(folder: Path) -> dict[str, Source]:
    sources = {}
    with suppress(FileNotFoundError):
        for line in (folder / _LIST).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a full disk may have cut the line short
                name, *fields = json.loads(line)
                sources[name] = Source(*fields)
    return sources
