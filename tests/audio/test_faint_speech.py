"""Speech that is faint or under a rumble reaches the model, and an echo of it does not."""

import numpy as np
import pytest

from benchmarks.harness.audio import silence
from speechgate.audio.echo import without_echo
from speechgate.audio.vad import FRAME, VoiceDetector
from speechgate.engines.tts.piper.files import JOHN, LJSPEECH
from tests.audio.test_signal import file_windows, likeness, live_windows
from tests.support.dialogue import TURNS, said


def at_level(samples, decibels):
    return np.float32(samples * 10 ** (decibels / 20) / samples.std())


def band(samples, low, high):
    hertz = np.fft.rfftfreq(len(samples), 1 / 16_000)
    return np.fft.irfft(np.fft.rfft(samples) * ((low < hertz) & (hertz < high)), len(samples))


def noise(count, decibels, high=8000):
    return at_level(band(np.random.default_rng(count).normal(0, 1, count), 10, high), decibels)


def speech_seconds(windows, start, end):
    parts = (each.between(start, end) for each in windows if each.start < end and each.end > start)
    return sum((part.speech >= 0.3).sum() for part in parts) * FRAME / 16_000


@pytest.fixture(scope="module")
def voices():
    return [at_level(said(voice, text), -20) for voice, text in TURNS]


@pytest.mark.parametrize("windows_of", [file_windows, live_windows])
@pytest.mark.parametrize("level", [-49, -60])
def test_a_far_caller_between_two_loud_turns_is_found(voices, windows_of, level):
    far = at_level(band(voices[1], 400, 3000), level)
    call = np.concatenate([voices[0], far, voices[2]])
    start, seconds = len(voices[0]) / 16_000, len(far) / 16_000
    windows = windows_of(call + noise(len(call), -85))
    alone = speech_seconds(windows_of(at_level(far, -20)), 0, seconds)
    assert speech_seconds(windows, start, start + seconds) > 0.75 * alone > 2


@pytest.mark.parametrize("windows_of", [file_windows, live_windows])
def test_speech_under_a_rumble_is_found_and_the_rumble_alone_is_not(voices, windows_of):
    speech = np.pad(at_level(voices[1], -34), 16_000)
    rumble, seconds = noise(len(speech), -16, high=150), len(voices[1]) / 16_000
    assert speech_seconds(windows_of(speech + rumble), 1, 1 + seconds) > 0.8 * seconds
    assert not windows_of(rumble)


@pytest.mark.parametrize("windows_of", [file_windows, live_windows])
def test_faint_noise_after_speech_is_not_raised_into_speech(voices, windows_of):
    [window] = windows_of(np.append(voices[0], noise(64_000, -55)))
    assert window.end < len(voices[0]) / 16_000 + 0.6


def test_the_detector_gives_the_same_however_the_audio_is_cut(voices):
    samples = np.concatenate([voices[0], voices[1] / 50 + noise(len(voices[1]), -40, high=150)])
    samples, detect = samples[: len(samples) // FRAME * FRAME], VoiceDetector()
    blocks = np.split(samples, np.array([1, 2, 9, 40, 41, 150]) * FRAME)
    pieces = np.concatenate([*map(detect, blocks)])
    assert pieces == pytest.approx(VoiceDetector()(samples), abs=1e-4)


def in_a_room(samples):
    response = noise(4800, 0) * np.logspace(0, -3, 4800)
    response[0] = np.linalg.norm(response)
    return np.convolve(samples, response)[: len(samples)]


@pytest.mark.parametrize(
    ("path", "delay", "loss"),
    [(np.copy, 0.03, 30), (in_a_room, 0.11, 20), (lambda x: band(x, 500, 2500), 0.4, 25)],
    ids=["wire", "room", "telephone"],
)
def test_an_echo_is_silenced_and_talk_at_once_is_kept(path, delay, loss):
    first, second = (said(voice, TURNS[1][1])[:48_000] for voice in (JOHN, LJSPEECH))
    near = at_level(np.concatenate([first, silence(4), first]), -25)
    far = at_level(np.concatenate([silence(3), second, silence(1), second]), -25)
    echo = at_level(np.roll(path(far), int(delay * 16_000)), -25 - loss)
    call = np.column_stack([near + echo + noise(len(near), -80), far])
    blocks = np.split(call, [30_001, 110_001])
    heard = np.concatenate([*without_echo(blocks)])
    assert speech_seconds(file_windows(call[:, 0]), 3.5, 6.5) > 1
    assert speech_seconds(file_windows(heard[:, 0]), 3.5, 6.5) < 0.1
    for own in (slice(48_000), slice(-48_000, None)):
        assert likeness(heard[own, 0], call[own, 0]) > 0.99
    assert np.array_equal(heard[:, 1], far)


def test_a_quiet_caller_who_talks_over_a_loud_one_is_no_echo(voices):
    call = np.column_stack([voices[0][:48_000], voices[1][:48_000] / 40])
    assert np.array_equal(*without_echo([call]), call)
