"""Corrects the names that a recognizer misspells, in text and in timed words."""

import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import regex

from speechgate.text.words import UNSPACED_LETTER, Word, join, spread

# Names are compared term by term, so the spaces and hyphens between terms do not matter.
# A term is a word, a sign, or one character of a script without spaces. "Don't" is not "Don".
_TERM = regex.compile(rf"(?:(?!{UNSPACED_LETTER})\w)+(?:['’]t\b)?|(?![\s-])\X")


class Replacements:
    """Replaces whole words in any letter case. The earliest name wins, and then the longest."""

    def __init__(self, table: Mapping[str, str]) -> None:
        self._names = {tuple(map(_folded, _TERM.findall(old))): new for old, new in table.items()}
        self._beginnings = {name[:end] for name in self._names for end in range(1, len(name))}

    def correct(self, text: str) -> str:
        parts, at = [], 0
        for start, end, replacement in self._matches(text):
            parts.append(f"{text[at:start]}{replacement}")
            at = end
        return "".join(parts) + text[at:]

    def correct_words(self, words: Sequence[Word]) -> list[Word]:
        """A name keeps its time, and so does each of its words if their number stays the same."""
        corrected = [*words]
        offsets = [0, *accumulate(len(word.text) for word in words)]
        for start, end, replacement in reversed([*self._matches(join(words))]):
            first = last = bisect_right(offsets, start) - 1
            # The words are measured again, because the previous match may have cut one up.
            while len(join(corrected[first:last])) < end - offsets[first]:
                last += 1
            text, offset = join(old := corrected[first:last]), offsets[first]
            text = f"{text[: start - offset]}{replacement}{text[end - offset :]}"
            corrected[first:last] = _respelt(old, regex.findall(r"\s*\S+", text))
        return corrected

    def settled(self, text: str) -> int:
        """How many characters of a growing text are corrected the same way whatever follows."""
        for start, _, replacement in self._matches(text, growing=True):
            if replacement is None:
                return len(text[:start].rstrip())
        return len(text)

    def crosses(self, before: str, after: str) -> bool:
        """Whether a name, or the beginning of one, runs from one text into the next."""
        matches = self._matches(before + after, growing=True)
        return any(start < len(before) < end for start, end, _ in matches)

    def _matches(self, text: str, growing: bool = False) -> Iterator[tuple[int, int, str | None]]:
        """Each name's start, end and replacement, which is None if the text may end inside it."""
        terms = [*_TERM.finditer(text)] if self._names else []
        folded = tuple(_folded(term[0]) for term in terms)
        start = 0
        while start < len(folded):
            end = start + 1
            while end < len(folded) and folded[start:end] in self._beginnings:
                end += 1
            if growing and folded[start:end] in self._beginnings:
                yield terms[start].start(), len(text), None
                return
            while end > start and folded[start:end] not in self._names:
                end -= 1
            if end > start:
                yield terms[start].start(), terms[end - 1].end(), self._names[folded[start:end]]
            start = max(end, start + 1)


def _folded(term: str) -> str:
    """Only a term's start counts, because normalizing a pile of marks takes quadratic time."""
    return unicodedata.normalize("NFKC", term[:200]).casefold().replace("’", "'")


def _respelt(old: Sequence[Word], texts: Sequence[str]) -> list[Word]:
    if len(texts) == len(old):
        return [replace(word, text=text) for word, text in zip(old, texts, strict=True)]
    tokens = [token for word in old for token in word.tokens]
    times = spread([*map(len, texts)], old[0].start, old[-1].end)
    return [
        Word(text, start, end, () if index else tokens, old[0].speaker)
        for index, (text, (start, end)) in enumerate(zip(texts, times, strict=True))
    ]
