"""Chooses a Piper voice for a language, from the repository's index and the voices' model cards."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speechgate.core.errors import StartupError
from speechgate.engines.tts.piper.files import LJSPEECH, REPOSITORY
from speechgate.engines.weights.checkpoint import read_json
from speechgate.engines.weights.hub import fetch
from speechgate.text.languages import language_code, subtags

log = logging.getLogger(__name__)

_INDEX = "voices.json"
_QUALITIES = ("medium", "high", "low", "x_low")
"""Best first. A high voice sounds a little better than a medium one, at several times the cost."""
_LICENCE = re.compile(r"(?im)^[ *-]*licen[sc]e:[ *]*(.*\S)")
_OPEN = re.compile(
    r"(?i)\b(cc.?0|public.?domain|cc.?by|licenses/by|attribution|apache|mit|bsd|unlicense)\b"
)
_RESTRICTED = re.compile(r"(?i)(\b|by)n[cd]\b|non.?commercial|no.?deriv|research|personal")
_RESTRICTED_BASE = re.compile(r"(?i)fine.?tuned from[^\n]*\b(lessac|ryan)\b")
"""Many voices are fine-tuned from these two, whose recordings are not for commercial use."""


def choose_voices(tags: Sequence[str]) -> list[str]:
    """For each language, the best voice whose card allows commercial use."""
    others = [t for t in tags if language_code(t) != "en" or subtags(t)[1:] not in ([], ["us"])]
    chosen = {}
    try:
        if others:
            index = read_json(fetch(REPOSITORY, [_INDEX]) / _INDEX)
            offered = {tag: _speaking(tag, index) for tag in others}
            cards = [_card(entry) for voices in offered.values() for entry in voices.values()]
            folder = fetch(REPOSITORY, [_INDEX, *filter(None, cards)])
            chosen = {tag: _best(tag, voices, folder) for tag, voices in offered.items()}
    except StartupError as error:
        raise StartupError(f"Cannot choose voices for speech_languages: {error}.") from error
    return [chosen.get(tag, LJSPEECH) for tag in tags]


def _speaking(tag: str, index: dict[str, Any]) -> dict[str, Any]:
    """The index's entries for a language. A region in the tag, if any, must match."""
    region = [each.upper() for each in subtags(tag)[1:]]
    voices = {
        name: entry
        for name, entry in index.items()
        if language_code(entry["language"]["code"]) == language_code(tag)
        and region in ([], [entry["language"]["region"]])
    }
    if not voices:
        codes = sorted({entry["language"]["code"].replace("_", "-") for entry in index.values()})
        raise StartupError(f"{REPOSITORY} has no voice for {tag}. It has {', '.join(codes)}")
    return voices


def _card(entry: dict[str, Any]) -> str:
    return next((file for file in entry["files"] if file.endswith("/MODEL_CARD")), "")


def _best(tag: str, voices: dict[str, Any], folder: Path) -> str:
    files = {name: folder / _card(entry) for name, entry in voices.items()}
    cards = {
        name: file.read_text("utf-8", "replace") for name, file in files.items() if file.is_file()
    }
    if not (allowed := sorted(name for name, card in cards.items() if _is_open(card))):
        problem = f"no voice for {tag} has a model card that allows commercial use"
        if not cards:
            problem = f"the hub gave no model cards for {tag}, so no voice's licence is known"
        raise StartupError(
            f"{problem}. To use one of {', '.join(voices)} on its own terms, "
            "name it in a [[tts]] table"
        )
    best = min(allowed, key=lambda name: _rank(voices[name], cards[name]))
    licence = "; ".join(_LICENCE.findall(cards[best]))
    log.info("The voice for %s is %s. Its recordings' licence is %s", tag, best, licence)
    if base := _RESTRICTED_BASE.search(cards[best]):
        log.warning(
            "%s was fine-tuned from the voice %s, whose recordings are not for commercial use. "
            "Read its MODEL_CARD in %s.",
            *(best, base[1], REPOSITORY),
        )
    return best


def _is_open(card: str) -> bool:
    """Whether the card names a licence, and each that it names is known to be open."""
    named = _LICENCE.findall(card)
    return bool(named) and all(
        _OPEN.search(each) and not _RESTRICTED.search(each) for each in named
    )


def _rank(entry: dict[str, Any], card: str) -> tuple[int, ...]:
    """Lower is better. A model of many speakers was trained on little audio from each."""
    quality = _QUALITIES.index(entry["quality"]) if entry["quality"] in _QUALITIES else 4
    language = entry["language"]
    abroad = language["region"].lower() != language["family"]  # so es is es_ES, and nl is nl_NL
    has_restricted_base = bool(_RESTRICTED_BASE.search(card))
    return quality > 1, entry["num_speakers"] > 1, abroad, quality, has_restricted_base
