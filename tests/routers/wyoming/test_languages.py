"""The language tags that Home Assistant matches its own against."""

from types import SimpleNamespace

from speechgate.core.models import ModelTask
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.core.stt.segments import validated_options
from speechgate.routers.wyoming.events import describe
from speechgate.text.languages import NAMES


def described(languages):
    engine = SimpleNamespace(languages=languages, voices={"talesyntese": "no-NO"})
    model = SimpleNamespace(name="model", engine=engine, fallback=None)
    models = {ModelTask.STT: [model], ModelTask.TTS: [model]}
    return model, describe(SimpleNamespace(models=models.get))


def test_a_language_is_listed_under_each_of_its_codes_and_all_are_understood():
    model, info = described([*NAMES])
    understood = {
        tag: validated_options(model, RecognitionOptions((tag,))).languages
        for tag in info.asr[0].models[0].languages
    }
    expected = {"nb": "no", "jv": "jw", "fil": "tl", "iw": "he", "gsw": "de", "zh-TW": "zh"}
    for tag, code in (expected | {code: code for code in NAMES}).items():
        assert understood[tag] == (code,)
    assert info.tts[0].voices[0].languages == ["no-NO", "nb-NO"]


def test_an_english_only_model_lists_only_english():
    assert described(["en"])[1].asr[0].models[0].languages == ["en"]
