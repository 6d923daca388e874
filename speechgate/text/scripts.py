"""Words in a script that a language's phonemizer would ignore, or read as the names of letters."""

from functools import cache

import regex
from anyascii import anyascii
from babel.core import get_global

_COMBINED = {"Hans": "Hani", "Hant": "Hani", "Jpan": "Hani Hira Kana", "Kore": "Hang Hani"}
"""CLDR's names for writing systems that are not one of Unicode's scripts."""
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}'’]*")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_UNSPACED_ALPHABET = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_INHERENT_VOWEL = regex.compile(
    r"(?<![\p{Thai}\p{Lao}])(?<=\p{InSC=Consonant}\p{InSC=Nukta}?)"
    r"(?=\p{InSC=Consonant}|\p{InSC=Bindu}|\p{InSC=Vowel_Independent})"
)
"""In the scripts of India, a consonant with no vowel sign is followed by an "a"."""
_NO_VOWELS = regex.compile(r"[\p{Arabic}\p{Hebrew}]")
_CLUSTER = regex.compile(r"(?<=[^aeiou])(?=[^aeiouh])|(?<=[^aeioucdgkstz])(?=h)")


@cache
def _foreign(language: str) -> regex.Pattern[str]:
    usual = get_global("likely_subtags").get(language, "und_Latn").split("_")[1]
    own = ["Latin", "Common", *_COMBINED.get(usual, usual).split()]
    letter = r"[^\P{L}" + "".join(rf"\p{{Script={script}}}" for script in own) + "]"
    # A lone Greek letter is a symbol, and naming it is the right way to read it.
    symbol = r"\p{Greek}(?!\p{Greek})"
    return regex.compile(rf"(?!{symbol}){letter}(?:{letter}|[\p{{M}}ー\u200c\u200d])*")


def unreadable(text: str, language: str) -> str | None:
    """The first word that is in neither the language's script nor the Latin one."""
    found = None if text.isascii() else _foreign(language).search(text)
    return found[0] if found else None


def mostly_unreadable(text: str, language: str) -> bool:
    if text.isascii():
        return False
    foreign = _foreign(language)
    return sum(map(_size, foreign.findall(text))) > word_count(foreign.sub(" ", text))


def word_count(text: str) -> float:
    return sum(map(_size, _WORD.findall(text)))


def romanized(text: str, language: str) -> str:
    """The text with its unreadable words in Latin letters, which every phonemizer reads."""
    return text if text.isascii() else _foreign(language).sub(_in_latin, text)


def _in_latin(found: regex.Match[str]) -> str:
    word = found[0]
    latin = regex.sub("[^A-Za-z]", "", anyascii(_INHERENT_VOWEL.sub("a", word)))
    if regex.search(r"\p{Han}", word):  # each character's reading starts with a capital
        latin = regex.sub("(?<=.)(?=[A-Z])", " ", latin)
    elif _NO_VOWELS.match(word):  # with only its consonants, the word would be spelled out
        latin = _CLUSTER.sub("a", latin.lower())
    elif not word.isupper():
        latin = latin.capitalize()
    before, after = found.string[found.start() - 1 : found.start()], found.string[found.end() :][:1]
    return " " * before.isalnum() + latin + " " * after.isalnum()


def _size(letters: str) -> float:
    """About how many words a run of letters holds, since some scripts set no spaces."""
    if letters.isascii():
        return 1
    per_word = 2 if _UNSPACED.search(letters) else 5 if _UNSPACED_ALPHABET.match(letters) else None
    return max(1, len(letters) / per_word) if per_word else 1
