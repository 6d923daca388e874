"""Makes audio to send, reads the audio that comes back, and scores transcripts."""

import base64
import io
import json
import re
import wave
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import jiwer
import numpy as np
from piper import PiperConfig, PiperVoice, SynthesisConfig

from speechgate.engines.runtime.onnx_session import cpu_session
from speechgate.engines.tts.piper.files import REPOSITORY, fetch_voices

SENTENCE = "The quick brown fox jumps over the lazy dog."


def words(text):
    return re.sub(r"[^\w\s']", " ", text.lower()).split()


def wer(reference, heard):
    return jiwer.wer(" ".join(words(reference)), " ".join(words(heard)))


def samples_of(data, rate=16_000, **opening):
    """Mono float samples, decoded independently of the code under test."""
    resampler = av.AudioResampler("flt", "mono", rate)
    with av.open(io.BytesIO(data), **opening) as container:
        frames = [*container.decode(audio=0), None]
    blocks = [out.to_ndarray()[0] for frame in frames for out in resampler.resample(frame)]
    return np.concatenate([silence(0), *blocks])


def decoded(data, format, rate=24_000):
    """Speech in any response format, as samples at 24 kHz."""
    raw = {"pcm": "s16le", "ulaw": "mulaw", "alaw": "alaw"}.get(format)
    options = {"sample_rate": str(rate if format == "pcm" else 8000)} if raw else {}
    return samples_of(data, 24_000, format=raw, options=options)


def wav(samples, rate=16_000):
    """A 16-bit WAV file. `samples` has a column for each channel, or is one-dimensional."""
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def load_voice(file):
    """The library's own session would take every core, and keep them busy after each run."""
    config = json.loads(Path(f"{file}.json").read_text())
    return PiperVoice(cpu_session(file, 1), PiperConfig.from_dict(config))


@cache
def _stock_voice():
    [file] = fetch_voices(REPOSITORY, ["en_US-john-medium"]).values()
    return load_voice(file)


@cache
def stock_speech(text):
    """A WAV file from the Piper library, with its random sampling turned off."""
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.8)
    chunks = [chunk.audio_float_array for chunk in _stock_voice().synthesize(text, steady)]
    return wav(np.concatenate([*chunks, silence(0.2)]), 22_050)


def silence(seconds, rate=16_000):
    return np.zeros(int(seconds * rate), np.float32)


def timed_speech(server, text, **fields):
    """The audio file and the word events of a speech request with timestamps."""
    body = {"input": text, "stream_format": "sse", "timestamps": True} | fields
    lines = server.http.post("/v1/audio/speech", json=body).raise_for_status().text.splitlines()
    *events, done = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    assert done.get("type") == "speech.audio.done", done
    audio = b"".join(base64.b64decode(event.get("audio", "")) for event in events)
    return audio, [event for event in events if event["type"] == "speech.word"]


def manifest(folder):
    rows = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    return [row | {"path": folder / row["audio_filepath"]} for row in rows]


def encode(samples, container, codec, rate=16_000, start=0.0, title=None):
    """A mono file. With `start`, it is a video whose sound begins after that many seconds."""
    with av.open(buffer := io.BytesIO(), "w", container) as file:
        if title:
            file.metadata["title"] = title
        video = file.add_stream("mpeg4", 1, width=16, height=16) if start else None
        audio = file.add_stream(codec, rate, layout="mono")
        if video:
            file.mux(video.encode(av.VideoFrame(16, 16, "yuv420p")) + video.encode(None))
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.rate, frame.pts, frame.time_base = 16_000, int(start * 16_000), Fraction(1, 16_000)
        file.mux(audio.encode(frame) + audio.encode(None))
    return buffer.getvalue()
