"""Word times, from the path through the decoder's attention."""

import math

import numpy as np
from numpy.typing import NDArray

from speechgate.audio import SPEECH_RATE
from speechgate.audio.vad import FRAME
from speechgate.audio.windows import Window
from speechgate.core.engine import Clip, Heard
from speechgate.engines.whisper.network import STEP, Aligned
from speechgate.engines.whisper.vocabulary import Vocabulary
from speechgate.text.words import Token, Word

_QUIET = 0.03
"""A step is silent below this share of the window's loud level: 30 dB down."""


def timed_words(vocabulary: Vocabulary, clip: Clip, heard: Heard, aligned: Aligned) -> list[Word]:
    tokens = [
        Token(token, vocabulary.spelling(token), math.log(max(p, 1e-30)))
        for token, p in zip(heard.tokens, aligned.probabilities, strict=True)
    ]
    edges, sounding, last = aligned.edges, _sounding(clip.window), clip.window.seconds
    words, at = [], 0
    for run in vocabulary.words(heard.tokens, "en" if clip.listening.translate else heard.language):
        # A mark has no sound, so the path gives it the pause that follows the word.
        voiced = [i for i, token in enumerate(run) if vocabulary.has_sound(token)] or [len(run) - 1]
        start, end = edges[at + voiced[0]], edges[at + voiced[-1] + 1]
        # The path leaves no gaps, so silence at either end of a word is really a pause.
        if len(loud := np.flatnonzero(sounding[start:end])):
            start, end = start + int(loud[0]), start + int(loud[-1]) + 1
        times = min(start * STEP, last), min(end * STEP, last)
        words.append(Word(vocabulary.text(run), *times, tokens[at : at + len(run)]))
        at += len(run)
    return words


def _sounding(window: Window) -> NDArray[np.bool_]:
    """For each step: it is not silent, and there is some hint of a voice within 0.1 s."""
    size = int(STEP * SPEECH_RATE)
    levels = np.pad(window.samples, (0, -len(window.samples) % size)).reshape(-1, size).std(axis=1)
    voice = np.convolve(window.speech >= 0.1, np.ones(7))[3:] > 0
    loud = levels > _QUIET * np.percentile(levels, 95)
    return np.asarray(loud & voice[np.arange(len(levels)) * size // FRAME])
