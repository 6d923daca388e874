"""Reads the recordings to send, and counts the word errors in their transcripts."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein
from whisper_normalizer.english import EnglishTextNormalizer

from speechgate.app.bench.excerpts import excerpt
from speechgate.app.config.files import read_text
from speechgate.audio import SPEECH_RATE, AudioError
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
            audio = excerpt(audio, row["offset"], row.get("duration"), where)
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


def _duration(path: Path) -> float:
    """Measure the duration by decoding the file, because a header or a manifest can be wrong."""
    try:
        with path.open("rb") as file:
            return sum(len(block) for block in decode(file)) / SPEECH_RATE
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}") from None
    except AudioError:
        return 0.0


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
