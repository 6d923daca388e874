"""Cuts out the part of a recording that a NeMo manifest's `offset` and `duration` name."""

import math
import tempfile
import wave
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from speechgate.audio import SPEECH_RATE, AudioError, channels
from speechgate.audio.decode import decode
from speechgate.core.errors import StartupError


def excerpt(path: Path, offset: Any, duration: Any, where: str) -> Path:
    """A temporary WAV file. With no duration, or one of zero, it runs to the recording's end."""
    try:
        start, seconds = float(offset), float(duration or 0)
    except (TypeError, ValueError):
        start = seconds = math.nan
    if not (0 <= start < math.inf and 0 <= seconds < math.inf):
        raise StartupError(f'{where} has an "offset" or a "duration" that is not in seconds')
    try:
        pcm = _pcm(path)[2 * round(start * SPEECH_RATE) :]
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}") from None
    except AudioError as error:
        raise StartupError(f"{where} needs a part of {path}, but that {error}") from None
    if not pcm:
        raise StartupError(f'{where} has an "offset" past the end of {path}')
    with (
        tempfile.NamedTemporaryFile(suffix=".wav", dir=_folder().name, delete=False) as file,
        wave.open(file, "wb") as wav,
    ):
        wav.setparams((1, 2, SPEECH_RATE, 0, "NONE", ""))
        wav.writeframes(pcm[: 2 * round(seconds * SPEECH_RATE) or None])
    return Path(file.name)


@lru_cache(maxsize=1)  # a manifest lists the parts of one recording together
def _pcm(path: Path) -> memoryview:
    with path.open("rb") as file:
        blocks = (np.clip(channels.mix(block), -1, 1) * 32767 for block in decode(file))
        return memoryview(b"".join(block.astype("<i2").tobytes() for block in blocks))


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    """Python deletes it when the command ends."""
    return tempfile.TemporaryDirectory(prefix="speechgate-bench-")
