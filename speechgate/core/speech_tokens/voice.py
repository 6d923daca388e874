"""Reads the recording of a voice to imitate."""

from typing import BinaryIO

import numpy as np

from speechgate.audio import SPEECH_RATE, AudioError, Floats
from speechgate.audio.decode import decode_mono
from speechgate.audio.offset import centred
from speechgate.audio.recording import in_worker

_MIN_VOICE_SECONDS, _MAX_VOICE_SECONDS = 0.5, 30


def read_voice(file: BinaryIO) -> Floats:
    samples = np.zeros(0, np.float32)
    for block in in_worker(decode_mono, file):
        samples = np.concatenate([samples, centred(block)])
        if len(samples) > _MAX_VOICE_SECONDS * SPEECH_RATE:
            break
    if not _MIN_VOICE_SECONDS <= len(samples) / SPEECH_RATE <= _MAX_VOICE_SECONDS:
        raise AudioError(f"must last from {_MIN_VOICE_SECONDS} to {_MAX_VOICE_SECONDS} seconds.")
    return samples
