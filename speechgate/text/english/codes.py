"""Numbers that are names and not amounts: telephone numbers, ZIP codes, PINs and versions."""

import re

from speechgate.text.english.measures import UNIT
from speechgate.text.english.numbers import START, digits, number

_NOT_A_DATE = r"(?!\d{4}-\d\d?-\d\d?\b(?!-))(?!\d\d?-\d\d?-\d{4}\b)"
_SHAPES = "|".join(
    (
        r"(?:\+?\d{1,3}[ .-]?)?(?:\(\d{3}\)[ -]?|\d{3}[ .-])\d{3}[ .-]\d{4}(?:-\d+)?",
        r"1-8(?:00|33|44|55|66|77|88)(?=-[A-Z])",
        r"(?<=, [A-Z]{2} )\d{5}(?:-\d{4})?",  # a ZIP code
        r"\+\d{1,3}(?:[ -]\(\d{1,4}\)[ -]?\d{1,8})?(?:[ -]\d{1,8}){2,5}",
        r"\+\d{1,3}[ -]\d{6,12}",
        _NOT_A_DATE
        + r"(?<!\d )(?:\(0\d{1,4}\) ?|0\d{1,4}[ -])(?=(?:\d ?){6})\d{2,8}(?: \d{2,6}){0,3}",
        r"(?!(?:(?:1[5-9]|20)\d\d ){2})\d{4}(?: \d{4}){2,}",  # a card number, but not years
        _NOT_A_DATE + r"\d+(?:-\d+){2,}",
        r"\d{3}-(?!\d\d[05]0)\d{4}",
    )
)
"""The ways of grouping digits that mark a code wherever it stands."""

_CODE = r"(?:pass|post|zip|bar)?code|zip|pin|otp|password|id|cv[cv]|isbn|extension|ext|p\.?o\.? box"
_PHONE = r"(?:tele)?phone|tel|mobile|cell|fax|hotline|helpline"
_NUMBERED = (
    "account|booking|card|case|claim|confirmation|invoice|order|passport|policy|reference|serial"
    "|ticket|tracking"
)
"""Things that have a number, but whose names also come before amounts, as in "order 500"."""
_OWNED = "my|your|his|her|our|their|customer|emergency|flight|member|routing|security"
_LABEL = r"(?: (?:number|no\.?))"
_ABOUT = r"(?: (?:for|of|to|we|you|I|that)(?: [a-z'’]+){1,4}?(?= (?:is|was)\b))?"
_LINK = r"(?:\.|['’]s| is| was| is now| will be)?:? (?:number |[\"“(])?"
_CALL = r"(?:call|dial|ring|phone|text)(?:l?ed|l?ing|s)?|rang"
_CUES = "|".join(
    (
        rf"(?:(?:{_CODE}){_LABEL}?|(?:{_PHONE}|{_NUMBERED}|{_OWNED}){_LABEL}){_ABOUT}{_LINK}",
        rf"(?:{_PHONE})(?:\.|:| is) ",
        rf"(?:{_NUMBERED}|enter|number):? (?=\d{{5}})(?!\d+000\b)",
        r"(?:card|account|number|phone) end(?:s|ing)(?: in| with)? ",
        r"digits(?: are)?:? |dial ",
        # Four digits are left out here because they are often a year: "a book called 1984".
        rf"(?:{_CALL}) (?![1-9]00\b(?![ -]\d)|\d{{4}}\b(?![ -]\d))",
        rf"(?:{_CALL}|reach|contact)(?: [a-z]+){{1,3}} (?:at|on) (?!\d{{4}}\b(?![ -]\d))",
    )
)
"""The words that announce a code."""

_DIGITS = _NOT_A_DATE + r"(?=(?:\d[ -]?){3})\d{2,}+(?:[ -]\d{2,}+(?![\w%°]|[.,:/]\d))*+"
_NOT_PLURALS = (
    "is|was|has|as|does|its|this|us|unless|always|plus|expires|works|means|ships|arrives"
    "|thanks|cheers|regards|yes|perhaps|folks|guys"
)
_NOT_COUNTING = (
    r"(?![\w%°]|[.,:/-]\d"
    rf"| (?:{UNIT}|[mb]illion|thousand|percent|people|feet"
    rf"|(?!(?:{_NOT_PLURALS})\b)[a-z]+[^\Ws]s)\b)"
)
"""A number that a unit or a plural follows is an amount, as in "call 250 customers"."""
_IN_CONTEXT = [
    re.compile(pattern)
    for pattern in (
        rf"\b((?i:{_CUES}))({_DIGITS}){_NOT_COUNTING}",
        rf"\b((?i:{_CUES}))([A-Za-z]{{1,4}}-?\d{{3,}})\b",
        rf"({START})({_DIGITS})(?=(?i: is (?:your|my|our|the)(?: [a-z-]+){{0,3}} (?:{_CODE})\b))",
        rf"([a-z], (?:[A-Z][a-z]+ ){{1,2}})(\d{{5}}(?:-\d{{4}})?){_NOT_COUNTING}",
        rf"({START})(911|999|112)(?= (?:call|operator|dispatcher)\b)",
    )
]
"""Each pattern has two groups: what comes before a code, and the code."""
_VERSION = re.compile(r"(?<![\d.])(?!\d\d?\.\d\d\.[12]\d{3}\b(?!\.\d))\d+(?:\.\d+){2,}")


def codes(text: str) -> str:
    """Read codes digit by digit, and versions and IP addresses part by part."""
    if not re.search(r"\d", text):
        return text
    text = re.sub(r" ?#(?=\d)", " number ", text)
    text = re.sub(rf"{START}(?:{_SHAPES})\b", lambda found: _spelled(found[0]), text)
    for pattern in _IN_CONTEXT:
        text = pattern.sub(lambda found: found[1] + _spelled(found[2]), text)
    return _VERSION.sub(lambda found: " " + " dot ".join(map(number, found[0].split("."))), text)


def _spelled(code: str) -> str:
    """The digits, with a pause after each group of them."""
    prefix = "plus" if code.startswith("+") else re.sub(r"[^A-Za-z]", "", code)
    groups = ", ".join(map(digits, re.findall(r"\d+", code)))
    return f"{prefix} {groups}".lstrip()
