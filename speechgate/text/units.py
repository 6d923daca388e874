"""The symbols of units, and their names in each language, from Unicode's CLDR."""

from collections.abc import Mapping
from functools import cache

from babel import Locale, localedata

Forms = Mapping[str, str]
"""A pattern such as "{0} meters" for each plural category: "one", "other" and so on."""

_MORE_OFTEN_WORDS = "ac au bu CD cd ch Da dec dr em fur fw Glc gr kat kt mc mil ML MP pc pm pn pt"
_MORE_OFTEN_WORDS += " rd rev sr st tn"
"""Symbols that usually mean something else after a number, as in "5 pm" and "3rd"."""


@cache
def symbols(language: str) -> dict[str, Forms]:
    """Each symbol's name. Empty for a language that CLDR lacks."""
    found: dict[str, Forms] = {}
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
