"""Cuts text into pieces that a synthesizer can say in one breath."""

import re
from collections.abc import Iterator

from speechgate.text.words import ABBREVIATION, CLOSERS

MAX_CHARACTERS = 300

_SENTENCE_END = re.compile(
    rf"(?<![.!?…])[.!?…]+[{CLOSERS}]*(?=\s)|[。！？।॥؟۔።]+[{CLOSERS}]*|\n[^\S\n]*\n"
)
_NEXT_LETTER = re.compile(r"\s*(.?)")
# Where a long sentence may be cut, best first.
_BREAKS = (re.compile(r"[,;:—]\s|[，、；：]"), re.compile(r"\s"))
# Control characters end a C string or command the phonemizer; none of them is speech.
_UNSPOKEN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ufeff]")


def split_sentences(text: str) -> list[str]:
    """All of the text's words, in pieces of at most MAX_CHARACTERS with white space folded."""
    text = _UNSPOKEN.sub(" ", text)
    return [piece for sentence in _sentences(text) for piece in _fit(" ".join(sentence.split()))]


def _sentences(text: str) -> Iterator[str]:
    start = 0
    for stop in _SENTENCE_END.finditer(text):
        end = stop.end()
        following = _NEXT_LETTER.match(text, end)
        goes_on = stop[0].endswith(".") and following and following[1].islower()
        if not goes_on and not ABBREVIATION.search(text[max(0, end - 8) : end]):
            yield text[start:end]
            start = end
    yield text[start:]


def _fit(sentence: str) -> Iterator[str]:
    while len(sentence) > MAX_CHARACTERS:
        cut = _last_break(sentence[:MAX_CHARACTERS])
        yield sentence[:cut].rstrip()
        sentence = sentence[cut:].lstrip()
    if sentence:
        yield sentence


def _last_break(head: str) -> int:
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(head, len(head) // 3)]:
            return ends[-1]
    return len(head)
