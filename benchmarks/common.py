"""Data, scoring and the stock baseline, shared by the benchmarks."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
from faster_whisper import WhisperModel
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from speechgate.engines.devices import Device
from speechgate.engines.whisper.files import prepare

_ENGLISH, _BASIC = EnglishTextNormalizer(), BasicTextNormalizer()


@dataclass(frozen=True)
class Sample:
    path: Path
    text: str
    seconds: float
    language: str


def read_manifest(folder: Path) -> list[Sample]:
    """The rows that have a reference transcript."""
    rows = map(json.loads, (folder / "manifest.jsonl").read_text("utf-8").splitlines())
    return [
        Sample(folder / r["audio_filepath"], r["text"], r["duration"], r.get("language") or "en")
        for r in rows
        if r["text"]
    ]


def stock_model(model: str) -> Any:
    """faster-whisper in int8 with its defaults, on the weights that the gateway serves."""
    return WhisperModel(str(prepare(model, Device(1), "int8").folder), "cpu", compute_type="int8")


def _words(text: str, language: str) -> str:
    text = (_ENGLISH if language == "en" else _BASIC)(text)
    return re.sub(r"([\u3040-\u30ff\u4e00-\u9fff])", r" \1 ", text)  # CJK counts by character


def errors(samples: Sequence[Sample], texts: Sequence[str]) -> np.ndarray:
    """For each sample: its word errors, and the words in its reference."""
    rows = []
    for sample, text in zip(samples, texts, strict=True):
        reference = _words(sample.text, sample.language)
        found = jiwer.process_words(reference, _words(text, sample.language))
        wrong = found.substitutions + found.deletions + found.insertions
        rows.append((wrong, len(reference.split())))
    return np.array(rows)


def compare_wer(samples: Sequence[Sample], ours: Sequence[str], stock: Sequence[str]) -> str:
    """Both rates, and their difference with a 95% paired bootstrap interval over clips."""
    (a, words), (b, _) = errors(samples, ours).T, errors(samples, stock).T
    draws = np.random.default_rng(0).integers(len(samples), size=(10_000, len(samples)))
    low, high = np.percentile(100 * (a - b)[draws].sum(1) / words[draws].sum(1), [2.5, 97.5])
    mine, theirs = 100 * a.sum() / words.sum(), 100 * b.sum() / words.sum()
    return f"WER {mine:.2f} against {theirs:.2f}: {mine - theirs:+.2f} [{low:+.2f}, {high:+.2f}]"
