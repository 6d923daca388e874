"""The English names of units: alone, with prefixes and powers, and in quotients such as mg/kg."""

import re

import regex

from speechgate.text.numbers import unit_names

_NAMES = {
    symbol: (forms.get("one", forms["other"])[3:].strip(), forms["other"][3:].strip())
    for symbol, forms in unit_names("en").items()
    if regex.fullmatch(r"(?:sq |fl )?[\p{L}°%‰′″⋅]+|m/s²|.+/100 ?km", symbol)
}
"""Each symbol's singular and plural. Other quotients and powers are built from their parts."""
_NOT_IN_CLDR = """
° degree~, ¢ cent~, dB decibel~, Wh watt-hour~, Ah amp-hour~, bps bit~ per second, B byte~, d day~,
rpm revolution~ per minute, bpm beat~ per minute, fps frame~ per second, KiB kibibyte~,
MiB mebibyte~, GiB gibibyte~, TiB tebibyte~, USD U.S. dollar~, EUR euro~, GBP pound~, IU I.U~
"""
_NAMES |= {
    symbol: (name.replace("~", ""), name.replace("~", "s"))
    for symbol, name in re.findall(r"([^\s,]+) ([^,\n]+)", _NOT_IN_CLDR)
}
_VARIANTS = """
h hr, s sec, secs sec, mins min, hrs hr, mo mth, lbs lb, l L, KB kB, KG kg, Kg kg, gb GB,
mb MB, mcg μg, tbsp Tbsp, BTU Btu, RPM rpm, MPH mph, dl dL, cl cL
"""
_NAMES |= {variant: _NAMES[usual] for variant, usual in re.findall(r"(\w+) (\w+)", _VARIANTS)}
_PREFIXES = {"n": "nano", "μ": "micro", "m": "milli", "k": "kilo"}
_LARGE_PREFIXES = {"M": "mega", "G": "giga", "T": "tera"}
_NAMES = {
    prefix + symbol: (f"{word}{one}", f"{word}{many}")
    for prefixes, bases in (
        (_PREFIXES, "A Ah F J L l N Sv V W Wh eV mol Ω bps"),
        (_LARGE_PREFIXES, "Bq eV Hz J Pa W Wh Ω bps"),
    )
    for prefix, name in prefixes.items()
    for symbol in bases.split()
    for one, many in [_NAMES[symbol]]
    for word in [name + "-" * (one[0] in "aeiou")]
} | _NAMES
_NAMES |= {"mbps": _NAMES["Mbps"], "Kbps": _NAMES["kbps"], "Nm": _NAMES["N⋅m"]}
_NAMES["L/100km"] = _NAMES["l/100km"] = _NAMES["L/100 km"]
_NAMES["kph"] = ("kilometer per hour", "kilometers per hour")

_AMBIGUOUS = {"in", *(each for each in _NAMES if re.fullmatch("[A-Za-z]", each))} - {*"mgLVWh"}
"""These are units only in a quotient or with a power. "5K" and "Room 12 C" hold none."""


def _either(symbols: set[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, sorted(symbols, key=lambda each: (-len(each), each))))})"


_SYMBOL, _CLEAR = _either({*_NAMES}), _either({*_NAMES} - _AMBIGUOUS)
_LENGTHS = ("mm", "cm", "dm", "km", "μm", "nm", "m", "in", "ft", "yd", "mi")
POWER = rf"(?:{_either({*_LENGTHS})}|(?<=/)s)\^?[²³23](?![\d.]\d|\d)"
_TERM = rf"(?:{POWER}|{_SYMBOL})"
PER = rf"(?:/(?:{_TERM}|second|minute|hour|day|night|week|month|year)(?!\w)){{1,2}}"
UNIT = rf"(?:{_TERM}{PER}|{POWER}|{_CLEAR})"

_DURATION = re.compile(
    r"(?<![\w.,])(?:\d{1,4}(?:\.\d+)? ?(?:d|h|hrs?|m|mins?|s|secs?|ms)(?![^\W\d]),? ?){2,}"
)
_TIME_CUE = (
    r"\b(?i:after|every|lasts?|lasted|takes?|took|timeout(?: of|:| is)?|wait(?:ed)?(?: for)?) "
)
_SECONDS = regex.compile(
    rf"(?<=\d\.\d+ ?|\b\d{{1,3}} |(?:{_TIME_CUE}|\b(?:for|in|than|under|within) )\d{{1,3}})s\b(?!/)"
    r"|(?<=\b\d{1,3})s(?= ago\b)"
)
_MINUTES = regex.compile(rf"(?<={_TIME_CUE}\d{{1,3}})m\b(?![/²³^])|(?<=\b\d{{1,3}})m(?= ago\b)")
_SPACED_LETTER = regex.compile(
    r"(?<=(?<![\w.]|\w \p{Lu}\w* |\b(?i:room|row|seat|exit|gate|figure|table|chapter|part) )"
    r"\d[\d.,]* )[AJKNlt](?![\w/'’-]|\.\w|\.? [\p{Lu}\d])"
)
_HEIGHT = re.compile(r"(?<![\w.'’])(\d)['’′] ?(\d\d?(?:\.\d)?)(?:[\"”″]|'')")
_LONG = rf"{_CLEAR}(?<=\w\w)"
_ALONE = regex.compile(
    r"(?<![\w/°^.-]|[\d½⅓⅔¼¾⅛] |[mb]illion )"
    rf"(?:(?:{_LONG}|{POWER}|m(?=/s)|g(?=/\w\w|/L)){PER}"
    rf"|(?<=\bper |\bin )(?=[a-zμ])(?:{POWER}|{_LONG})"
    rf"|(?=°[CF]|μ\w|[a-z]\p{{Lu}}\w|\p{{Lu}}{{2}}[a-z]){_CLEAR})(?![\w/'’-])"
)
"""A symbol with no number before it, where it cannot be anything else."""


def name(unit: str, plural: bool = True) -> str:
    """`unit` matches UNIT, or else PER."""
    if unit in _NAMES:
        return _NAMES[unit][plural]
    first, *others = unit.split("/")
    return " per ".join([_term(first, plural), *(_term(each, False) for each in others)])


def _term(term: str, plural: bool) -> str:
    symbol = term.rstrip("^²³23")
    words = _NAMES[symbol][plural] if symbol in _NAMES else symbol
    if symbol == term:
        return words
    square = term[-1] in "²2"
    if symbol in _LENGTHS:
        return f"{'square' if square else 'cubic'} {words}"
    return f"{words} {'squared' if square else 'cubed'}"


def disambiguated(text: str) -> str:
    """Rewrite the symbols whose meaning depends on their neighbours, and name those that stand
    with no number. The "m" of "1h 30m" is minutes.
    """
    text = text.replace("\N{MICRO SIGN}", "μ").replace("·m", "⋅m")
    text = re.sub(r"(?<=\d) ?[°º˚] ?(?=[CF]\b)", "°", text)
    text = _HEIGHT.sub(r"\1 ft \2 inches", _DURATION.sub(_duration, text))
    text = re.sub(r"(?<![\w.])(\d\d?)h([0-5]\d)\b", r"\1 h \2", text)
    text = _MINUTES.sub(" min", _SECONDS.sub("sec", text))
    text = _SPACED_LETTER.sub(
        lambda f: name(f[0], not f.string.endswith(" 1 ", 0, f.start())), text
    )
    return _ALONE.sub(lambda f: name(f[0], not f.string.endswith("per ", 0, f.start())), text)


def _duration(found: re.Match[str]) -> str:
    """A length of time has its units in falling order. "5m 3m" is two lengths."""
    parts = re.findall(r"([\d.]+) ?([a-z]+)(,? ?)", found[0])
    ranks = [4 if unit == "ms" else "dhms".index(unit[0]) for _, unit, _ in parts]
    if ranks != sorted({*ranks}):
        return found[0]
    names = [name(unit if unit != "m" else "min", amount != "1") for amount, unit, _ in parts]
    words = " ".join(f"{part[0]} {each}" for part, each in zip(parts, names, strict=True))
    return f"{words}{parts[-1][2]}"
