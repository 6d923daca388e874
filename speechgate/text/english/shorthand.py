"""Abbreviations, symbols, and web and mail addresses."""

import re

import regex

from speechgate.text.english.capitals import COMMON_WORDS
from speechgate.text.english.numbers import digits, say


def _table(text: str) -> dict[str, str]:
    return dict(re.findall(r"([^\s,]+) ([^,\n]+)", text))


_ANYWHERE = _table("""
Mr Mister, Mrs Missus, Jr Junior, Sr Senior, Ave Avenue, Blvd Boulevard, Rd Road, Hwy Highway,
Pkwy Parkway, Expy Expressway, Fwy Freeway,
Inc Incorporated, Ltd Limited, Corp Corporation, Dept Department, dept department, vs versus,
etc et cetera, approx approximately, e.g for example, E.g For example, i.e that is, I.e That is,
w/o without, 24/7 twenty four seven, and/or and or
""")
_BEFORE_A_NAME = _table("""
Dr Doctor, Ms Miz, Prof Professor, Rev Reverend, Gen General, Sen Senator, Gov Governor,
Capt Captain, Lt Lieutenant, Sgt Sergeant, St Saint, Mt Mount
""")
_AFTER_A_NAME = _table("St Street, Dr Drive, Ct Court, Ln Lane, Pl Place, Sq Square, Co Company")
_BEFORE_A_NUMBER = _table("""
No number, Fig figure, fig figure, Vol volume, vol volume, Ch chapter, p page, pp pages,
Apt apartment, ext extension
""")
_SYMBOLS = _table(
    "& and, + plus, = equals, @ at, % percent, × times, ÷ divided by, ± plus or minus, − minus"
)
_IN_ADDRESSES = _table(
    ". dot, / slash, @ at, - dash, _ underscore, : colon, ? question mark, # hash"
)
_ADDRESS = re.compile(
    r"(?<![\w.@+-])(?:(?:https?://|www\.)[^\s<>]*[\w/]|[\w.+&-]+@[\w-]+(?:\.[\w-]+)+"
    r"|(?:[\w-]+\.)+(?:com|org|net|edu|gov|io|ai|dev|co\.uk)\b(?:/[^\s<>]*\w)?)"
)


def addresses(text: str) -> str:
    def spoken(found: re.Match[str]) -> str:
        address = re.sub("^https?://", "", found[0]).rstrip("/")
        parts = re.findall(r"\d+|[^\W\d_]+|.", address)
        return " ".join(digits(p) if p.isdecimal() else _IN_ADDRESSES.get(p, p) for p in parts)

    return _ADDRESS.sub(spoken, text)


def _rule(
    table: dict[str, str], before: str, after: str
) -> tuple[dict[str, str], regex.Pattern[str]]:
    return table, regex.compile(rf"(?<={before})\b({'|'.join(map(re.escape, table))}){after}")


_COMMON = "|".join(sorted(word.capitalize() for word in COMMON_WORDS - {"may", "will"}))
_NAME = rf"\b(?!(?:{_COMMON}) )(?:[A-Z]\w*|\d+(?:st|nd|rd|th)) "
_NO_NAME_FOLLOWS = rf"\b(?!-)(?:\.?(?!\.? [A-Z])|(?=\.? (?:{_COMMON}|[NS][EW]?|[EW])\b))"
"""A stop that also ends the sentence is left in place."""
_KINDS = "Street|Avenue|Road|Drive|Lane|Court|Boulevard"
_STREET = rf"(?: \w+){{1,3}} (?:{_KINDS})\b"
_POINTS = _table("N North, S South, E East, W West")
_COMPASS = regex.compile(
    rf"(?|(?<=\d )([NS][EW]?|[EW])\.?(?={_STREET})|(?<=\b(?:{_KINDS}) +)([NS][EW])\b)"
)
_DRAWN_OUT = re.compile(r"\b[A-Za-z]*?([a-z])\1\1[a-z]*")
_RULES = (
    _rule(
        _AFTER_A_NAME,
        r"(?:\d|\b(?:on|at|to|down|of))(?: (?:[A-Z]\w*|\d+[a-z]{2})){1,3} ",
        r"\b(?:\.(?! [A-Z]))?",
    ),
    _rule({"St": "Street"}, _NAME, _NO_NAME_FOLLOWS),
    _rule({"st": "Street", "ave": "Avenue"}, r"\d(?:st|nd|rd|th) ", _NO_NAME_FOLLOWS),
    _rule(_AFTER_A_NAME, rf"\w {_NAME}|& ", _NO_NAME_FOLLOWS),
    _rule(_BEFORE_A_NAME, "", r"\.?(?= [A-Z])"),
    _rule(_AFTER_A_NAME, r"[A-Z][a-z]+ |& ", r"\."),
    _rule(_BEFORE_A_NUMBER, r"^|[^.]", r"\.(?= ?\d)"),
    _rule(_ANYWHERE, r"^|[^./]", r"(?![\w/])\.?"),
)
"""Each table of abbreviations, and where it applies. The first rule that fits wins."""


def abbreviations(text: str) -> str:
    for table, pattern in _RULES:
        for found in reversed([*pattern.finditer(text)]):
            text = f"{text[: found.start()]}{table[found[1]]} {text[found.end() :]}"
    text = _COMPASS.sub(lambda found: " ".join(_POINTS[each] for each in found[1]), text)
    text = re.sub(rf"(?<![\w.,])[1-9]\d\d\d?(?={_STREET})", lambda f: say(f[0], "year"), text)
    text = _DRAWN_OUT.sub(_shortened, text)
    return re.sub(r"(?<!\w)~ ?(?=[-−–]?[$€£]?\.?\d)", "about ", text)


def _shortened(found: re.Match[str]) -> str:
    """eSpeak reads "nooo" as "noo-oh"."""
    word = re.sub(r"([a-z])\1\1+", r"\1", found[0])
    return word if len(word) > 1 and word.lower() in COMMON_WORDS else found[0]


def symbols(text: str) -> str:
    text = re.sub(r" ?(?:→|->|=>) ?", " to ", text)
    text = re.sub(r"(?<=[a-z]{2}) > (?=[A-Z][a-z])", ", ", text)  # a path through menus
    text = text.replace("✓", "yes").replace("✗", "no")
    text = text.replace(" < ", " less than ").replace(" > ", " greater than ").replace("_", " ")
    return "".join(f" {_SYMBOLS[each]} " if each in _SYMBOLS else each for each in text)
