"""Decides the language of a stretch of speech, given the languages heard before it."""

from collections.abc import Collection, Mapping

SHORT_SECONDS = 3.0
"""Less speech than this is too little for its detected language to be trusted."""
_ODDS, _SHORT_ODDS = 20, 100
"""When in doubt, a new language has to be this many times as likely as one heard before."""
_CLEAR_PROBABILITY = 0.8
_CONFIDENT_PROBABILITY = 0.9


def likeliest(probabilities: Mapping[str, float], seconds: float, known: Collection[str]) -> str:
    odds = 1 if _is_clear(probabilities, seconds) else _odds(seconds)
    return max(probabilities, key=lambda code: probabilities[code] * (odds if code in known else 1))


def is_decisive(probabilities: Mapping[str, float], seconds: float) -> bool:
    """Whether `likeliest` gives the same answer whichever languages are known."""
    best, second, *_ = sorted([*probabilities.values(), 0.0], reverse=True)
    return _is_clear(probabilities, seconds) or best > second * _odds(seconds)


def becomes_known(probability: float, seconds: float) -> bool:
    return probability >= _CONFIDENT_PROBABILITY and seconds >= SHORT_SECONDS


def _is_clear(probabilities: Mapping[str, float], seconds: float) -> bool:
    return seconds >= SHORT_SECONDS and max(probabilities.values()) >= _CLEAR_PROBABILITY


def _odds(seconds: float) -> int:
    return _SHORT_ODDS if seconds < SHORT_SECONDS else _ODDS
