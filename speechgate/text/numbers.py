"""Numbers in any language, with their signs, units and dates, from num2words and Unicode's CLDR."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import cache, partial

import regex
from babel import Locale, localedata
from babel.dates import format_date
from num2words import CONVERTER_CLASSES, num2words

MINUS = regex.compile(r"(?:(?<![\w)%°.])[-−]|(?<![\w)%°.]|[\d%°] )[‐‑‒–])(?=\p{Sc}?\.?\p{N})")
"""A dash of any kind that touches a number, and nothing before it. "5 –9" is a range."""
_DECIMAL_POINT = {"en", "he", "hi", "ja", "ko", "th", "zh"}
"""Languages with a decimal point. The rest use a comma, and group digits with points or spaces."""
_MORE_OFTEN_WORDS = "ac au bu CD cd ch Da dec dr em fur fw Glc gr kat kt mc mil ML MP pc pm pn pt"
_MORE_OFTEN_WORDS += " rd rev sr st tn"
"""Symbols that usually mean something else after a number, as in "5 pm" and "3rd"."""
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


def spell_digits(text: str, language: str) -> str:
    """Spell out numbers for an engine that reads only letters, if the language's are known."""
    if language == "hi":
        return re.sub(r"(\d+(?:,\d{2,3})*)(?:\.(\d+))?", _in_hindi, text)
    if language not in CONVERTER_CLASSES or language == "am":  # its Amharic fails on most numbers
        return text
    group, point = (",", ".") if language in _DECIMAL_POINT else (".\u00a0\u202f ", ",")

    def spell(found: re.Match[str]) -> str:
        whole, fraction = re.sub(r"\D", "", found[1]), found[2]
        with suppress(ArithmeticError, LookupError, NotImplementedError, ValueError):
            if len(whole + (fraction or "")) <= 15:
                number = float(f"{whole}.{fraction}") if fraction else int(whole)
                return f" {num2words(number, lang=language)} "
        digits = re.findall(r"\d", found[0])
        return f" {' '.join(num2words(int(digit), lang=language) for digit in digits)} "

    spelled = re.sub(rf"(\d{{1,3}}(?:[{group}]\d{{3}})+(?!\d)|\d+)(?:[{point}](\d+))?", spell, text)
    return re.sub(r" (?=[.,;:!?])", "", " ".join(spelled.split()))


def _in_hindi(found: re.Match[str]) -> str:
    """num2words has no Hindi, and XTTS fails on digits that are left for it to spell."""
    from indic_numtowords import num2words as spell  # type: ignore[import-untyped]

    whole = found[1].replace(",", "")
    parts = [whole] if len(whole) <= 9 else whole
    words = [spell(int(part), lang="hi") for part in parts]
    if found[2]:
        words += ["दशमलव", *(spell(int(digit), lang="hi") for digit in found[2])]
    return " ".join(words)


def spell_around_digits(text: str, language: str) -> str:
    """Spell out dates, units and signs in a language other than English. eSpeak reads digits well,
    but spells the letters around them and is silent for most signs.
    """
    if signs := _SIGNS.get(language):
        text = _COMPARISON.sub(lambda found: f" {signs[found[0]]} ", text)
    text = MINUS.sub(_minus(language), text.replace("\N{MICRO SIGN}", "μ"))
    if unit_names(language):
        text = _ISO_DATE.sub(partial(_date, language), text)
        text = _MEASURE.sub(partial(_measure, language), text)
    # A currency sign moves after its amount, as it is spoken.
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
    forms = unit_names(language).get(symbol)
    if not forms or symbol not in unit_names("en") or _MAY_BE_A_WORD.fullmatch(symbol):
        return found[0]
    plural = Locale(language).plural_form(int(amount[-9:])) if amount.isdecimal() else "other"
    return forms.get(plural, forms["other"]).replace("{0}", amount)


@cache
def unit_names(language: str) -> dict[str, Mapping[str, str]]:
    """Each symbol's name, as a pattern such as "{0} meters" for each plural category: "one",
    "other" and so on. Empty for a language that CLDR lacks.
    """
    found: dict[str, Mapping[str, str]] = {}
    known = language.isalpha() and localedata.exists(language)
    # Babel's public functions look units up by their ids, and cannot list them.
    for lengths in Locale(language)._data["unit_patterns"].values() if known else ():
        name = {form: each for form, each in lengths.get("long", {}).items() if form != "per"}
        for form in ("one", "other") if "other" in name else ():
            symbol = _bare(lengths.get("short", {}).get(form, ""))
            if symbol and symbol not in (*map(_bare, name.values()), *_MORE_OFTEN_WORDS.split()):
                found.setdefault(symbol, name)
    return found


def _bare(pattern: str) -> str:
    return " ".join(pattern.replace("{0}", "").split())
