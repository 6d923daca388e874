"""Parakeet's tokens, and the timed words that they make."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from speechgate.audio.windows import Window
from speechgate.engines.stt.parakeet.config import FRAME_SECONDS
from speechgate.engines.weights.checkpoint import read_json
from speechgate.text.words import Token, Word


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
        tokens, opening = opening + run, []
        spelt = b"".join([token.text for token in tokens]).decode()
        if voiced:
            end = voiced[-1].frame + max(1, voiced[-1].duration)
            end = min(end, runs[at][2]) if at < len(runs) else end
            words.append(Word(spelt, time(voiced[0].frame), time(end), tokens))
        elif spelt.strip():  # a mark that follows a space, as in French, joins the word before it
            last = words.pop()
            words.append(Word(last.text + spelt, last.start, last.end, [*last.tokens, *tokens]))
    return words


@cache
def _spelling(piece: str) -> tuple[bytes, bool]:
    return piece.encode(), any(map(str.isalnum, piece))
