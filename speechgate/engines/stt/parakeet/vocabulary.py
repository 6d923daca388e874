"""Parakeet's tokens, and the timed words that they make."""

import re
from collections.abc import Sequence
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
    runs: list[list[Emitted]] = []
    for each in emitted:
        if not runs or pieces[each.token].startswith(" "):
            runs.append([])
        runs[-1].append(each)

    def time(frame: int) -> float:
        return window.start + min(frame * FRAME_SECONDS * tempo, window.seconds)

    words: list[Word] = []
    opening: list[Emitted] = []
    for at, run in enumerate(runs, 1):
        # Punctuation is left out of a word's times, because it may be emitted after a pause.
        voiced = [each for each in run if any(map(str.isalnum, pieces[each.token]))]
        if not voiced and not words:
            opening += run
            continue
        tokens = [Token(e.token, pieces[e.token].encode(), e.logprob) for e in (*opening, *run)]
        text, opening = b"".join(token.text for token in tokens).decode(), []
        if voiced:
            end = voiced[-1].frame + max(1, voiced[-1].duration)
            end = min(end, runs[at][0].frame) if at < len(runs) else end
            words.append(Word(text, time(voiced[0].frame), time(end), tokens))
        elif text.strip():  # a mark that follows a space, as in French, joins the word before it
            last = words.pop()
            words.append(Word(last.text + text, last.start, last.end, [*last.tokens, *tokens]))
    return words
