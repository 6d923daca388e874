"""Checks a window's transcript, and decides to keep it, retry, split the window, or drop it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from speechgate.audio import SPEECH_RATE
from speechgate.audio.vad import FRAME
from speechgate.audio.windows import Window
from speechgate.core.stt.recognizer import LOOP_RATIO, Clip, compression_ratio
from speechgate.engines.stt.whisper.runtime import FULL_WINDOW, Attempt, Generated
from speechgate.engines.stt.whisper.vocabulary import MAX_OUTPUT, Vocabulary

_TEMPERATURE_STEP = 0.2
_ONE_WORD_SECONDS = 0.7
"""A shorter window has no margins: it is a clip of one word, of which Whisper is never sure."""
_MIN_SPLIT_SECONDS = 8
"""Splitting a shorter window would lose more in context than it could gain."""
_MAX_TOKEN_SECONDS = 1.25
"""No token takes this long to say, so a token aligned to more speech marks skipped words."""


class Split(NamedTuple):
    near: float
    """Seconds into the window."""


Verdict = Generated | Attempt | Split | None
"""The result to keep, a retry, a split because words are missing, or None for no speech."""


def judge(attempt: Attempt, generated: Generated, vocabulary: Vocabulary) -> Verdict:
    window, tokens, ran_on = attempt.clip.window, generated.tokens, generated.ran_on
    text, low_confidence = vocabulary.text(tokens), generated.avg_logprob < -1
    # Music can fool the voice detector (VAD) or Whisper, but seldom both at once. A lone word also
    # gets a low log-probability, so that counts only if the VAD's probability is very low.
    is_music = window.may_be_music and generated.no_speech_prob > _no_speech_limit(
        window, generated
    )
    no_speech = is_music or (window.speech_probability < 1 / 3 and low_confidence)
    if no_speech or not any(each.isalnum() for each in text):
        return None
    if len(tokens) >= MAX_OUTPUT and window.seconds > _MIN_SPLIT_SECONDS:
        return Split(window.seconds / 2)

    retry = replace(attempt, earlier=(*attempt.earlier, generated))
    if attempt.seconds < FULL_WINDOW:
        # A shortened window fails by repeating itself, and is then retried at full length. Low
        # confidence is ignored for a few tokens, where it is normal at any window length.
        repeats = ran_on or _repetition_ratio(tokens) > 0.1 or _is_echo(text)
        return retry if repeats or (low_confidence and len(tokens) > 8) else generated
    if not ran_on and compression_ratio(text) <= LOOP_RATIO:
        return generated
    if not ran_on and any(tokens == earlier.tokens for earlier in attempt.earlier):
        return generated  # two attempts agree, so the speaker really does repeat
    if generated.temperature >= 1:
        return min(retry.earlier, key=lambda each: compression_ratio(vocabulary.text(each.tokens)))
    temperature = min(1, round(generated.temperature + _TEMPERATURE_STEP, 2))
    return replace(retry, clip=Clip(window, replace(attempt.clip.options, temperature=temperature)))


def _no_speech_limit(window: Window, generated: Generated) -> float:
    """Words for a passing sound also have to be likelier than no speech."""
    if window.seconds < _ONE_WORD_SECONDS:
        return 0.85
    return min(0.6, math.exp(generated.avg_logprob)) if window.is_brief else 0.6


def may_skip(clip: Clip) -> bool:
    """Whether to look for skipped speech. A translation's tokens follow the audio too loosely."""
    return clip.window.seconds > _MIN_SPLIT_SECONDS and not clip.options.translate


def find_skip(window: Window, edges: Sequence[float], texts: Sequence[str]) -> float | None:
    """The start time of speech that Whisper skipped, as it may at a change of speaker, or None.

    `edges` are the times between the tokens, whose `texts` are given. Alignment assigns all of the
    skipped speech to one token, which then lasts too long.
    """
    frame_ends = np.arange(1, len(window.speech) + 1) * FRAME / SPEECH_RATE
    speech_seconds = np.cumsum(window.speech >= 0.5) * FRAME / SPEECH_RATE
    spans = np.diff(np.interp([*edges, window.seconds], frame_ends, speech_seconds))
    # A token such as "215" is several words, and a needless split could cut through them.
    spans[[at for at, text in enumerate(texts) if text.strip().isdigit()]] /= 2
    return edges[int(spans.argmax())] if spans.max() > _MAX_TOKEN_SECONDS else None


def _is_echo(text: str) -> bool:
    """Whether the text is one thing written several times, as in "9 9". Trigrams miss this."""
    letters = "".join(filter(str.isalnum, text.casefold()))
    return letters in (letters + letters)[1:-1]


def _repetition_ratio(tokens: Sequence[int]) -> float:
    """The fraction of token trigrams that repeat an earlier one."""
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0
