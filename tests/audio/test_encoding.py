import numpy as np
import pytest

from benchmarks.harness.audio import decoded
from speechgate.audio.encode import FORMATS, Encoder
from tests.support import g711


def encoded(format, speed=1.0, rate=None, level=0.5):
    """Three seconds of a 440 Hz tone, in three pieces."""
    tone = (level * np.sin(2 * np.pi * 440 * np.arange(3 * 22_050) / 22_050)).astype(np.float32)
    encoder = Encoder(format, speed, rate or FORMATS[format].rates[0])
    pieces = np.split(tone, [22_000, 44_001])
    return b"".join(encoder.encode(piece, 22_050, piece is pieces[-1]) for piece in pieces)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_keeps_the_tail_at_each_of_its_rates(format):
    for rate in FORMATS[format].rates:
        samples = decoded(encoded(format, rate=rate), format, rate)
        loud = np.flatnonzero(np.abs(samples) > 0.25)
        assert (loud[-1] - loud[0]) / 24_000 == pytest.approx(3, abs=0.005), rate


@pytest.mark.parametrize("format", ["flac", "wav"])
def test_lossless_formats_hold_exactly_the_pcm(format):
    pcm = np.frombuffer(encoded("pcm"), "<i2")
    assert len(pcm) == 3 * 24_000
    assert np.array_equal(decoded(encoded(format), format) * 32768, pcm)


@pytest.mark.parametrize("law", ["ulaw", "alaw"])
def test_libsndfile_decodes_g711_to_the_pcm_within_one_step(law):
    pcm = np.frombuffer(encoded("pcm", rate=8000), "<i2") / 32768
    assert np.abs(g711.decode(encoded(law), law) - pcm).max() < 1 / 32


def test_pieces_join_without_a_click():
    samples = decoded(encoded("pcm"), "pcm")[100:-100]
    assert np.abs(np.diff(samples, 2)).max() < 1.05 * 0.5 * (2 * np.pi * 440 / 24_000) ** 2


def test_audio_that_is_too_loud_is_turned_down_and_not_clipped():
    samples = decoded(encoded("pcm", level=3), "pcm")[24_000:48_000]
    spectrum = np.abs(np.fft.rfft(samples))
    assert np.abs(samples).max() < 0.85
    assert spectrum[3 * 440] < spectrum[440] / 100


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_speed_changes_length_and_not_pitch(speed):
    pcm = np.frombuffer(encoded("pcm", speed), "<i2")
    assert len(pcm) / 24_000 == pytest.approx(3 / speed, rel=0.05)
    assert np.abs(np.fft.rfft(pcm)).argmax() * 24_000 / len(pcm) == pytest.approx(440, abs=5)
