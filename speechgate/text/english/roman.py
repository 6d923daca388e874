"""Roman numerals, which eSpeak would announce as "Roman four"."""

import re

from speechgate.text.english.numbers import say

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_CANDIDATE = re.compile(r"(?<![\w'’.&])(?:[IVXLCDM]+|[ivx]{2,})(?![\w&]|['’](?!s\b)\w|\.\w)")
_WELL_FORMED = re.compile("M{0,3}(CM|CD|D?C{0,3})(XC|XL|L?X{0,3})(IX|IV|V?I{0,3})")

_COUNTED = (
    "Act|Article|Book|Bowl|Canto|Chapter|Class|Episode|Grade|Level|Part|Phase|Psalm|Scene|Section"
    "|Stage|Title|Type|Volume|War"
)
_TITLES = "King|Queen|Pope|Emperor|Empress|Tsar|Czar|Kaiser|Sultan|Pharaoh|Prince|Duke|Shah"
_NAMES = (
    "Abdullah|Albert|Alexander|Alfonso|Amenhotep|Baldwin|Benedict|Boniface|Carl|Carlos|Catherine"
    "|Charles|Christian|Clement|Constantine|Cyrus|Darius|David|Edward|Elizabeth|Emmanuel|Felipe"
    "|Ferdinand|Francis|Frederick|George|Gregory|Gustaf|Gustav|Harald|Harold|Henri|Henry|Innocent"
    "|Isabella|Ivan|James|John|Joseph|Julius|Justinian|Leo|Leopold|Louis|Ludwig|Malcolm|Margrethe"
    "|Martin|Mary|Mehmed|Michael|Murad|Napoleon|Nicholas|Otto|Paul|Pedro|Peter|Philip|Pius|Ptolemy"
    "|Ramesses|Ramses|Richard|Robert|Selim|Sixtus|Stephen|Thomas|Thutmose|Urban|Wilhelm|William"
)
"""Names that rulers and heirs share. They take an ordinal, while "Rocky II" takes a cardinal."""
_NAME = r"(?:[A-Z][\w'’]*\.? )"
_TITLED = re.compile(rf"\b(?:{_TITLES}) {_NAME}{{1,2}}$")
_RULER = re.compile(rf"\b(?i:{_NAMES}) $")
_HEIR = re.compile(rf"\b(?:{_NAMES}|Mister|Doctor|[A-Z]\.) {_NAME}{{1,2}}$")
_WORK = re.compile(
    r"\b(?!(?i:the|an|my|your|his|her|our|no|and|with|press|hold|ctrl|control|command|letter) )"
    r"[A-Z][A-Za-z]+(?::? |-)$"
)
"""A capitalized word that may end the name of a film, a game or a ship."""
_LISTED = re.compile(r"(?:^|\(|\b(?i:[IVX]{2,}),? (?:and |or |to )?)$")
_RARELY_NUMERALS = ("XL", "XXX", "LI", "LV", "LX", "LIV")
_OFTEN_LETTERS = ("IV", "XX", "vi", "xi", "xx")
"""Where these are not numerals, they are written with points so that eSpeak spells them."""
_MEDICAL = re.compile(
    r"[ -](?i:access|antibiotic|bag|chromosome|dose|drip|drug|fluid|infusion|injection|line)s?\b"
)


def numerals(text: str) -> str:
    return _CANDIDATE.sub(_reading, text)


def _reading(found: re.Match[str]) -> str:
    """The words for a numeral, or the same letters if they are more likely something else."""
    text, written, numeral = found.string, found[0], found[0].upper()
    before, after = text[max(0, found.start() - 60) : found.start()], text[found.end() :]
    if not _WELL_FORMED.fullmatch(numeral):
        return written
    values = [_VALUES[letter] for letter in numeral]
    pairs = zip(values, [*values[1:], 0], strict=True)
    value = sum(-each if each < following else each for each, following in pairs)
    # Short numerals with the larger letters are usually abbreviations or words: DC, CV, MIX.
    if numeral == "L" or (max(values) > 50 and len(numeral) < 4):
        return written
    # "I" is the pronoun after a noun in lower case: "the book I read".
    if re.search(rf"\b(?:{_COUNTED}) $", before, re.NOFLAG if numeral == "I" else re.I):
        return say(value)
    is_initial = len(numeral) == 1 and re.match(r"\.? [A-Z]|-", after)
    if written.isupper() and value < 40 and not is_initial and _is_person(numeral, before, after):
        return f"the {say(value, 'ordinal')}"
    if written == "V" and before.endswith(" ") and _WORK.search(before) and not is_initial:
        return say(value)
    if len(numeral) == 1 or numeral in _RARELY_NUMERALS:
        return written
    if written in _OFTEN_LETTERS:
        numbered = _LISTED.search(before) or (written.isupper() and _WORK.search(before))
        return say(value) if numbered and not _MEDICAL.match(after) else ".".join(numeral)
    return say(value)


def _is_person(numeral: str, before: str, after: str) -> bool:
    if _TITLED.search(before):
        return True
    if numeral == "I":  # the pronoun follows names too: "tell John I called"
        ends_phrase = re.match(r"[.,;:!?)]|$|['’]s| (?:of|is|has|and)\b", after)
        return bool(_RULER.fullmatch(before) or (_RULER.search(before) and ends_phrase))
    if numeral == "X":
        return bool(_RULER.search(before)) and not before.lower().endswith("malcolm ")
    return bool(_RULER.search(before) or (numeral != "V" and _HEIR.search(before)))
