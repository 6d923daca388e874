"""Normalizes the loudness of synthesized speech, and trims and fades its ends."""

import numpy as np

from speechgate.audio import Floats

_TARGET_RMS = 0.12
"""The RMS of speech without its pauses. It comes to about -18 LUFS."""
_MAX_GAIN = 10.0
_FADE_SECONDS, _MARGIN_SECONDS = 0.005, 0.04


def gain_for(speech: Floats, rate: int) -> float:
    """The gain that brings this speech to the target loudness."""
    size = rate // 10
    power = np.square(np.pad(speech, (0, size - len(speech) % size))).reshape(-1, size).mean(axis=1)
    level = np.sqrt(power[power >= power.mean() / 10].mean())
    return _TARGET_RMS / max(float(level), _TARGET_RMS / _MAX_GAIN)


def faded(samples: Floats, rate: int, start: bool = True, end: bool = True) -> Floats:
    """A copy with a short fade at each chosen end, so that it does not click next to silence."""
    samples = samples.copy()
    ramp = np.linspace(0, 1, min(len(samples), int(_FADE_SECONDS * rate)), dtype=np.float32)
    if start:
        samples[: len(ramp)] *= ramp
    if end:
        samples[len(samples) - len(ramp) :] *= ramp[::-1]
    return samples


def sounding(samples: Floats, rate: int) -> slice:
    """The part between the silence at both ends, which a listener would perceive as latency."""
    levels = np.abs(samples)
    if not len(loud := np.flatnonzero(levels > levels.max(initial=0) / 100)):
        return slice(0, len(samples))
    margin = int(_MARGIN_SECONDS * rate)
    return slice(max(0, loud[0] - margin), loud[-1] + margin)


def normalized_loudness(sentence: Floats, rate: int) -> Floats:
    """Trim a whole sentence and bring it to the target loudness."""
    speech = faded(sentence[sounding(sentence, rate)], rate)
    return speech * np.float32(gain_for(speech, rate))
