"""Audio files in many containers, made in memory."""

import io
from functools import cache

import av
import numpy as np
import soundfile

from speechgate.audio.decode import decode_mono
from speechgate.audio.reader import WindowReader
from speechgate.audio.recording import Recording

_FRAGMENTS = {"movflags": "frag_keyframe+empty_moov", "frag_duration": "300000"}
KINDS = {
    "wav": ("wav", "pcm_s16le", {}),
    "w64": ("w64", "pcm_s16le", {}),
    "aiff": ("aiff", "pcm_s16be", {}),
    "caf": ("caf", "pcm_s16le", {}),
    "au": ("au", "pcm_s16be", {}),
    "flac": ("flac", "flac", {}),
    "mp3": ("mp3", "mp3", {}),
    "aac": ("adts", "aac", {}),
    "ac3": ("ac3", "ac3", {}),
    "m4a": ("ipod", "aac", {}),
    "fragmented mp4": ("mp4", "aac", _FRAGMENTS),
    "webm": ("webm", "libopus", {}),
    "live webm": ("webm", "libopus", {"live": "1"}),
    "mkv": ("matroska", "flac", {}),
    "opus": ("ogg", "libopus", {"page_duration": "200000"}),
    "ts": ("mpegts", "mp2", {}),
}


def tone(seconds, hertz=440):
    time = np.arange(int(seconds * 16_000)) / 16_000
    return (0.3 * np.sin(2 * np.pi * hertz * time)).astype(np.float32)


def muxed(container, codec, options, *tracks, layout="mono", rate=16_000):
    """Each track is its samples at 16 kHz, and optionally a language and a disposition."""
    options = options | {"fflags": "+bitexact"}  # no random ids, so a file is the same every time
    with av.open(buffer := io.BytesIO(), "w", container, options) as file:
        streams = [file.add_stream(codec, rate, layout=layout) for _ in tracks]
        for stream, (_, *tags) in zip(streams, tracks, strict=True):
            if tags:
                stream.metadata["language"], stream.disposition = tags
        for stream, (samples, *_) in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(np.float32(samples).reshape(1, -1), "flt", layout)
            frame.rate, frame.pts = 16_000, 0
            file.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


@cache
def tone_file(kind, seconds=2.0):
    return muxed(*KINDS[kind], (tone(seconds),), rate=32_000 if kind == "ac3" else 16_000)


def by_libsndfile(samples, format, rate=16_000):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format)
    return file.getvalue()


def read_whole(file, max_seconds=3600):
    """The file's windows of speech, and its length."""
    reader, windows = WindowReader(Recording(file), max_seconds, 28), []
    while not reader.finished:
        windows += reader.read()
    return windows, reader.seconds


def mono(content, choice=None):
    blocks = decode_mono(io.BytesIO(content), None, choice)
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def music(count):
    """Plucked chords over hiss, which a voice detector does not take for speech."""
    time = np.arange(count) / 16_000
    chord = np.sin(2 * np.pi * np.outer(time, (262, 330, 392, 784))).mean(axis=1)
    return chord * np.exp(-2 * (time % 0.5)) + np.random.default_rng(0).normal(0, 0.5, count)
