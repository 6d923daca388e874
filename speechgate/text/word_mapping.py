"""Finds where the words of a text are in another form of it: spelt out, or in phonemes.

A position in the other form counts its words, so 2.5 is halfway through the third.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, groupby

import regex

from speechgate.text import tags
from speechgate.text.alignment import WORD, Span, as_spoken
from speechgate.text.letter_matching import Letters, pair_letters
from speechgate.text.speakable import Dictionary
from speechgate.text.words import spread

_HIDDEN = "|".join(sorted(tags.HIDDEN))
_UNSPOKEN = regex.compile(
    rf"(?is:<(?P<hidden>{_HIDDEN})\b[^<>]{{0,200}}>.*?(?:</(?P=hidden) ?>|\Z)"
    r"|\[THINK\].*?(?:\[/THINK\]|\Z)|<!--.*?(?:-->|\Z)|\[(?:pause|break)[^\[\]]{0,20}\])"
    r"|\]\([^\s()]{0,2000}\)|\[\^?\d{1,3}\]|[*_`|]|(?<![^\s])[#>+•-]++(?!\S)"
    rf"|{tags.TAG}"
)
"""Markup, roughly. It is kept from matching, because it may repeat the words that are spoken."""
_SIGN = regex.compile(r"[\p{Sc}\p{Sm}%‰&@#°]")
"""These are spoken even when they stand alone, as in "20 €"."""


def locate_written(
    text: str, spoken: Sequence[str], language: str, dictionary: Dictionary | None
) -> list[tuple[str, Span]]:
    """Each of the text's words as it is written, and its place among the `spoken` words.

    With no dictionary, the text was not normalized, and its markup was spoken too.
    """
    key = cache(lambda word: as_spoken(word, language) or "".join(_SIGN.findall(word)))
    found = [*WORD.finditer(text.rstrip())]
    if dictionary:
        text = _UNSPOKEN.sub(_blanked, text)
    written = (text[slice(*each.span())].strip() for each in found)
    keys = [key(dictionary.apply(word) if dictionary else word) for word in written]
    spans = locate(keys, [*map(key, spoken)])
    return [(each[0].strip(), span) for each, span in zip(found, spans, strict=True)]


def _blanked(markup: regex.Match[str]) -> str:
    is_text = markup["name"] and not tags.is_tag(markup)
    return markup[0] if is_text else " " * len(markup[0])


def locate(words: Sequence[str], other: Sequence[str]) -> list[Span]:
    """Each word's span in `other`, by their letters. The spans are in order, and do not overlap.

    A word that has no counterpart gets an empty span.
    """
    ours, theirs = (Letters(each, [False] * len(each)) for each in (words, other))
    shares = [Counter[int]() for _ in other]
    same = Counter[int]()
    for i, j in pair_letters(ours, theirs):
        shares[theirs.owners[j]][owner := int(ours.owners[i])] += 1
        same[owner] += ours.text[i] == theirs.text[j]

    spans: dict[int, Span] = {}

    def give(sizes: dict[int, int], start: int, end: int) -> None:
        for index, (first, last) in zip(sizes, spread([*sizes.values()], start, end), strict=True):
            spans[index] = spans.get(index, (first, last))[0], last

    before = -1
    for is_paired, group in groupby(range(len(other)), lambda at: bool(shares[at])):
        run = [*group]
        if is_paired:
            for at in run:
                give(shares[at], at, at + 1)
            before = max(shares[run[-1]])
        elif words and any(other[at] for at in run):
            # These go to the words between their neighbours, or else to the less exact neighbour.
            after = min(shares[run[-1] + 1]) if run[-1] + 1 < len(other) else len(words)
            sizes = {at: len(words[at]) for at in range(before + 1, after) if words[at]}
            neighbours = [at for at in (before, after) if 0 <= at < len(words)] or [0]
            inexact = min(neighbours, key=lambda at: same[at] == len(words[at]))
            give(sizes or {inexact: 1}, run[0], run[-1] + 1)

    ends = accumulate((spans.get(at, (0, 0))[1] for at in range(len(words))), max)
    return [(spans[at][0] if at in spans else end, end) for at, end in enumerate(ends)]


def resolve(span: Span, extents: Sequence[Span]) -> Span:
    """A span among some words, in the unit of those words' own `extents`, such as seconds.

    An empty span lies at the end of the word before it.
    """

    def at(position: float, index: int) -> float:
        start, end = extents[index] if index >= 0 else (0.0, 0.0)
        return start + (position - index) * (end - start)

    first, last = span
    end = at(last, math.ceil(last) - 1)
    return at(first, int(first)) if first < last else end, end
