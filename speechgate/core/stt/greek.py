"""Restores the final sigma, which ends many Greek words and which Parakeet has no token for."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from rapidfuzz.distance import Indel

from speechgate.text.words import Word, join

_VOWEL_ENDING = re.compile(r"[αεηιουωάέήίόύώϊϋΐΰ]\b(?!')")
_SOUNDS = str.maketrans("ηυω", "ιιο")
_MAX_DIFFERENCE = 4
"""Where two texts differ in more letters in a row, one says nothing of the other's endings."""


def may_lack_sigmas(text: str) -> bool:
    return bool(_VOWEL_ENDING.search(text))


def with_final_sigmas(words: Sequence[Word], other: str) -> list[Word]:
    """End a word with a sigma where another model heard one. The texts are compared by letters,
    since the other model may misspell the words or run them together.
    """
    ours, theirs = _sounds(join(words)), _sounds(other)
    blocks = [(m.a, m.b, m.size) for m in Indel.editops(ours, theirs).as_matching_blocks()]
    places: set[int] = set()
    for (a, b, size), (next_a, next_b, _) in pairwise([(0, 0, 0), *blocks]):
        lost, gained = ours[a + size : next_a], theirs[b + size : next_b]
        if "σ" in gained and "σ" not in lost and max(len(lost), len(gained)) <= _MAX_DIFFERENCE:
            places.update(range(a + size, next_a + 1))
    restored, offset = [], 0
    for word in words:
        text = word.text
        if (ending := _VOWEL_ENDING.search(text)) and offset + (at := ending.end()) in places:
            text = f"{text[:at]}ς{text[at:]}"
        restored.append(replace(word, text=text))
        offset += len(word.text)
    return restored


def _sounds(text: str) -> str:
    """One character for each of the text's, without accents, and the same for the same vowel."""
    letters = (unicodedata.normalize("NFD", each)[0].casefold()[0] for each in text)
    return "".join(letters).translate(_SOUNDS)
