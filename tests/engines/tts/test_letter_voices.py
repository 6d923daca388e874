"""Piper voices that read letters and not phonemes, as the Ukrainian one does."""

import json

import numpy as np
import pytest

from speechgate.core.tts.synthesizer import Sentence
from speechgate.engines.runtime.devices import Device
from speechgate.engines.tts.piper import family as piper
from tests.support.speech_models import steady_piper

SOUNDS = dict(zip("абвгдежзиіклмнопрстуфхцчшяюєь", "abvhdɛʒzɪiklmnɒpɹstufhsʃʃaueː", strict=True))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """An English voice whose symbols are renamed to Cyrillic letters. It is not split."""
    file = steady_piper(tmp_path_factory.mktemp("letters"))
    config = json.loads((config_file := file.with_suffix(".onnx.json")).read_text())
    symbols = {mark: mark for mark in "_^$ ,.'"} | SOUNDS
    ids = {letter: config["phoneme_id_map"][sound] for letter, sound in symbols.items()}
    config_file.write_text(json.dumps(config | {"phoneme_type": "text", "phoneme_id_map": ids}))
    return piper.VoiceFiles(config_file, [file])


def speaker(files, language):
    config = json.loads(files.config.read_text()) | {"language": {"code": language}}
    files.config.write_text(json.dumps(config))
    engine = piper.Piper({"voice": files}, Device(1))

    def say(text):
        sounds = engine.speak(Sentence(text, "voice", language))
        return np.concatenate([sound.samples for sound in sounds])

    return say


@pytest.mark.parametrize("language", ["uk_UA", "tt_RU"], ids=["with numbers", "without numbers"])
def test_a_voice_of_another_alphabet_has_the_common_loudness(files, language):
    assert 0.06 < speaker(files, language)("добрий день, мама і тато.").std() < 0.16


def test_capitals_digits_and_curly_apostrophes_are_spoken(files):
    say = speaker(files, "uk_UA")
    assert np.array_equal(say("У Києві 2 СІМ’Ї $"), say("у києві два сім'ї"))
