"""Chooses a Piper voice for a language, from the repository's index and the voices' model cards."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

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


class _Candidate(NamedTuple):
    rank: tuple[bool, bool, bool, int, bool]
    name: str
    licence: str
    base: str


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
    judged = (_judged(name, entry, folder / _card(entry)) for name, entry in voices.items())
    if not (best := min(filter(None, judged), default=None)):
        problem = f"no voice for {tag} has a model card that allows commercial use"
        if not any((folder / _card(entry)).is_file() for entry in voices.values()):
            problem = f"the hub gave no model cards for {tag}, so no voice's licence is known"
        raise StartupError(
            f"{problem}. To use one of {', '.join(voices)} on its own terms, "
            "name it in a [[tts]] table"
        )
    log.info("The voice for %s is %s. Its recordings' licence is %s", tag, best.name, best.licence)
    if best.base:
        log.warning(
            "%s was fine-tuned from the voice %s, whose recordings are not for commercial use. "
            "Read its MODEL_CARD in %s.",
            *(best.name, best.base, REPOSITORY),
        )
    return best.name


def _judged(name: str, entry: dict[str, Any], card: Path) -> _Candidate | None:
    """None unless every licence on the card is known to be open."""
    text = card.read_text("utf-8", "replace") if card.is_file() else ""
    licences = _LICENCE.findall(text)
    if not licences or any(_RESTRICTED.search(each) or not _OPEN.search(each) for each in licences):
        return None
    base = found[1] if (found := _RESTRICTED_BASE.search(text)) else ""
    quality = _QUALITIES.index(entry["quality"]) if entry["quality"] in _QUALITIES else 4
    language = entry["language"]
    abroad = language["region"].lower() != language["family"]  # so es is es_ES, and nl is nl_NL
    # A model of many speakers was trained on little audio from each.
    rank = quality > 1, entry["num_speakers"] > 1, abroad, quality, bool(base)
    return _Candidate(rank, name, "; ".join(licences), base)
