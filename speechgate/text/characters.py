"""Removes control characters, and folds styled letters to the plain ones that a voice can read."""

import unicodedata
from functools import cache

import regex

# Control characters can end a C string or act as commands to the phonemizer, and half a surrogate
# pair cannot be encoded. Invisible characters break up the words that they are in.
_CONTROL = regex.compile("[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_INVISIBLE = regex.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_SHOWN_SOFT_HYPHEN = regex.compile(r"\xad(?!\S)")
"""A soft hyphen is printed where its word is broken at the end of a line."""
_LINE_END = regex.compile("\r\n?|[\u2028\u2029]")

# NFKC on the whole text would turn 10² into 102 and 1½ into eleven halves, split Thai and Lao
# vowels, and replace the punctuation that Chinese is split at. So only these forms are folded.
_FORMS = ("Font", "Wide", "Narrow", "Circle", "Square", "Initial", "Medial", "Final", "Isolated")
_STYLED = regex.compile(
    "(?![！？，：；（）～])["
    + "".join(rf"\p{{Decomposition_Type={form}}}" for form in _FORMS)
    + "\ufb00-\ufb17ĳĲſ"  # ligatures, and the long s
    + "\u2160-\u217f℃℉"  # Roman numerals, and degrees
    + "\u2474-\u24b5\U0001f110-\U0001f129"  # numbers and letters in parentheses
    + "\u2e80-\u2fd5"  # radicals, which PDF files give in place of Chinese characters
    + "]|(?<=[０-９])[，：](?=[０-９])"
)
_DECORATED = regex.compile("[ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡʏᴢ\U0001f150-\U0001f169\U0001f170-\U0001f189]")
"""Small capitals and white-on-black letters. Only their names tell which letters they are."""
_OVERLAID_LINE = regex.compile("[\u0332\u0333\u0335\u0336]")
_PILE_OF_MARKS = regex.compile(r"(\p{M}{30})\p{M}+")
"""NFC takes quadratic time to sort a run of combining marks. No language has 30 on one letter."""


def clean(text: str) -> str:
    """The text in NFC, with no control or invisible characters, and one kind of line end."""
    text = _INVISIBLE.sub("", _SHOWN_SOFT_HYPHEN.sub("-", _CONTROL.sub(" ", text)))
    return _LINE_END.sub("\n", _composed(text))


def fold(text: str) -> str:
    """Replace bold, wide, circled and other styled characters with plain ones."""
    if text.isascii():
        return text
    text = _STYLED.sub(lambda found: _plain(found[0]), _OVERLAID_LINE.sub("", text))
    text = _DECORATED.sub(lambda found: unicodedata.name(found[0])[-1].lower(), text)
    return _composed(text)


def _composed(text: str) -> str:
    if unicodedata.is_normalized("NFC", text):
        return text
    return unicodedata.normalize("NFC", _PILE_OF_MARKS.sub(r"\1", text))


@cache
def _plain(character: str) -> str:
    # One step of decomposition at a time keeps the superscript when ㎡ becomes m².
    codes = unicodedata.decomposition(character).split()[1:]
    if not codes:
        return character
    plain = _STYLED.sub(lambda found: _plain(found[0]), "".join(chr(int(c, 16)) for c in codes))
    category = unicodedata.category(character)
    if category == "No":  # ①② is two numbers, and not twelve
        return f" {plain} "
    return plain.upper() if category == "Nl" else plain
