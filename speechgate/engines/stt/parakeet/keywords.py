"""Scores a growing text by how much of the caller's keywords it spells."""

import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from speechgate.core.stt.spelling import spoken_forms
from speechgate.engines.stt.parakeet.spelling import UNKNOWN, with_unknown_signs

_BONUS_PER_LETTER = 2.0
"""In log-probability. More would find more names, and also write them where they were not said."""
_UNPAID_LETTERS = 3
"""The leading space and the first two letters earn nothing, since many other words start alike."""


class Match(NamedTuple):
    earned: float = 0.0
    """The bonus for the keywords that the text has completed."""
    partial: str = ""
    """The end of the text, if a keyword starts with it. Its bonus is lost if the match fails."""

    @property
    def bonus(self) -> float:
        return self.earned + _BONUS_PER_LETTER * max(0, len(self.partial) - _UNPAID_LETTERS)


class Keywords:
    def __init__(self, keywords: Iterable[str]) -> None:
        cleaned = [" ".join(unicodedata.normalize("NFC", each).split()) for each in keywords]
        # The model has no tokens for signs or for a final sigma.
        spelt = [with_unknown_signs(each).replace("ς", UNKNOWN) for each in cleaned]
        spelt += [form for each in cleaned for form in spoken_forms(each)]
        # A keyword gets a capital at the start of a sentence.
        self._whole = {
            f" {first}{each[1:]}" for each in spelt if each for first in (each[0], each[0].upper())
        }
        self._sorted = sorted(self._whole)

    def extended(self, match: Match, text: str) -> Match:
        for character in text:
            earned, partial = match.earned, match.partial + character
            if match.partial in self._whole and not (character.isalnum() or self._starts(partial)):
                earned, partial = match.bonus, character
            while partial and not self._starts(partial):
                partial = "".join(partial[1:].partition(" ")[1:])  # try from the next word
            match = Match(earned, partial)
        return match

    def final_bonus(self, match: Match) -> float:
        return match.bonus if match.partial in self._whole else match.earned

    def _starts(self, text: str) -> bool:
        """Whether a keyword starts with `text`."""
        at = bisect_left(self._sorted, text)
        return at < len(self._sorted) and self._sorted[at].startswith(text)
