"""Word times, by dynamic time warping over the decoder's cross-attention.

A step here is one encoder position, which is 20 ms of audio.
"""

from collections.abc import Sequence

import numpy as np

from speechgate.audio import Floats
from speechgate.audio.audible import Audible
from speechgate.audio.windows import Window
from speechgate.engines.stt.whisper.runtime import Aligned
from speechgate.engines.stt.whisper.vocabulary import Vocabulary
from speechgate.text.words import Token, Word


def token_edges(attention: Floats) -> list[int]:
    """The step at which each token (a row of `attention`) starts, after a median filter in time."""
    padded = np.pad(attention, ((0, 0), (3, 3)), "edge")
    return _best_path(np.sort(np.lib.stride_tricks.sliding_window_view(padded, 7, axis=1))[..., 3])


def _best_path(attention: Floats) -> list[int]:
    """Dynamic time warping: the step at which the best forward path enters each token's row."""
    totals = attention.cumsum(axis=1, dtype=np.float64)
    best, entries = totals[0], []
    for token in range(1, len(attention)):
        # The score of entering this token's row at each step, from above or diagonally. The row's
        # running total is subtracted, so that a running maximum finds the best entry.
        entry = np.maximum(best, np.append(-np.inf, best[:-1])) - totals[token] + attention[token]
        entries.append((entry, best))
        best = totals[token] + np.maximum.accumulate(entry)
    edges, step = [], attention.shape[1] - 1
    for entry, above in reversed(entries):
        step = int(entry[: step + 1].argmax())
        edges.append(step)
        step -= bool(step and above[step - 1] > above[step])
    return [0, *reversed(edges)]


def timed_words(
    vocabulary: Vocabulary, window: Window, ids: Sequence[int], language: str, aligned: Aligned
) -> list[Word]:
    """`language` is that of the text. Times count from the start of the recording."""
    tokens = [
        Token(id, vocabulary.spelling(id), logprob)
        for id, logprob in zip(ids, aligned.logprobs, strict=True)
    ]
    edges, audible = aligned.edges, Audible(window)
    words, at = [], 0
    for run in vocabulary.words(ids, language):
        # Punctuation is left out of a word's times, because it is aligned to the following pause.
        voiced = [i for i, token in enumerate(run) if vocabulary.has_sound(token)] or [len(run) - 1]
        start, end = edges[at + voiced[0]], edges[at + voiced[-1] + 1]
        # The path leaves no gaps, so silence at either end of a word is really a pause.
        began, ended = audible.times(start, end)
        words.append(Word(vocabulary.text(run), began, ended, tokens[at : at + len(run)]))
        at += len(run)
    return words
