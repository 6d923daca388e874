"""A dialogue between two synthetic voices, the same on every run."""

import base64
from functools import cache

import numpy as np
from piper import SynthesisConfig

from benchmarks.harness.audio import load_voice, samples_of, silence, wav
from speechgate.engines.tts.piper.files import JOHN, LJSPEECH, REPOSITORY, fetch_voices

TURNS = (
    (JOHN, "We will stay at home today, because the weather is very cold."),
    (LJSPEECH, "Then please bring some water and a little bread from the kitchen."),
    (JOHN, "My brother works in the city, and he comes back in the evening."),
)


@cache
def _voice(name):
    return load_voice(fetch_voices(REPOSITORY, [name])[name])


@cache
def said(voice, text):
    chunks = _voice(voice).synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return np.append(samples_of(wav(0.5 * samples, 22_050)), silence(0.3))


def dialogue(gains=None):
    """A WAV file of TURNS. `gains` has each voice's gain on each channel."""
    gains = gains or {JOHN: [1], LJSPEECH: [1]}
    return wav(np.concatenate([np.outer(said(voice, text), gains[voice]) for voice, text in TURNS]))


def data_url(file):
    return f"data:audio/wav;base64,{base64.b64encode(file).decode()}"


def reference(voice):
    return data_url(
        wav(said(voice, "This is the sound of my voice, so that you may know me later."))
    )
