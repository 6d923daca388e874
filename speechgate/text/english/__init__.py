"""Writes English as it is said. Each rule leaves words, which later rules pass over."""

import re

from speechgate.text.english import dates, maths, numbers, shorthand


def spell_out(sentence: str, day_first: bool = False) -> str:
    """`day_first`: 03/04/2025 is in April."""
    text = maths.formulas(shorthand.addresses(sentence))
    text = numbers.codes(text)
    text = dates.times(dates.dates(text, day_first))
    text = numbers.amounts(shorthand.abbreviations(text))
    text = shorthand.symbols(numbers.plain(dates.years(text)))
    text = re.sub(r" (?=[.,;:!?](?!\w))", "", " ".join(text.split()))
    # An abbreviation's point may have been the sentence's too.
    return text + "." if sentence.endswith(".") and text[-1:].isalnum() else text
