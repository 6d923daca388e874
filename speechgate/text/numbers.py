"""Numbers in any language."""

import re
from contextlib import suppress

import regex
from num2words import CONVERTER_CLASSES, num2words

MINUS = regex.compile(r"(?:(?<![\w)%°.])[-−]|(?<![\w)%°.]|[\d%°] )[‐‑‒–])(?=\p{Sc}?\.?\p{N})")
"""A dash of any kind that touches a number, and nothing before it. "5 –9" is a range."""
_DECIMAL_POINT = {"en", "he", "hi", "ja", "ko", "th", "zh"}
"""Languages with a decimal point. The rest use a comma, and group digits with points or spaces."""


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
