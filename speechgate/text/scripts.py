"""Skips words in a script that a language's phonemizer would ignore, or read as letter names."""

from functools import cache

import regex

_SCRIPTS = {
    "Arabic": "ar fa ps sd ug ur",
    "Armenian": "hy",
    "Bengali": "as bn",
    "Cyrillic": "ba be bg kk ky mk mn ru sr tg tt uk",
    "Devanagari": "hi mr ne sa",
    "Ethiopic": "am ti",
    "Georgian": "ka",
    "Greek": "el",
    "Gujarati": "gu",
    "Gurmukhi": "pa",
    "Han": "ja ko yue zh",
    "Hangul": "ko",
    "Hebrew": "he yi",
    "Hiragana": "ja",
    "Kannada": "kn",
    "Katakana": "ja",
    "Khmer": "km",
    "Lao": "lo",
    "Malayalam": "ml",
    "Myanmar": "my",
    "Oriya": "or",
    "Sinhala": "si",
    "Tamil": "ta",
    "Telugu": "te",
    "Thai": "th",
    "Tibetan": "bo",
}
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}'’]*")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_UNSPACED_ALPHABET = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_STRANDED = regex.compile(r"(?<! ) ++(?=[.,;:!?](?!\S))")
_EMPTY_BRACKETS = regex.compile(r"[(（\[「『“«][\s,、，・]*+[)）\]」』”»]")


@cache
def _foreign(language: str) -> regex.Pattern[str]:
    own = ["Latin", "Common", *(s for s, codes in _SCRIPTS.items() if language in codes.split())]
    letter = r"[^\P{L}" + "".join(rf"\p{{{script}}}" for script in own) + "]"
    # A lone Greek letter is a symbol, and naming it is the right way to read it.
    symbol = r"\p{Greek}(?!\p{Greek})"
    return regex.compile(rf"(?!{symbol}){letter}(?:{letter}|[\p{{M}}ー\u200c\u200d])*")


def unreadable(text: str, language: str) -> str | None:
    """The first word that is in neither the language's script nor the Latin one."""
    found = None if text.isascii() else _foreign(language).search(text)
    return found[0] if found else None


class WordSkipper:
    """Takes the unreadable words out of the parts of one text, and keeps count."""

    def __init__(self) -> None:
        self.first_skipped, self.skipped_words = "", 0
        self.skipped_size = self._kept_size = 0.0
        self._uncounted: list[str] = []
        """Readable text. Its words are counted only if something is skipped, which is rare."""

    @property
    def mostly_skipped(self) -> bool:
        while self.skipped_words and self._uncounted:
            self._kept_size += sum(map(_size, _WORD.findall(self._uncounted.pop())))
        return self.skipped_size > self._kept_size

    def readable(self, text: str, language: str) -> str:
        if first := unreadable(text, language):
            foreign = _foreign(language)
            words = foreign.findall(text)
            self.first_skipped = self.first_skipped or first
            self.skipped_words += len(words)
            self.skipped_size += sum(map(_size, words))
            text = _EMPTY_BRACKETS.sub("", foreign.sub(" ", text))
            text = _STRANDED.sub("", text)
        self._uncounted.append(text)
        return text


def _size(letters: str) -> float:
    """About how many words a run of letters holds, since some scripts set no spaces."""
    if letters.isascii():
        return 1
    per_word = 2 if _UNSPACED.search(letters) else 5 if _UNSPACED_ALPHABET.match(letters) else None
    return max(1, len(letters) / per_word) if per_word else 1
