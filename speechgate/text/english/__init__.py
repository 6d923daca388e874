"""Spells out English text as it is spoken. The rules run in order, and each writes plain words that
the later rules leave alone.
"""

import re

from speechgate.text.english import codes, dates, maths, measures, numbers, roman, shorthand


def spell_out(sentence: str, day_first: bool = False) -> str:
    """With `day_first`, 03/04/2025 is read as the third of April."""
    text = maths.formulas(shorthand.addresses(sentence))
    text = codes.codes(measures.disambiguated(dates.timestamps(text, day_first)))
    text = dates.times(dates.dates(text, day_first))
    text = numbers.amounts(roman.numerals(shorthand.abbreviations(text)))
    text = shorthand.symbols(numbers.plain(dates.years(shorthand.unshouted(text))))
    text = re.sub(r" (?=[.,;:!?](?!\w))", "", " ".join(text.split()))
    # Restore the full stop if it was removed with an abbreviation that ended the sentence.
    return text + "." if sentence.endswith(".") and text[-1:].isalnum() else text
