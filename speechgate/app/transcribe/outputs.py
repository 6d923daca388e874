"""Makes each format's file from the last event of a transcription's stream."""

import json
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

Event = dict[str, Any]

_STREAM_FIELDS = ("type", "subtitles", "labelled_text", "usage")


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
