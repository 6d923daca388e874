"""Chooses where subtitles break, without being told the text's language."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, pairwise

import budoux
import numpy as np
import regex
from num2words import CONVERTER_CLASSES, num2words

from speechgate.text.chinese import in_script
from speechgate.text.words import Word, join

_HAN_NUMERAL = "[〇零一二三四五六七八九十百千万萬亿億两兩]"
_NO_BREAK = regex.compile(
    rf"""
    # After a number, since whatever follows may be its unit, and after the number's sign.
    (?<=\d|\p{{No}}|{_HAN_NUMERAL}|\d\s?°) | (?<=[\p{{Sc}}#№§±−]|\b(?:No|Nr|pp?)\.|百分之?)\s?\d
    | (?<=\d[.,:])\d
    # Inside a unit of several words, and inside a word in katakana, as most Japanese units are.
    | (?<=\d\s(?:per|pour|por|square|cubic|degrees|degrés|grados|graus|gradi|Grad))
    | (?<=平方|立方|摄氏|攝氏) | (?<=[\p{{Katakana}}ー])[\p{{Katakana}}ー]
    # After an ordinal with a full stop, as in "am 3. Oktober" and "3. října".
    | (?<=\b(?i:am|im|vom|zum|zur|de[mnrs]|die|das)\s\d{{1,3}}\.) | (?<=\d\.)\s\p{{Ll}}
    # After a title.
    | (?<=\b(?:Mrs?|Ms|Dr|Prof|Mme|Sra)\.)
    # Between punctuation and its word. French sets a space there.
    | \s?[\p{{Pe}}\p{{Pf}}!?:;,.…%。、，！？]+(?!\w) | [\p{{M}}\p{{Pe}}。、，！？]
    | (?<=[\p{{Ps}}¿¡]|\s«)
    """,
    regex.VERBOSE,
)
_UNSPACED_RUN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]+|\p{Thai}+")
_SHORT_WORD = regex.compile(r"\s\p{L}{1,3}")
_LONE_WORD_COST = 2.0
_thai_parser = cache(budoux.load_default_thai_parser)
_japanese_parser = cache(budoux.load_default_japanese_parser)
_chinese_parser = cache(budoux.load_default_simplified_chinese_parser)


def unbreakable(words: Sequence[Word]) -> list[bool]:
    """For each word but the last, whether it belongs on one line with the next."""
    # Numbers that are spelt out become zeros, so that the rules for digits apply to them.
    # The "cent" of "per cent" is no number, and a full stop after letters marks no ordinal.
    text = regex.sub(
        r"\b(?<!\b(?:per|pour) )[\p{L}\p{M}]++(?!\.)",
        lambda found: "0" * len(found[0]) if found[0].lower() in _number_words() else found[0],
        join(words),
    )
    return [bool(_NO_BREAK.match(text, end)) for end in _boundaries(words)]


def inside_phrase(words: Sequence[Word]) -> list[bool]:
    """For each word but the last, whether a Chinese, Japanese or Thai phrase goes on."""
    inside: set[int] = set()
    for run in _UNSPACED_RUN.finditer(join(words)):
        for start, end in pairwise(accumulate(map(len, _phrases(run[0])), initial=run.start())):
            inside.update(range(start + 1, end))
    return [end in inside for end in _boundaries(words)]


def divide(words: Sequence[Word], reach: Sequence[int], part_cost: float) -> Iterator[slice]:
    """The parts that are most even and end at the best breaks, by dynamic programming.

    A part that starts at word `i` may end at `reach[i]` at most. The higher `part_cost` is, the
    less a good break can justify one more part.
    """
    count = len(words)
    if reach[0] >= count:
        yield slice(0, count)
        return
    offsets = np.cumsum([0, *(len(word.text) for word in words)])
    fullest = (offsets[reach] - offsets[:-1]).max()
    # The cost of a break before each word, and then also of the best division of the rest.
    costs = np.array([0, *(_break_cost(*pair) for pair in pairwise(words)), 0], float)
    ends = [count] * count
    for start in reversed(range(count)):
        choices = slice(start + 1, reach[start] + 1)
        totals = costs[choices] + 2 * ((offsets[choices] - offsets[start]) / fullest) ** 2
        totals[0] += _LONE_WORD_COST * (2 if start == count - 1 else 1)
        ends[start] = start + 1 + int(totals.argmin())
        costs[start] += totals.min() + part_cost
    start = 0
    while start < count:
        yield slice(start, ends[start])
        start = ends[start]


def _break_cost(before: Word, after: Word) -> float:
    """Punctuation, pauses and the text's own line ends are good places to break."""
    is_clause_end = before.ends_clause or "\n" in after.text
    leads_on = bool(_SHORT_WORD.fullmatch(before.text))  # mostly articles and prepositions
    return 0.2 * leads_on - 0.6 * is_clause_end - min(after.start - before.end, 0.5)


def _boundaries(words: Sequence[Word]) -> Iterator[int]:
    return accumulate(len(word.text) for word in words[:-1])


def _phrases(text: str) -> list[str]:
    if regex.match(r"\p{Thai}", text):
        return _thai_parser().parse(text)
    if regex.search(r"[\p{Hiragana}\p{Katakana}]", text):
        return _japanese_parser().parse(text)
    return _chinese_parser().parse(in_script(text, "simplified"))


@cache
def _number_words() -> frozenset[str]:
    """The words that end a number, in any language. A look-alike only rules out one break."""
    numbers = [*range(1, 100), *(n * 10**power for n in range(1, 10) for power in (2, 3, 4, 6, 9))]
    found = set()
    for language in CONVERTER_CLASSES:
        with suppress(ArithmeticError, LookupError, NotImplementedError, TypeError):
            for number in numbers:
                found.add(regex.split(r"[\s-]", num2words(number, lang=language).strip())[-1])
    return frozenset(map(str.lower, found))
