"""Tells which language a text is written in."""

from collections.abc import Collection
from functools import cache
from typing import Any

from speechgate.text.languages import language_code

_MAX_CHARACTERS = 2000
"""More text than this would take longer, and give the same answer."""


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _codes() -> dict[str, str | None]:
    """Our code for each of the identifier's labels."""
    return {label: language_code(label) for label in _identifier().labels}


@cache
def identifiable() -> frozenset[str | None]:
    return frozenset(_codes().values())


def _probabilities(text: str) -> dict[str | None, float]:
    codes = _codes()
    return {codes[label]: probability for label, probability in _identifier().rank(text)}


def identify(text: str, candidates: Collection[str]) -> dict[str, float]:
    """Each candidate's probability, given that the text is in one of them.

    The first call loads the identifier, which takes most of a second and 80 MB.
    """
    if len(candidates) == 1:
        return dict.fromkeys(candidates, 1.0)
    found = _probabilities(text[:_MAX_CHARACTERS])
    kept = {code: found.get(code, 0.0) + 1e-30 for code in candidates}
    total = sum(kept.values())
    return {code: probability / total for code, probability in kept.items()}
