"""Dates, units and signs in languages other than English. eSpeak reads their digits well, but
spells the letters around them and is silent for most signs.
"""

import re
from contextlib import suppress
from datetime import date
from functools import cache, partial

from babel import Locale
from babel.dates import format_date
from num2words import num2words

from speechgate.text import units
from speechgate.text.numbers import MINUS

_TABLE = """
de bis, weniger als, mehr als, höchstens, mindestens
es a, menos de, más de, como máximo, al menos
fr à, moins de, plus de, au plus, au moins
it a, meno di, più di, al massimo, almeno
nl tot, minder dan, meer dan, hoogstens, minstens
pl do, mniej niż, więcej niż, najwyżej, co najmniej
pt a, menos de, mais de, no máximo, pelo menos
ru -, меньше чем, больше чем, не больше чем, не меньше чем
sv till, mindre än, mer än, högst, minst
"""
_SIGNS = {
    line[:2]: dict(zip("–<>≤≥", line[3:].split(", "), strict=True))
    for line in _TABLE.strip().splitlines()
}
"""The words for a range's dash and for comparisons, which CLDR does not have."""
_RANGE = re.compile(r"(?<![\d–-])(\d{1,4})(?:\s?–\s?|-)(?=\d{1,4}(?![\d–-]))")
_COMPARISON = re.compile(r"(?<![-=<>])[<>≤≥](?= ?[-−–]?[$€£¥]?\d)")
_ISO_DATE = re.compile(
    r"(?<![\w-])(\d{4}-\d\d-\d\d)(?:T(\d\d:\d\d)(?::00|(:\d\d))?(?:\.\d+)?(Z)?|(?![\w-]))"
)
_MEASURE = re.compile(r"(?<![\w.,])(\d+(?:[.,]\d+)*)\s?(°?[^\W\d]+(?:/\w+)?)(?![\w/'’-])")
_MAY_BE_A_WORD = re.compile("[^mg]|[a-z]*[aeiouy][a-z]*")


def spell_out(text: str, language: str) -> str:
    """The digits stay. A currency sign moves after its amount, as it is spoken."""
    if signs := _SIGNS.get(language):
        text = _COMPARISON.sub(lambda found: f" {signs[found[0]]} ", text)
    text = MINUS.sub(_minus(language), text.replace("\N{MICRO SIGN}", "μ"))
    if units.symbols(language):
        text = _ISO_DATE.sub(partial(_date, language), text)
        text = _MEASURE.sub(partial(_measure, language), text)
    text = re.sub(r"([$€£¥])\s?(\d(?:[\d.,]*\d)?)", r"\2 \1", text)
    return " ".join((_RANGE.sub(rf"\1 {signs['–']} ", text) if signs else text).split())


@cache
def _minus(language: str) -> str:
    """Where num2words has no word, this is the true minus sign, which eSpeak reads in some way."""
    with suppress(LookupError, NotImplementedError, TypeError, ValueError):
        word, two, _ = num2words(-2, lang=language).rpartition(num2words(2, lang=language))
        if two and word.strip().isalpha():
            return f"{word.strip()} "
    return "−"


def _date(language: str, found: re.Match[str]) -> str:
    day, time, seconds, utc = found.groups("")
    try:
        day = format_date(date.fromisoformat(day), "long", language)
    except ValueError:
        return found[0]
    return f"{day}, {time}{seconds}{utc and ' UTC'}" if time else day


def _measure(language: str, found: re.Match[str]) -> str:
    """Only international symbols are named, and none that could be a word, as "ha" is."""
    amount, symbol = found.groups()
    forms = units.symbols(language).get(symbol)
    if not forms or symbol not in units.symbols("en") or _MAY_BE_A_WORD.fullmatch(symbol):
        return found[0]
    plural = Locale(language).plural_form(int(amount[-9:])) if amount.isdecimal() else "other"
    return forms.get(plural, forms["other"]).replace("{0}", amount)
