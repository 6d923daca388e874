import io
import re
import wave

import av
import jiwer
import numpy as np


def words(text):
    return re.sub(r"[^\w\s']", " ", text.lower()).split()


def wer(reference, heard):
    return jiwer.wer(" ".join(words(reference)), " ".join(words(heard)))


def samples_of(data, rate=16_000):
    """Mono float samples, decoded independently of the code under test."""
    resampler = av.AudioResampler("flt", "mono", rate)
    with av.open(io.BytesIO(data)) as container:
        frames = [*container.decode(audio=0), None]
    return np.concatenate([out.to_ndarray()[0] for f in frames for out in resampler.resample(f)])


def wav(samples, rate=16_000):
    """`samples` has a column for each channel, or is one-dimensional."""
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def silence(seconds, rate=16_000):
    return np.zeros(int(seconds * rate), np.float32)


def error_of(reply, status):
    """The reply's error, having checked the envelope."""
    assert reply.status_code == status, reply.text
    assert reply.headers["x-request-id"]
    error = reply.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error
