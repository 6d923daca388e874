"""Text to phonemes, for Piper and Kokoro."""

import logging
import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import regex

from speechgate.core.errors import InvalidRequestError
from speechgate.workers.pool import WorkerCrashedError, iterate

log = logging.getLogger(__name__)

CLAUSE_ENDS = frozenset(",;:.!?")
_LONG_WORD = regex.compile(
    r"(?:\w\p{M}*\. ?){5}\w\p{M}*\K\.(?= ?\w)|[\p{Latin}\p{Greek}\p{Cyrillic}]{50}\K(?=\w)"
)
"""Where to break a word, as eSpeak drops the end of a long one. It takes `a.b.c.` for one word."""
_NOISES = {
    "sh+": "ʃʃʃ",
    "m+-?hm+": "əmhˈʌm",
    "hm+": "həm",
    "(?-i:Mm)m*|mmm+": "ˈʌmm",
    "hmph": "hˈʌmf",
    "brr+": "bˈɜːɹ",
    "grr+": "ɡˈɜːɹ",
    "pff+t?": "pfˈʌft",
    "zzz+": "zˈzz",
    "aww+": "ˈɔː",
    "eww+": "ˈiːjuː",
    "oww+": "ˈaʊ",
}
"""English interjections that eSpeak would spell. In capitals, the short ones are abbreviations."""
_NOISE = regex.compile(
    r"(?<![\w'’./-])(?!\p{Lu}{2}\b(?!-)|sh\b(?![,!]))"
    rf"(?i:{'|'.join(f'({each})' for each in _NOISES)})(?![\w'’/]|\.\w)[.,;:!?]*"
)


class Phonemizer(NamedTuple):
    voice: str
    """eSpeak's name for the language."""
    kind: str = "espeak"
    """Piper's `phoneme_type`."""
    vowel_clusters: frozenset[tuple[str, ...]] = frozenset()

    def __call__(self, text: str, known: Container[str]) -> list[str]:
        """The text's `known` phonemes; empty if nothing is spoken."""
        text = re.sub(r"\[(?=\[)", "[ ", text)  # Piper reads [[...]] as raw phonemes
        if self.kind == "espeak":
            text = _LONG_WORD.sub(", ", text)
            if self.voice.startswith("en"):
                text = _NOISE.sub(_as_phonemes, text)
        found = [each for sentence in self._sentences(text) for each in (" ", *sentence)]
        # Unknown phonemes are dropped here, as Piper would log them, which leaks the caller's text.
        kept = _stripped([each for each in found if each in known])
        return kept if any(each.isalpha() for each in "".join(kept)) else []

    def _sentences(self, text: str) -> list[list[str]]:
        """A text that crashes the phonemizer is read in halves."""
        from speechgate.engines.tts.shared import espeak

        try:
            return next(iterate(espeak.sentences, text, self.kind, self.voice, self.vowel_clusters))
        except WorkerCrashedError:
            log.warning("The phonemizer crashed on %d characters, and is restarted", len(text))
        if len(text) < 2:
            codes = "".join(f"U+{ord(each):04X}" for each in text)
            raise InvalidRequestError(f"This voice cannot read the character {codes}. Remove it.")
        middle = len(text) // 2
        middle = text.rfind(" ", middle // 2, middle) + 1 or middle
        return self._sentences(text[:middle]) + self._sentences(text[middle:])


def _as_phonemes(noise: regex.Match[str]) -> str:
    """The punctuation goes with them, since Piper would drop it from the start of the next text."""
    index = noise.lastindex or 1
    return f" [[{[*_NOISES.values()][index - 1]}{noise.string[noise.end(index) : noise.end()]}]] "


def letters(text: str, known: Container[str]) -> str:
    """The text in the alphabet of a voice that reads letters and not phonemes.

    Such voices are usually trained on lower case, and have no symbols for capitals.
    """
    # Piper's symbols for padding, start and end must not come from the text.
    text = unicodedata.normalize("NFD", re.sub("[_^$]", " ", text))
    return "".join(
        each if each in known else "'" if each in "’ʼ" else each.casefold() for each in text
    )


def cut(phonemes: Sequence[str], max_length: int) -> Iterator[list[str]]:
    """Split into runs of at most `max_length`, at a clause end if possible, or else at a word."""
    rest = list(phonemes)
    while len(rest) > max_length:
        ends = (
            [at + 1 for at in range(max_length // 3, max_length) if rest[at] in marks]
            for marks in (CLAUSE_ENDS, " ")
        )
        end = next((each[-1] for each in ends if each), max_length)
        yield _stripped(rest[:end])
        rest = _stripped(rest[end:])
    if rest:
        yield rest


def _stripped(phonemes: list[str]) -> list[str]:
    non_spaces = [at for at, each in enumerate(phonemes) if each != " "]
    return phonemes[non_spaces[0] : non_spaces[-1] + 1] if non_spaces else []
