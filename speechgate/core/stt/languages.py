"""Follows the language through a recording or a call, and finds where it changes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from speechgate.audio.windows import Window, frames
from speechgate.core.stt.recognizer import Context, Hypothesis, Recognition, Recognizer

DETECTION_SECONDS = 4.5
"""How much of a stretch is used to detect its language."""
SHORT_SECONDS = 3.0
"""Less speech than this is too little for its detected language to be trusted."""
_CLEAR_PROBABILITY = 0.8
_ODDS, _SHORT_ODDS = 20, 100
"""When in doubt, a new language has to be this many times as likely as one heard before."""

Probabilities = Mapping[str, float]


class Span(NamedTuple):
    """A part of a window that is in one language."""

    window: Window
    language: str
    probabilities: Probabilities


def detect_language(
    engine: Recognizer, stretch: Window, context: Context
) -> Recognition[Probabilities]:
    """Each candidate's probability, by the sound of the stretch's first seconds."""
    first = max(0, int((stretch.speech >= 0.5).argmax()) - frames(0.25))
    opening = stretch.part(first, first + frames(DETECTION_SECONDS))
    [found] = yield context.job(engine, opening, language_only=True)
    return found.languages


def choose_language(
    window: Window, probabilities: Probabilities, context: Context, nearby: Collection[str] = ()
) -> Recognition[Span]:
    """The likeliest language. In doubt, those known from earlier or heard `nearby` are favoured."""
    best, second, *_ = sorted([*probabilities.values(), 0.0], reverse=True)
    odds = _SHORT_ODDS if window.seconds < SHORT_SECONDS else _ODDS
    favoured: Collection[str] = ()
    if not _is_clear(best, window) and best <= second * odds:
        yield None  # wait for the languages of the earlier windows
        favoured = context.known.union(nearby)
    language = max(probabilities, key=lambda c: probabilities[c] * (odds if c in favoured else 1))
    return Span(window, language, probabilities)


def split_by_language(
    window: Window,
    evidence: Callable[[Window, Collection[str]], Recognition[Probabilities]],
    context: Context,
    whole: Span | None = None,
) -> Recognition[list[Span]]:
    """`evidence` is given a stretch and the languages found in the window so far. `whole` is what
    the window seemed to be as one.
    """
    stretches, languages = window.stretches(), {}
    best = {whole.language: whole.probabilities} if whole else {}
    # The longest stretch is the best evidence, so the others are judged in its light.
    for stretch in sorted(stretches, key=lambda each: -each.seconds):
        probabilities = yield from evidence(stretch, best)
        code = (yield from choose_language(stretch, probabilities, context, best)).language
        best[code] = max(best.get(code, probabilities), probabilities, key=lambda each: each[code])
        languages[stretch.start] = code
    joined = window.joined(stretches, lambda stretch: languages[stretch.start])
    return [Span(part, code, best[code]) for part, code in joined]


def accept(span: Span, found: Sequence[Hypothesis], context: Context) -> list[Hypothesis]:
    """Take these as the span's words. If there are any, a clear language becomes known."""
    if found and _is_clear(span.probabilities[span.language], span.window):
        context.known.add(span.language)
    return [replace(each, languages=span.probabilities) for each in found]


def _is_clear(probability: float, window: Window) -> bool:
    return window.seconds >= SHORT_SECONDS and probability >= _CLEAR_PROBABILITY
