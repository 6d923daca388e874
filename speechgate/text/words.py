"""Timed words, and the sentences that they make."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

CLOSERS = "\"'”’»)\\]」』）"
_SENTENCE_END = re.compile(rf"[.!?…。！？।؟۔][{CLOSERS}]*$")
_CLAUSE_END = re.compile(rf"[,;:—，、；：،][{CLOSERS}]*$")
ABBREVIATION = re.compile(r"\b(?:[A-Za-z]|Mrs?|Ms|Dr|Prof|Rev|Gen|Sen|Capt|St|Mt|Jr|Sr|vs|cf)\.$")
UNSPACED_LETTER = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
"""For the `regex` module: a character of a script that sets no spaces between words."""
PAUSE = 1.0
"""Seconds between words that end a segment or a subtitle whatever the punctuation."""


class Token(NamedTuple):
    id: int
    text: bytes
    logprob: float


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    """The word with its punctuation and leading space, so that words concatenate to the text."""
    start: float
    end: float
    tokens: Sequence[Token] = ()
    speaker: str | None = None

    @property
    def probability(self) -> float:
        """The mean probability of the word's tokens, or 1 if the model gave none."""
        return fmean(math.exp(token.logprob) for token in self.tokens) if self.tokens else 1.0

    @property
    def ends_sentence(self) -> bool:
        return bool(_SENTENCE_END.search(self.text)) and not ABBREVIATION.search(self.text)

    @property
    def ends_clause(self) -> bool:
        return bool(_CLAUSE_END.search(self.text))


def join(words: Sequence[Word]) -> str:
    return "".join(word.text for word in words)


def sentences(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Runs of words, ended by a full stop or its like, a pause, a blank line or a new speaker."""
    start = 0
    for end, word in enumerate(words, 1):
        if (
            end == len(words)
            or word.ends_sentence
            or words[end].start - word.end >= PAUSE
            or words[end].text.count("\n") > 1
            or words[end].speaker != word.speaker
        ):
            yield words[start:end]
            start = end


def spread(sizes: Sequence[int], start: float, end: float) -> Iterator[tuple[float, float]]:
    """Divide a span of time in proportion to the sizes."""
    step = (end - start) / max(1, sum(sizes))
    return pairwise(min(end, start + step * done) for done in accumulate(sizes, initial=0))
