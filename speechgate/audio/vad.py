"""Voice activity detection."""

import numpy as np

from speechgate.audio import Floats, silero
from speechgate.audio.leveller import Leveller, RunningMaximum

FRAME = 512
"""The samples that each speech probability covers: 32 ms."""
_CONTEXT, _FFT_SIZE, _HOP = 64, 256, 128
_WINDOW = (np.hanning(_FFT_SIZE + 1)[:-1] * _FFT_SIZE).astype(np.float32)
"""It is scaled because NumPy stays in float32 only for a transform that it normalizes."""
_HANGOVER_FRAMES, _HANGOVER_PROBABILITY = 16, 0.45
"""A rumble hides soft words, so under one the half second after speech may be speech too."""


class VoiceDetector:
    """Follows one stream. Its state carries over, so it can be fed a block at a time."""

    def __init__(self) -> None:
        self._h = self._c = np.zeros((1, 1, 128), np.float32)
        self._level, self._hangover = Leveller(), RunningMaximum(_HANGOVER_FRAMES)
        self._context: Floats = np.zeros(_CONTEXT, np.float32)

    def __call__(self, samples: Floats) -> Floats:
        """The probability of speech in each frame. `samples` is a whole number of frames."""
        frames = samples.reshape(-1, FRAME)
        # Silero sees each frame between the end of the one before and a mirror of its own end.
        rows = np.empty((len(frames), FRAME + 2 * _CONTEXT), np.float32)
        rows[0, :_CONTEXT], rows[1:, :_CONTEXT] = self._context, frames[:-1, -_CONTEXT:]
        rows[:, _CONTEXT:-_CONTEXT] = frames
        rows[:, -_CONTEXT:] = frames[:, -2 : -_CONTEXT - 2 : -1]
        self._context = frames[-1, -_CONTEXT:].copy()
        shape, strides = (len(rows), FRAME // _HOP, _FFT_SIZE), (rows.strides[0], 4 * _HOP, 4)
        steps = np.ndarray(shape, np.float32, rows, strides=strides)
        spectra = np.abs(np.fft.rfft(steps * _WINDOW, norm="forward"))
        rumbles, drops = self._level(spectra)
        # With a loud voice in its memory, Silero takes a faint and different one for background.
        first, *others = np.split(spectra.reshape(len(rows), -1), drops.nonzero()[0])
        speech = np.concatenate([self._run(first), *(self._run(e, afresh=True) for e in others)])
        held = rumbles * np.minimum(self._hangover(speech), _HANGOVER_PROBABILITY)
        return np.asarray(np.maximum(speech, held))

    def _run(self, spectra: Floats, afresh: bool = False) -> Floats:
        if afresh:
            self._h = self._c = np.zeros_like(self._h)
        if not len(spectra):
            return np.zeros(0, np.float32)
        inputs = {"spectra": spectra, "h": self._h, "c": self._c}
        speech, self._h, self._c = silero.session().run(["speech", "next_h", "next_c"], inputs)
        return np.asarray(speech[:, 0])
