"""Tells which language a text is written in."""

import io
import lzma
from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np

from speechgate.text.languages import language_code

_MAX_CHARACTERS = 2000
"""More text than this would take longer, and give the same answer."""


@cache
def _identifier() -> Any:
    """py3langid's own loader unpacks 70 MB into the temporary folder, which may be smaller."""
    from py3langid.langid import MODEL_DIR, MODEL_FILE, LanguageIdentifier

    with np.load(io.BytesIO(lzma.decompress((MODEL_DIR / MODEL_FILE).read_bytes()))) as model:
        return LanguageIdentifier(
            model["ptc"],
            model["pc"],
            model["classes"].tolist(),
            memoryview(model["nextmove"]),
            model["out_feat"].tolist(),
            norm_probs=True,
            tk_row=model["nextmove_row"].tolist(),
        )


@cache
def _codes() -> dict[str, str | None]:
    """Our code for each of the identifier's labels."""
    return {label: language_code(label) for label in _identifier().labels}


@cache
def identifiable() -> frozenset[str | None]:
    return frozenset(_codes().values())


def identify(text: str, candidates: Collection[str]) -> dict[str, float]:
    """Each candidate's probability, given that the text is in one of them.

    The first call loads the identifier, which takes most of a second and 80 MB.
    """
    if len(candidates) == 1:
        return dict.fromkeys(candidates, 1.0)
    codes = _codes()
    found = {codes[label]: p for label, p in _identifier().rank(text[:_MAX_CHARACTERS])}
    kept = {code: found.get(code, 0.0) + 1e-30 for code in candidates}
    total = sum(kept.values())
    return {code: probability / total for code, probability in kept.items()}
