"""No text can end the process through the phonemizer, or lose its letters in it."""

import random

import pytest
import regex
from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP as KNOWN

from benchmarks.harness.audio import SENTENCE
from speechgate.engines.tts.shared import phonemes
from speechgate.engines.tts.shared.phonemes import Phonemizer
from speechgate.workers.pool import WorkerCrashedError, iterate

ENGLISH = Phonemizer("en-us")


def stresses(text):
    return sum(each in "ˈˌ" for each in ENGLISH(text, KNOWN))


@pytest.mark.parametrize("unit", ["a.", "é.", "न.", "1."])
def test_every_letter_of_a_long_dotted_word_is_said(unit):
    assert stresses(unit * 120) >= 120


def test_the_end_of_a_very_long_word_is_said():
    assert stresses("banana" * 100) >= 1.8 * stresses("banana" * 50)


def test_text_that_crashes_espeak_is_read_in_halves(monkeypatch, caplog):
    """The crash is injected, because whether eSpeak survives an overflow depends on chance."""

    def crashing(function, text, *arguments):
        if len(text) > 50:
            raise WorkerCrashedError
        return iterate(function, text, *arguments)

    monkeypatch.setattr(phonemes, "iterate", crashing)
    said = "".join(ENGLISH(f"Hello {'big ' * 40}world", KNOWN))
    assert said.count("bˈɪɡ") == 40
    assert "crashed" in caplog.text
    assert (said[:6], said[-6:]) == ("həlˈoʊ", "wˈɜːld")


@pytest.mark.parametrize("voice", ["en-us", "fr", "hi", "de"])
def test_generated_text_is_read_and_leaves_the_next_callers_unchanged(voice):
    choose, read = random.Random(voice), Phonemizer(voice)
    scripts = [(0x21, 0x7E), (0xA1, 0x24F), (0x300, 0x6FF), (0x900, 0xE7F), (0x2010, 0x2BFF)]
    scripts += [(0x3040, 0x30FF), (0x4E00, 0x4FFF), (0xAC00, 0xACFF), (0x1F300, 0x1F6FF)]
    plain = read(SENTENCE, KNOWN)
    for _ in range(60):
        count = choose.randint(1, 3)
        letters = [chr(choose.randint(*choose.choice(scripts))) for _ in range(count)]
        unit = "".join(letters) + choose.choice([".", ".", "-", "'", ",", " ", "1", ""])
        assert read(f"Hello {unit * choose.randint(1, 300 // len(unit))}", KNOWN), ascii(unit)
        assert read(SENTENCE, KNOWN) == plain, ascii(unit)


@pytest.mark.parametrize("noise", ["Shh", "shhh", "Mm-hmm", "Mhm", "Mmm", "Hm", "Brr", "pfft"])
def test_an_interjection_is_a_sound_and_keeps_its_punctuation(noise):
    before, said, after = "".join(ENGLISH(f"Well, {noise}, go.", KNOWN)).split(",")
    assert (before, after.strip()) == ("wˈɛl", "ɡˈoʊ.")
    assert said.strip() and not regex.search("ˌ|ɛ|eɪ|iː", said)


def test_an_abbreviation_that_looks_like_an_interjection_is_spelled():
    assert "".join(ENGLISH("HM runs sh", KNOWN)).count("eɪtʃ") == 2
