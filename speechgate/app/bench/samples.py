"""Reads the recordings to send, and counts the word errors in their transcripts."""

import atexit
import json
import math
import os
import re
import tempfile
import unicodedata
import wave
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein
from whisper_normalizer.english import EnglishTextNormalizer

from speechgate.app.config.files import read_text
from speechgate.audio import SPEECH_RATE, AudioError, Floats, channels
from speechgate.audio.decode import decode
from speechgate.core.errors import StartupError
from speechgate.text.languages import language_code

_UNSPACED_SCRIPTS = re.compile("([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff])")
_normalize_english = EnglishTextNormalizer()


@dataclass(frozen=True)
class Sample:
    path: Path
    seconds: float
    """The duration, or zero if the file cannot be decoded here. Such a file is still sent."""
    text: str | None = None
    language: str = "en"


def read_samples(paths: Sequence[Path]) -> list[Sample]:
    """Read the samples from paths that are each a recording or a manifest."""
    samples: list[Sample] = []
    for path in paths:
        manifest = path.suffix.lower() in (".jsonl", ".json", ".ndjson")
        samples += _read_manifest(path) if manifest else [Sample(path, _duration(path))]
    if not samples:
        raise StartupError(f"{paths[0]} lists no recordings")
    return samples


def _read_manifest(path: Path) -> Iterator[Sample]:
    for where, entry in _entries(path):
        try:
            row = {name.strip().lower(): value for name, value in entry.items()}
            audio = path.parent / row["audio_filepath"].strip()
            text, language = row.get("text"), language_code(row.get("language") or "")
        except (KeyError, AttributeError):
            raise StartupError(
                f'{where} is not a JSON object with an "audio_filepath" string'
            ) from None
        if not audio.exists():  # the manifest may have Windows path separators
            audio = path.parent / row["audio_filepath"].strip().replace("\\", "/")
        if row.get("offset") is not None:
            audio = _excerpt(audio, row["offset"], row.get("duration"), where)
        yield Sample(audio, _duration(audio), None if text is None else str(text), language or "en")


def _entries(path: Path) -> Iterator[tuple[str, Any]]:
    """Each entry of a JSON array or of JSON lines, with its place for error messages."""
    text = read_text(path)
    with suppress(ValueError):
        whole = json.loads(text)
        if isinstance(whole, list) or "\n" in text.strip():
            for number, entry in enumerate(whole if isinstance(whole, list) else [whole], 1):
                yield f"Entry {number} of {path}", entry
            return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            entry = None
            with suppress(ValueError):
                entry = json.loads(line)
            yield f"Line {number} of {path}", entry


def _excerpt(path: Path, offset: Any, duration: Any, where: str) -> Path:
    """A temporary WAV file. With no duration, or one of zero, it runs to the recording's end."""
    try:
        start, seconds = float(offset), float(duration or 0)
    except (TypeError, ValueError):
        start = seconds = math.nan
    if not (0 <= start < math.inf and 0 <= seconds < math.inf):
        raise StartupError(f'{where} has an "offset" or a "duration" that is not in seconds')
    try:
        pcm = _pcm(path)[2 * round(start * SPEECH_RATE) :]
    except AudioError as error:
        raise StartupError(f"{where} needs a part of {path}, but that {error}") from None
    if not pcm:
        raise StartupError(f'{where} has an "offset" past the end of {path}')
    with (
        tempfile.NamedTemporaryFile(suffix=".wav", prefix="speechgate-", delete=False) as file,
        wave.open(file, "wb") as wav,
    ):
        atexit.register(os.unlink, file.name)
        wav.setparams((1, 2, SPEECH_RATE, 0, "NONE", ""))
        wav.writeframes(pcm[: 2 * round(seconds * SPEECH_RATE) or None])
    return Path(file.name)


@lru_cache(maxsize=1)  # a manifest lists the parts of one recording together
def _pcm(path: Path) -> memoryview:
    blocks = (np.clip(channels.mix(block), -1, 1) * 32767 for block in _decoded(path))
    return memoryview(b"".join(block.astype("<i2").tobytes() for block in blocks))


def _duration(path: Path) -> float:
    """Measure the duration by decoding the file, because a header or a manifest can be wrong."""
    try:
        return sum(map(len, _decoded(path))) / SPEECH_RATE
    except AudioError:
        return 0.0


def _decoded(path: Path) -> Iterator[Floats]:
    try:
        with path.open("rb") as file:
            yield from decode(file)
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}") from None


def _words(text: str, language: str) -> list[str]:
    """The words without case or punctuation. In a script without spaces, a character is a word."""
    text = unicodedata.normalize("NFKC", text).replace("’", "'").lower()
    if language == "en" and all(ord(each) < 0x250 or not each.isalpha() for each in text):
        return str(_normalize_english(text)).split()
    text = "".join(" " if unicodedata.category(each)[0] in "PS" else each for each in text)
    return _UNSPACED_SCRIPTS.sub(r" \1 ", text).split()


def word_errors(sample: Sample, hypothesis: str) -> tuple[int, int]:
    """Return the word errors in `hypothesis`, and the number of words in the reference."""
    reference = _words(sample.text or "", sample.language)
    return Levenshtein.distance(reference, _words(hypothesis, sample.language)), len(reference)
