"""Chinese comes out in the script that the language tag asks for."""

import json
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.harness.audio import silence
from benchmarks.harness.live import pcm, session, update
from speechgate.core.stt.recognizer import Clip, RecognitionOptions
from speechgate.core.stt.segments import validated_options
from speechgate.engines.stt.whisper.runtime import Aligned, Generated
from speechgate.text.words import join
from tests.support.helpers import UNCUT, clip_of

MIXED = "他看著头发,為什么干擾著名的 GPU 軟件裡面"
SIMPLIFIED = "他看着头发,为什么干扰著名的 GPU 软件里面"
TAIWAN = "他看著頭髮,為什麼干擾著名的 GPU 軟件裡面"
HONG_KONG = "他看着頭髮,為什麼干擾著名的 GPU 軟件裏面"


@pytest.mark.parametrize(
    ("tags", "detected", "expected"),
    [
        *((tag, "zh", SIMPLIFIED) for tag in ("zh-CN", "zh_sg", "zh-Hans-HK", "cmn-Hans-CN")),
        *((tag, "zh", TAIWAN) for tag in ("zh-TW", "ZH-hant", "zh-Hant-CN", "en zh-TW")),
        ("zh-HK", "zh", HONG_KONG),
        ("zh", "zh", MIXED),
        ("ja zh-CN", "ja", MIXED),
    ],
)
def test_the_tag_chooses_the_script_of_text_words_and_tokens(base, tags, detected, expected):
    asked = RecognitionOptions(tuple(tags.split()), timed=True)
    options = validated_options(SimpleNamespace(engine=base, fallback=None), asked)
    ids = base._vocabulary._ids(MIXED)
    aligned = Aligned([*range(len(ids) + 1)], [-0.1] * len(ids))
    generated = Generated(ids, {detected: 1}, 0, -0.1, 0, align=lambda: aligned)
    found = base._to_hypothesis(Clip(clip_of(silence(3), speech=UNCUT).window, options), generated)
    spelled = b"".join(token.text for word in found.words for token in word.tokens).decode()
    assert [found.text, join(found.words), spelled] == [expected] * 3


@pytest.mark.parametrize(("tag", "word"), [("zh-CN", "广州"), ("zh-TW", "廣州")])
def test_subtitles_streams_and_live_turns_have_that_script(server, data, tag, word):
    audio = (data / "multilingual" / "aishell-BAC009S0724W0121.wav").read_bytes()

    def post(**fields):
        url, fields = f"{server.url}/v1/audio/transcriptions", fields | {"language": tag}
        return httpx.post(url, files={"file": audio}, data=fields, timeout=120).text

    assert word in post(response_format="srt")
    assert word in json.loads(post(stream="true").splitlines()[0].removeprefix("data:"))["delta"]
    with session(server.url) as live:
        live.send(update(transcription={"language": tag}))
        live.say(pcm(audio, 1))
        prefix = "conversation.item.input_audio_transcription"
        assert word in live.until(f"{prefix}.completed")["transcript"]
        assert word in "".join(event["delta"] for event in live.all(f"{prefix}.delta"))
