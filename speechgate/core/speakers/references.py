"""Reads the samples of known voices that come with a request."""

import base64
import io

import numpy as np

from speechgate.audio import SPEECH_RATE, AudioError
from speechgate.audio.decode import decode_mono
from speechgate.audio.recording import in_worker
from speechgate.audio.vad import FRAME
from speechgate.audio.windows import Window, amplified
from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.scheduling.host import Steps

_MAX_SECONDS = 30


def read_reference(name: str, url: str) -> Steps[Window]:
    """The audio in a base64 data URL, as one window."""
    try:
        # The media type is not needed, and a bare base64 string has none.
        data = base64.b64decode("".join(url.rpartition(",")[2].split()), validate=True)
    except ValueError:
        raise bad_reference(name, "is not a data URL, as in data:audio/wav;base64,UklG…") from None
    samples = np.zeros(0, np.float32)
    try:
        for block in in_worker(decode_mono, io.BytesIO(data)):
            if len(samples := np.append(samples, block)) > _MAX_SECONDS * SPEECH_RATE:
                raise AudioError(f"is longer than {_MAX_SECONDS} seconds. Send 2 to 10.")
            yield
    except AudioError as error:
        raise bad_reference(name, str(error)) from error
    samples = np.pad(samples, (0, FRAME - len(samples) % FRAME))
    return Window(0, amplified(samples), np.ones(len(samples) // FRAME, np.float32))


def bad_reference(name: str, problem: str) -> InvalidRequestError:
    message = f"The reference for {quoted(name)} {problem}"
    return InvalidRequestError(message, param="known_speaker_references")
