"""Downmixes surround sound, in which dialogue is usually in the centre and music is around it."""

import av
import numpy as np

from speechgate.audio import Floats, channels
from speechgate.audio.vad import FRAME, VoiceDetector
from speechgate.audio.windows import frames

_BACKGROUND = 0.05
"""How loud the other channels may be beside dialogue in the centre: 26 dB quieter."""
_WORD_FRAMES = frames(0.16)
_SENTENCE_FRAMES = frames(1)
"""The voice detector takes some music for a word or two, but seldom for this much speech."""
_FADE_SAMPLES = 800


def centre_of(layout: av.AudioLayout) -> int | None:
    """The index of the centre channel, or None if this is not surround sound."""
    names = [channel.name for channel in layout.channels]
    if len(names) > 2 and "FC" in names:
        return names.index("FC")
    # PCM often comes with no layout. Six or eight channels are then in the order of 5.1 or 7.1.
    return 2 if len(names) in (6, 8) and "FL" not in names else None


class SurroundMix:
    """Favours the centre, unless the speech is elsewhere: a layout's name may be only a default,
    as in a recording of a meeting with a microphone on each channel.
    """

    def __init__(self, centre: int) -> None:
        self._centre = centre
        self._share: float | None = None
        """The other channels' share of the last block's mix."""

    def __call__(self, block: Floats) -> Floats:
        centre, others = block[:, self._centre], channels.mix(np.delete(block, self._centre, 1))
        in_centre, in_others = _speech_frames(centre), _speech_frames(others)
        if in_others >= max(_WORD_FRAMES, 4 * in_centre):
            share = 1 - 1 / block.shape[1]  # the mean of all the channels
        elif in_others >= _SENTENCE_FRAMES:
            share = 0.5
        elif in_centre >= _WORD_FRAMES:
            allowed = _BACKGROUND * float(centre.std())
            share = allowed / (allowed + max(allowed, float(others.std()), 1e-9))
        else:
            share = self._share or _BACKGROUND
        # The share fades to its new value, as a jump would click.
        before, self._share = self._share or share, share
        shares = np.interp(np.arange(len(block)), (0, _FADE_SAMPLES), (before, share))
        centre = centre * channels.polarities(np.column_stack([others, centre]))[1]
        return np.asarray(centre + shares * (others - centre), np.float32)


def _speech_frames(samples: Floats) -> int:
    speech = VoiceDetector()(np.pad(samples, (0, -len(samples) % FRAME)))
    return int((speech >= 0.5).sum())
