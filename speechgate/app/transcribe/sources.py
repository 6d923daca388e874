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


class Sources:
    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, Source]] = {}

    def check(self, recording: Path, transcript: Path) -> None:
        """Raise if the transcript is not of this recording. An unlisted one goes by its date."""
        if transcript.parent not in self._folders:
            self._folders[transcript.parent] = _read(transcript.with_name(_LIST))
        if source := self._folders[transcript.parent].get(transcript.name):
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


def _read(path: Path) -> dict[str, Source]:
    sources = {}
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a full disk may have cut the line short
                name, *fields = json.loads(line)
                sources[name] = Source(*fields)
    return sources
