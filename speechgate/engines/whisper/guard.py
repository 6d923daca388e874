"""Judges a window's text: keep it, try again, or take it for something that is not speech."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speechgate.audio import SPEECH_RATE
from speechgate.audio.vad import FRAME
from speechgate.audio.windows import Window
from speechgate.core.engine import Clip, Heard
from speechgate.engines.whisper.vocabulary import MAX_OUTPUT

_WARMER = 0.2
_SPLITTABLE = 8
"""Seconds. A shorter window would lose more context by a cut than it could gain."""
_LONGEST_TOKEN = 1.25
"""Seconds of speech. No token takes this long to say."""


def compression_ratio(text: str) -> float:
    return len(text.encode()) / len(zlib.compress(text.encode()))


def judge(clip: Clip, heard: Heard, short_window: bool, ran_on: bool) -> Heard:
    """`ran_on`: the decoder was stopped at more tokens than the clip has time for."""
    unsure = heard.avg_logprob < -1
    # Music can fool the voice detector or Whisper, but seldom both at once. Whisper is also
    # unsure of a lone word, so that counts only where the detector has little faith.
    voiced = _voiced(clip.window)
    doubted = (voiced < 1 / 2 and heard.no_speech_prob > 0.6) or (voiced < 1 / 3 and unsure)
    if doubted or not any(each.isalnum() for each in heard.text):
        return replace(heard, text="", tokens=())
    if len(heard.tokens) >= MAX_OUTPUT and clip.window.seconds > _SPLITTABLE:
        return replace(heard, split_near=clip.window.seconds / 2)

    attempts = (*clip.attempts, heard)
    if short_window:
        # Too short a window fails by repeating itself. A word or two is unsure at any length.
        wrong = ran_on or _repeats(heard.tokens) > 0.1 or (unsure and len(heard.tokens) > 8)
        return replace(heard, retry=replace(clip, attempts=attempts)) if wrong else heard
    if not ran_on and heard.compression_ratio <= 2.4:
        return heard
    if not ran_on and any(heard.tokens == earlier.tokens for earlier in clip.attempts):
        return heard  # two attempts agree, so the speaker really does repeat
    if heard.temperature >= 1:
        return min(attempts, key=lambda attempt: attempt.compression_ratio)
    warmer = replace(clip.listening, temperature=min(1, round(heard.temperature + _WARMER, 2)))
    return replace(heard, retry=replace(clip, listening=warmer, attempts=attempts))


def may_skip(clip: Clip) -> bool:
    """Whether to look for skipped speech. A translation's tokens follow the audio too loosely."""
    return clip.window.seconds > _SPLITTABLE and not clip.listening.translate


def find_skip(window: Window, edges: Sequence[float]) -> float | None:
    """When the speech starts that Whisper passed over, as it may at a change of speaker.

    `edges` are the times between tokens. What was skipped is laid on a single token.
    """
    frame_ends = np.arange(1, len(window.speech) + 1) * FRAME / SPEECH_RATE
    spoken = np.cumsum(window.speech >= 0.5) * FRAME / SPEECH_RATE
    spans = np.diff(np.interp([*edges, window.seconds], frame_ends, spoken))
    return edges[int(spans.argmax())] if spans.max() > _LONGEST_TOKEN else None


def _voiced(window: Window) -> float:
    """The voice detector's mean probability, from the first hint of speech to the last."""
    hints = np.flatnonzero(window.speech >= window.speech.max() / 3)
    return float(window.speech[hints[0] : hints[-1] + 1].mean())


def _repeats(tokens: Sequence[int]) -> float:
    """The share of token trigrams that have come before."""
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0
