"""Which of Piper's voices stand in for OpenAI's, with and without the optional one."""

from types import SimpleNamespace

import pytest
from huggingface_hub import try_to_load_from_cache

from speechgate.app.config.settings import TtsSettings
from speechgate.app.loading import tts
from speechgate.core.tts.voices import OPENAI_VOICES, select_voice
from speechgate.engines.runtime.devices import Device
from speechgate.engines.tts import piper, piper_defaults
from speechgate.engines.tts.piper_defaults import BRYCE, JOHN, LJSPEECH, REPOSITORY


def voices_for(*names, **settings):
    engine = tts.prepare(TtsSettings(model=REPOSITORY, **settings), Device(2))()
    return {select_voice([SimpleNamespace(engine=engine)], {}, name, "").voice for name in names}


def test_the_clearer_voice_stands_in_for_openais_and_john_still_answers_to_its_name():
    if BRYCE not in piper_defaults.default_voices():
        pytest.skip(f"needs {BRYCE}, which is optional; `speechgate pull` downloads it")
    assert voices_for(*OPENAI_VOICES) == {LJSPEECH, BRYCE}
    assert voices_for(JOHN) == {JOHN}
    assert voices_for(*OPENAI_VOICES, voices=[BRYCE, JOHN]) == {BRYCE, JOHN}


def test_a_voices_pitch_tells_its_sex():
    engine = tts.prepare(TtsSettings(model=REPOSITORY, voices=[JOHN, LJSPEECH]), Device(2))()
    engine.warm_up()
    assert engine.sexes == {JOHN: "male", LJSPEECH: "female"}
    assert select_voice([SimpleNamespace(engine=engine)], {}, "onyx", "").voice == JOHN


def test_a_cache_without_the_optional_voice_serves_and_uses_no_network(monkeypatch, caplog):
    piper.fetch_voices(REPOSITORY, [LJSPEECH, JOHN])

    def cached(repository, file):
        return None if BRYCE in file else try_to_load_from_cache(repository, file)

    monkeypatch.setattr(piper_defaults, "try_to_load_from_cache", cached)
    monkeypatch.setattr(piper_defaults, "fetch", lambda *_: pytest.fail("it used the network"))
    assert voices_for(*OPENAI_VOICES) == {LJSPEECH, JOHN}
    assert "speechgate pull" in caplog.text
