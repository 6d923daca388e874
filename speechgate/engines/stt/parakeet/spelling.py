"""Restores the characters that Parakeet has no token for: signs, and Greek's final sigma."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import pairwise

from rapidfuzz.distance import Indel

from speechgate.core.stt.recognizer import Hypothesis
from speechgate.core.stt.spelling import SIGNS
from speechgate.text.replacements import Replacements
from speechgate.text.words import Word, join

UNKNOWN = "\ufffd"
"""Stands in a word for one or more characters that the model's vocabulary lacks."""
_VOWEL_ENDING = re.compile(r"[αεηιουωάέήίόύώϊϋΐΰ]\b(?!')")
_SOUNDS = str.maketrans("ηυω", "ιιο")
_MAX_DIFFERENCE = 4
"""Where two texts differ in more letters in a row, one says nothing of the other's endings."""


def with_unknown_signs(keyword: str) -> str:
    return SIGNS.sub(UNKNOWN, keyword)


def filled_in(words: Sequence[Word], other: str) -> list[Word]:
    """Respell each word that has an `UNKNOWN` as another model did, if their letters agree."""
    theirs, filled = other.split(), [*words]
    bare = [_bare(word.text) for word in words], [*map(_bare, theirs)]
    for kind, first, end, at, to in reversed(SequenceMatcher(None, *bare, False).get_opcodes()):
        if kind != "replace":
            continue
        heard = " ".join(each.strip(".,!?") for each in theirs[at:to])
        for index in reversed(range(first, end)):
            if UNKNOWN in (word := words[index]).text:
                known = word.text.strip(" .,!?")
                # A sign that opens or closes a word may have been put into words, as in "C plus".
                gap = r"\S{1,3}" if end - first > 1 else ".{1,16}"
                pattern = gap.join(map(re.escape, known.split(UNKNOWN)))
                # Only a word's neighbours can show where a sign that stands alone belongs.
                search = re.search if known.strip(UNKNOWN) else re.fullmatch
                if found := search(rf"(?<!\S){pattern}(?!\S)", heard, re.I):
                    spelling = Replacements({known: found[0]})
                    filled[index : index + 1] = spelling.correct_words([word])
    return filled


def without_unknowns(hypothesis: Hypothesis, keywords: Iterable[str]) -> list[Hypothesis]:
    """What is still unknown is taken from a keyword, or else left out, as it is mostly quotes."""
    if UNKNOWN not in hypothesis.text:
        return [hypothesis]
    table = {with_unknown_signs(each): each.strip() for each in keywords if SIGNS.search(each)}
    table.pop(UNKNOWN, None)
    words = Replacements(table).correct_words(hypothesis.words)
    words = [replace(word, text=word.text.replace(UNKNOWN, "")) for word in words]
    words = [word for word in words if word.text.strip()]
    return [replace(hypothesis, text=join(words), words=words)] if words else []


def may_lack_sigmas(text: str) -> bool:
    return bool(_VOWEL_ENDING.search(text))


def with_final_sigmas(words: Sequence[Word], other: str) -> list[Word]:
    """End a word with a sigma where another model heard one. The texts are compared by letters,
    since the other model may misspell the words or run them together.
    """
    ours, theirs = _sounds(join(words)), _sounds(other)
    blocks = [(m.a, m.b, m.size) for m in Indel.editops(ours, theirs).as_matching_blocks()]
    places: set[int] = set()
    for (a, b, size), (next_a, next_b, _) in pairwise([(0, 0, 0), *blocks]):
        lost, gained = ours[a + size : next_a], theirs[b + size : next_b]
        if "σ" in gained and "σ" not in lost and max(len(lost), len(gained)) <= _MAX_DIFFERENCE:
            places.update(range(a + size, next_a + 1))
    restored, offset = [], 0
    for word in words:
        text = word.text
        if (ending := _VOWEL_ENDING.search(text)) and offset + (at := ending.end()) in places:
            text = f"{text[:at]}ς{text[at:]}"
        restored.append(replace(word, text=text))
        offset += len(word.text)
    return restored


def _sounds(text: str) -> str:
    """One character for each of the text's, without accents, and the same for the same vowel."""
    letters = (unicodedata.normalize("NFD", each)[0].casefold()[0] for each in text)
    return "".join(letters).translate(_SOUNDS)


def _bare(word: str) -> str:
    return word.strip(" .,!?").casefold()
