"""Turns a live stream of headerless audio into 16 kHz mono, a chunk at a time."""

from typing import cast

import av
import numpy as np

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.audio.channels import polarities

_WIDTHS = {"pcm_mulaw": 1, "pcm_alaw": 1, "pcm_s16le": 2, "pcm_s24le": 3, "pcm_s32le": 4}


class PcmStream:
    def __init__(self, codec: str, rate: int, channels: int = 1) -> None:
        self._frame_bytes = _WIDTHS[codec] * channels
        self.bytes_per_second = rate * self._frame_bytes
        self._decoder = cast(av.AudioCodecContext, av.CodecContext.create(codec, "r"))
        self._decoder.sample_rate, self._decoder.layout = rate, f"{channels}c"
        self._resampler = av.AudioResampler("flt", rate=SPEECH_RATE)
        self._recent: Floats = np.zeros((0, channels), np.float32)
        self._rest = b""

    def convert(self, data: bytes) -> Floats:
        """Decode a chunk. A partial sample at its end is kept for the next call."""
        data = self._rest + data
        whole = len(data) - len(data) % self._frame_bytes
        self._rest = data[whole:]
        frames = self._decoder.decode(av.Packet(data[:whole])) if whole else []
        blocks = [out.to_ndarray()[0] for each in frames for out in self._resampler.resample(each)]
        samples = np.concatenate([np.zeros(0, np.float32), *blocks])
        if (channels := self._recent.shape[1]) == 1 or not len(samples):
            return samples
        # A chunk is too short to show whether a channel is inverted, so the last second decides.
        block = samples.reshape(-1, channels)
        self._recent = np.concatenate([self._recent, block])[-SPEECH_RATE:]
        return np.asarray(block @ polarities(self._recent) / channels, np.float32)
