"""Times a sentence's words by the durations of its phonemes.

eSpeak does not tell which word a phoneme is from. It also joins some words, such as "of the", and
splits others. So the words are phonemized again one by one, and found in the sentence's phonemes.
"""

import unicodedata
from collections import deque
from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
import regex
from numpy.typing import ArrayLike

from speechgate.text.alignment import Span
from speechgate.text.word_mapping import locate, resolve

_NOT_SPOKEN = regex.compile(r"^(?:(?![#%&@])\p{P})+|(?:(?![#%&@])\p{P})+$|;")
_STRESS = str.maketrans("", "", "ˈˌ")


class PhonemeWords:
    def __init__(
        self, text: str, phonemes: Sequence[str], phonemize: Callable[[str], Sequence[str]]
    ) -> None:
        """`phonemes` are those of the whole text. An empty text gives no times."""
        is_spoken = [unicodedata.category(each[0])[0] not in "PZ" for each in phonemes]
        runs = groupby(range(len(phonemes)), is_spoken.__getitem__)
        sounds = ([*run] for sound, run in runs if sound and text)
        groups = [(run[0], run[-1] + 1) for run in sounds]
        spoken = [_unstressed(phonemes[start:end]) for start, end in groups]
        spans = locate(_phonemes_by_word(text.split(), phonemize), spoken)
        self._spans = deque(resolve(span, groups) for span in spans)
        """Each word's start and end, counted in phonemes."""

    def take(self, offset: int, edges: ArrayLike, last: bool) -> list[Span]:
        """The times of the words that begin in a run of phonemes, or with `last` of all the rest.

        The run begins at `offset`. `edges` are the times at which its phonemes begin, and its end.
        """
        times, seconds = [], np.asarray(edges, float)
        places = offset + np.arange(len(seconds))
        while self._spans and (last or self._spans[0][0] < places[-1]):
            start, end = np.interp(self._spans.popleft(), places, seconds).tolist()
            times.append((start, end))
        return times


def _phonemes_by_word(words: Sequence[str], phonemize: Callable[[str], Sequence[str]]) -> list[str]:
    """Each word's phonemes. One call does them all, which saves a trip to the worker for each."""
    bare = [_NOT_SPOKEN.sub("", word) for word in words]
    clauses = "".join(phonemize("; ".join(filter(None, bare)))).split(";") if any(bare) else []
    if len(clauses) != sum(map(bool, bare)):  # this phonemizer does not keep semicolons
        return [_unstressed(phonemize(word)) if word else "" for word in bare]
    remaining = iter(clauses)
    return [_unstressed(next(remaining)) if word else "" for word in bare]


def _unstressed(phonemes: Sequence[str]) -> str:
    return "".join(filter(str.isalnum, "".join(phonemes).translate(_STRESS)))
