"""A recognizer has to hear the numbers that the default voices say."""

import json
import re

import numpy as np
import pytest

from benchmarks.harness.audio import wav
from speechgate.core.tts.synthesizer import Sentence
from speechgate.engines.runtime.devices import Device
from speechgate.engines.tts.piper import family as piper
from speechgate.engines.tts.piper.files import BRYCE, JOHN, LJSPEECH, default_voices
from speechgate.text.english import spell_out

SENTENCES = ("The total is 4,215 dollars.", "The town has 17,362 people.", "We sold 3,480 tickets.")


@pytest.mark.parametrize("voice", [LJSPEECH, BRYCE, JOHN])
def test_a_default_voice_says_thousands_and_hundreds_clearly(voice, client, tmp_path):
    if voice not in default_voices():
        pytest.skip(f"needs {voice}, which is optional; `speechgate pull` downloads it")
    files = piper.fetch_files(piper.REPOSITORY, [voice])[voice]
    config = json.loads(files.config.read_text())
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    (steady := tmp_path / "steady.json").write_text(json.dumps(config))
    engine = piper.Piper({voice: piper.VoiceFiles(steady, files.graphs)}, Device(1))
    said = [engine.speak(Sentence(spell_out(text), voice, "en")) for text in SENTENCES]
    # Each is heard alone, because among others whisper-base may write "3,400 and 80".
    clips = [wav(np.pad(sound.samples, (0, 5000)), 22_050) for [sound] in said]
    heard = " ".join(
        client.audio.transcriptions.create(model="whisper-1", file=c).text for c in clips
    )
    assert re.findall(r"\d+", heard.replace(",", "")) == ["4215", "17362", "3480"]
