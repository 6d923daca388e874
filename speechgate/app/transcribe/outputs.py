"""Writes a transcript in each format, and remembers which recording it was made from."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

Event = dict[str, Any]

_STREAM_FIELDS = ("type", "subtitles", "labelled_text", "usage")
_LIST = ".speechgate-sources"
"""A file in the transcripts' folder. Each line is a transcript's name and its `Source`. Lines are
only added, so that runs can share a folder, and the last one for a name counts.
"""


class Source(NamedTuple):
    stamp: str
    """While this stays the same, the recording need not be read again to know its digest."""
    digest: str


def _verbose_json(done: Event) -> str:
    reply = {name: value for name, value in done.items() if name not in _STREAM_FIELDS}
    return json.dumps(reply, ensure_ascii=False) + "\n"


FORMATS: dict[str, Callable[[Event], str]] = {
    "txt": lambda done: done.get("labelled_text") or done["text"] + "\n",
    "srt": lambda done: done["subtitles"]["srt"],
    "vtt": lambda done: done["subtitles"]["vtt"],
    "json": _verbose_json,
}


def write(path: Path, done: Event, overwrite: bool) -> None:
    """Write the format that the path's suffix names. The file appears whole or not at all, because
    a later run takes it for finished work.
    """
    scratch = path.with_name(f".speechgate-{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("xb") as file:
            file.write(FORMATS[path.suffix[1:]](done).encode())
            file.flush()
            os.fsync(file.fileno())
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(f"{path.name} appeared during the work, and is left as it is.")
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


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
