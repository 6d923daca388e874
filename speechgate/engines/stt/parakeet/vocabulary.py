"""Parakeet's tokens, and the timed words that they make."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import regex

from speechgate.audio.windows import Window, frames
from speechgate.engines.stt.parakeet.config import FRAME_SECONDS
from speechgate.engines.stt.parakeet.spelling import UNKNOWN
from speechgate.engines.weights.checkpoint import read_json
from speechgate.text.words import Token, Word

_LACKING = {
    "ς": regex.compile(rf"(?<=\p{{Greek}}){UNKNOWN}(?!\w)"),
    "ΐ": regex.compile(rf"(?<=[αεου]){UNKNOWN}(?=\p{{Greek}})"),
    "&": regex.compile(rf"(?<=[A-Z]){UNKNOWN}(?=[A-Z])"),
}
"""The characters that have no token, and the places where the unknown token stands for each."""
_LONE_CAPITAL = re.compile(r"( [B-HJ-Z])([.,?!]?)")
_LETTER_FRAMES = frames(0.55)
"""A letter's name takes less time to say."""


class Emitted(NamedTuple):
    token: int
    logprob: float
    frame: int
    duration: int
    """In frames."""


def read_pieces(folder: Path, size: int) -> list[str]:
    """Each token's text, with a leading space if it starts a word. Control tokens have none."""
    pieces = [""] * size
    for piece, token in read_json(folder / "tokenizer.json")["model"]["vocab"].items():
        pieces[token] = "" if re.fullmatch("<.+>", piece) else piece.replace("▁", " ")
        if piece == "<unk>":
            pieces[token] = UNKNOWN
    return pieces


def timed_words(
    pieces: Sequence[str], emitted: Sequence[Emitted], window: Window, tempo: float = 1
) -> list[Word]:
    """Times count from the start of the recording."""
    runs: list[tuple[list[Token], list[Emitted], int]] = []
    """Each word's tokens, those of them that have a sound, and its first frame."""
    for each in emitted:
        text, has_sound = _spelling(pieces[each.token])
        if not runs or text.startswith(b" "):
            runs.append(([], [], each.frame))
        runs[-1][0].append(Token(each.token, text, each.logprob))
        if has_sound:  # punctuation is left out of a word's times, as it may come after a pause
            runs[-1][1].append(each)
    start, seconds = window.start, window.seconds

    def time(frame: int) -> float:
        return start + min(frame * FRAME_SECONDS * tempo, seconds)

    words: list[Word] = []
    opening: list[Token] = []
    for at, (run, voiced, _) in enumerate(runs, 1):
        if not voiced and not words:
            opening += run
            continue
        tokens, opening = _with_lacking_letters(opening + run), []
        spelt = b"".join([token.text for token in tokens]).decode()
        if voiced:
            end = voiced[-1].frame + max(1, voiced[-1].duration)
            end = min(end, runs[at][2]) if at < len(runs) else end
            words.append(Word(spelt, time(voiced[0].frame), time(end), tokens))
        elif spelt.strip():  # a mark that follows a space, as in French, joins the word before it
            last = words.pop()
            words.append(Word(last.text + spelt, last.start, last.end, [*last.tokens, *tokens]))
    return words


def with_skipped_signs(words: Sequence[Word], window: Window) -> list[Word]:
    """Mark a lone capital that is followed by speech with no words. The model may skip a sign
    without even an unknown token, and so writes "C" for "C plus plus".
    """
    marked = [*words]
    for at, word in enumerate(words):
        if letter := _LONE_CAPITAL.fullmatch(word.text):
            end = words[at + 1].start if at + 1 < len(words) else window.end
            if (window.between(word.start, end).speech >= 0.5).sum() > _LETTER_FRAMES:
                marked[at] = replace(word, text=f"{letter[1]}{UNKNOWN}{letter[2]}")
    return marked


def _with_lacking_letters(tokens: list[Token]) -> list[Token]:
    if UNKNOWN.encode() not in (token.text for token in tokens):
        return tokens
    pieces = [token.text.decode() for token in tokens]
    text = "".join(pieces)
    for letter, place in _LACKING.items():
        text = place.sub(letter, text)
    spans = pairwise(accumulate(map(len, pieces), initial=0))
    return [t._replace(text=text[a:b].encode()) for t, (a, b) in zip(tokens, spans, strict=True)]


@cache
def _spelling(piece: str) -> tuple[bytes, bool]:
    return piece.encode(), piece == UNKNOWN or any(map(str.isalnum, piece))
