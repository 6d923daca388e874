"""Coqui's cloning and languages, with the real library and small models of random weights."""

from importlib.util import find_spec

import av
import numpy as np
import pytest

from benchmarks.harness.audio import samples_of, stock_speech
from speechgate.core.errors import StartupError
from speechgate.core.tts.synthesizer import Sentence
from speechgate.engines.runtime.devices import Device
from speechgate.engines.tts.coqui.family import CoquiSettings
from tests.support.speech_models import tiny_coqui, tiny_xtts

pytestmark = pytest.mark.slow


def load(folder, clip, language=None):
    references = {"me": {"audio": str(clip)}}
    settings = CoquiSettings(model=str(folder), language=language, references=references)
    return settings.prepare(Device(2))()


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A phone's voice memo, which Coqui cannot read without FFmpeg."""
    speech = stock_speech(
        "When the rain had stopped, we walked down to the river to see the boats."
    )
    frame = av.AudioFrame.from_ndarray(samples_of(speech, 44_100)[None], "flt", "mono")
    frame.rate = 44_100
    with av.open(file := tmp_path_factory.mktemp("clip") / "memo.m4a", "w") as container:
        stream = container.add_stream("aac", 44_100, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file


@pytest.fixture(scope="module")
def xtts(tmp_path_factory):
    return tiny_xtts(tmp_path_factory.mktemp("xtts"))


def test_a_voice_is_cloned_from_any_format_that_the_gateway_decodes(tmp_path, clip):
    [sound] = load(tiny_coqui(tmp_path), clip).synthesize(Sentence("Good day.", "me", "en"))
    assert np.abs(sound.samples).max() > 0.01


def test_a_reference_that_is_not_audio_stops_start_up(tmp_path):
    (notes := tmp_path / "notes.wav").write_text("These are only notes.")
    with pytest.raises(StartupError, match=r"the reference clip .*notes\.wav"):
        load(tiny_coqui(tmp_path), notes)


def test_xtts_speaks_every_language_that_it_offers(xtts, clip):
    engine = load(xtts, clip)
    assert {"en", "de", "hi", "ko"} <= set(engine.languages)
    assert ("zh" in engine.languages) == bool(find_spec("pypinyin"))
    assert ("ja" in engine.languages) == bool(find_spec("cutlet"))
    for language in engine.languages:
        [sound] = engine.synthesize(Sentence("Taxi 25, 3.5%.", "me", language))
        assert len(sound.samples), language


def test_xtts_clones_with_the_settings_of_its_config(xtts, clip, monkeypatch):
    from TTS.tts.models.xtts import Xtts

    calls, original = [], Xtts.get_conditioning_latents

    def recorded(self, audio_path, **settings):
        calls.append(settings)
        return original(self, audio_path, **settings)

    monkeypatch.setattr(Xtts, "get_conditioning_latents", recorded)
    load(xtts, clip)
    lengths = {"gpt_cond_len": 2, "gpt_cond_chunk_len": 1, "max_ref_length": 10}
    assert calls == [lengths | {"sound_norm_refs": False}]
