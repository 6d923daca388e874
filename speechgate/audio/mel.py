"""Whisper's log-mel spectrogram, computed block by block with the same result as all at once."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats

HOP, _FFT_SIZE = 160, 400
_FLOOR = -10
"""The log10 power that stands for silence."""
HANN = np.hanning(_FFT_SIZE + 1)[:-1].astype(np.float32)


def log_mel(blocks: Iterable[Floats], bins: int) -> Iterator[Floats]:
    """Yield spectrogram blocks with a column per `HOP` samples, not yet passed through `scaled`."""
    buffer, started, edge = np.zeros(0, np.float32), False, _FFT_SIZE // 2
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        if not started and len(buffer) > edge:
            buffer, started = np.pad(buffer, (edge, 0), "reflect"), True
        if started and (count := (len(buffer) - _FFT_SIZE) // HOP) > 0:
            yield _frames(buffer, count, bins)
            buffer = buffer[count * HOP :]
    if started and (count := (len(buffer) - edge) // HOP):
        yield _frames(np.pad(buffer, (0, edge), "reflect"), count, bins)


def padded_log_mel(samples: Floats, length: int, bins: int) -> Floats:
    """The scaled spectrogram of a clip that is padded with silence to `length` samples."""
    padded = np.pad(samples, (0, min(length - len(samples), 2 * _FFT_SIZE)))
    mel = np.concatenate([*log_mel([padded], bins)], axis=1)
    silent = length // HOP - mel.shape[1]
    return scaled(np.pad(mel, ((0, 0), (0, silent)), constant_values=_FLOOR), mel.max())


def scaled(mel: Floats, peak: float) -> Floats:
    """Apply Whisper's clamping and scaling. `peak` is the highest value in the whole recording."""
    return np.asarray((np.maximum(mel, peak - 8) + 4) / 4, np.float32)


def _frames(samples: Floats, count: int, bins: int) -> Floats:
    frames = np.lib.stride_tricks.sliding_window_view(samples, _FFT_SIZE)[::HOP][:count]
    power = np.abs(np.fft.rfft(frames * HANN)) ** 2
    return np.asarray(np.log10(np.maximum(filters(bins) @ power.T, 10.0**_FLOOR)), np.float32)


@cache
def filters(bins: int, fft_size: int = _FFT_SIZE) -> Floats:
    """Triangles of equal area on Slaney's mel scale, which is linear up to 1 kHz (15 mels)."""
    per_log = 27 / np.log(6.4)
    mels = np.linspace(0, 15 + per_log * np.log(SPEECH_RATE / 2 / 1000), bins + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) / per_log))
    hertz = np.fft.rfftfreq(fft_size, 1 / SPEECH_RATE)
    triangles = [
        np.interp(hertz, (low, peak, high), (0, 2 / (high - low), 0))
        for low, peak, high in np.lib.stride_tricks.sliding_window_view(corners, 3)
    ]
    return np.array(triangles, np.float32)
