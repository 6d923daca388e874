"""Gives the words of a written text the times of the words that a recognizer heard."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, pairwise

import regex

from speechgate.text.chinese import CHINESE, in_script
from speechgate.text.english import spell_out
from speechgate.text.letter_matching import Letters, pair_words
from speechgate.text.numbers import spell_digits
from speechgate.text.words import UNSPACED_LETTER, Word, spread

# In a script without spaces, each character is a word, and keeps the punctuation around it.
_OPENER = r"[\p{Ps}\p{Pi}]"
WORD = regex.compile(
    rf"\s*+(?:{_OPENER}*+(?={UNSPACED_LETTER})\X(?:(?!{_OPENER})\p{{P}})*"
    rf"|(?:(?!{_OPENER}{{0,3}}{UNSPACED_LETTER})\S)+|\S)"
)
_MAX_WORD_CHARACTERS = 1000
"""Only this much of a word is compared, because normalizing piled-up marks takes quadratic time."""
_MAX_SPELT_CHARACTERS = 40
"""A longer word is compared as it is written, because spelling it out could take very long."""
_BREAK_SECONDS = 0.25
"""A pause this long is a likely place for a passage to be missing."""
_LETTER_SECONDS = 0.1
"""The slowest pace that is given to words that were not heard."""
_MIN_UNMATCHED_WORDS = 3
"""Fewer heard words that the text lacks are more likely the recognizer's own error."""

Span = tuple[float, float]


@dataclass(frozen=True)
class Alignment:
    words: list[Word]
    """They concatenate to the text. Their times are in order, and never overlap."""
    probabilities: list[float]
    """For each word, the share of its letters that were heard at its place."""
    unmatched: list[list[Word]]
    """The passages that were heard, but are not in the text."""
    language: str
    duration: float


def align(text: str, heard: Sequence[Word], language: str, duration: float) -> Alignment:
    texts = WORD.findall(text.rstrip())
    spoken = cache(partial(as_spoken, language=language))
    spellings = [*map(spoken, texts)]
    breaks = [
        "\n" in after or unicodedata.category(word[-1]).startswith("P")
        for word, after in pairwise([*texts, "\n"])
    ]
    pauses = [
        word.ends_sentence or after.start - word.end >= _BREAK_SECONDS
        for word, after in pairwise([*heard, *heard[-1:]])
    ]
    said = Letters([spoken(word.text) for word in heard], pauses)
    shares, same = pair_words(Letters(spellings, breaks), said)

    spans: dict[int, Span] = {}
    for source, share in shares.items():
        share_out(spans, share, heard[source].start, heard[source].end)
    spans |= _unheard_spans(spans, spellings, breaks, heard, duration)
    words: list[Word] = []
    probabilities: list[float] = []
    for index, (word, letters) in enumerate(zip(texts, spellings, strict=True)):
        start = min(max(spans[index][0], words[-1].end if words else 0), duration)
        words.append(Word(word, start, min(max(spans[index][1], start), duration)))
        # A sign that stands alone has no sound, so it is as certain as the word before it.
        certainty = probabilities[-1] if probabilities else 1.0
        probabilities.append(same[index] / len(letters) if letters else certainty)
    runs = _runs_outside(shares, len(heard))
    unmatched = [[heard[at] for at in run] for run in runs if len(run) >= _MIN_UNMATCHED_WORDS]
    return Alignment(words, probabilities, unmatched, language, duration)


def as_spoken(word: str, language: str) -> str:
    """The word's plain letters, with numbers and abbreviations spelt out."""
    word = unicodedata.normalize("NFKC", word.strip()[:_MAX_WORD_CHARACTERS])
    if language in CHINESE:
        word = in_script(word, "simplified")
    elif not word.isalpha() and len(word) <= _MAX_SPELT_CHARACTERS:
        word = spell_out(word.lower()) if language == "en" else spell_digits(word, language)
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", word.casefold())))


def share_out(spans: dict[int, Span], sizes: Mapping[int, int], start: float, end: float) -> None:
    """Extend each word's span by a part of this one, in proportion to the word's size."""
    for index, (first, last) in zip(sizes, spread([*sizes.values()], start, end), strict=True):
        spans[index] = spans.get(index, (first, last))[0], last


def _runs_outside(paired: Container[int], count: int) -> list[list[int]]:
    return [[*run] for inside, run in groupby(range(count), paired.__contains__) if not inside]


def _unheard_spans(
    spans: dict[int, Span],
    spellings: Sequence[str],
    breaks: Sequence[bool],
    heard: Sequence[Word],
    duration: float,
) -> Iterator[tuple[int, Span]]:
    """Spread the words that have no span between their neighbours. Where that room is ample, they
    stay next to the neighbour in their own phrase.
    """
    for run in _runs_outside(spans, len(spellings)):
        before, after = spans.get(run[0] - 1), spans.get(run[-1] + 1)
        room = before[1] if before else 0, after[0] if after else duration
        start, end = _speech_within(*room, heard)
        sizes = [len(spellings[index]) for index in run]
        if after and (not before or (breaks[run[0] - 1] and not breaks[run[-1]])):
            start = max(start, end - _LETTER_SECONDS * sum(sizes))
        else:
            end = min(end, start + _LETTER_SECONDS * sum(sizes))
        yield from zip(run, spread(sizes, *_speech_within(start, end, heard)), strict=True)


def _speech_within(start: float, end: float, heard: Sequence[Word]) -> Span:
    """The span without the silence at its ends, or all of it if nothing was heard in it."""
    first = bisect_left(heard, start, key=lambda word: word.start)
    last = bisect_right(heard, end, key=lambda word: word.end) - 1
    return (heard[first].start, heard[last].end) if first <= last else (start, max(start, end))
