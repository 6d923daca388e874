"""The default transcription models: choosing them, doing without Parakeet, and using both."""

import logging
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.harness.audio import SENTENCE, manifest, stock_speech, wer
from benchmarks.harness.live import COMPLETED, pcm, session, update
from benchmarks.harness.server import only, serve
from speechgate.app.config.settings import Settings
from speechgate.app.loading import models
from speechgate.app.loading.plan import plan
from speechgate.app.serving.core import Core
from speechgate.core.errors import InvalidRequestError, StartupError
from speechgate.core.models import ModelTask, find
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.memory import available_bytes
from speechgate.engines.stt.parakeet import family as parakeet
from speechgate.engines.stt.whisper import files as whisper_files
from tests.support.parakeet import write_checkpoint

pytestmark = pytest.mark.all_cores

PARAKEET, SMALL = "nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-small"


@pytest.fixture
def loaded(monkeypatch, whisper_tiny):
    """Loads models in this process, with whisper-tiny as the default fallback."""
    monkeypatch.setattr(whisper_files, "default_model", lambda _: "openai/whisper-tiny")
    monkeypatch.setattr(models, "freeze_heap", lambda: None)

    def load(**given):
        others = dict.fromkeys(("speakers", "tts", "embedding", "rerank"), "none")
        core = Core(settings := Settings(device="cpu", **others, **given), cores=1)
        core.offer(core.loader.load(settings))
        return core

    return load


@pytest.mark.parametrize("fault", ["silent hub", "little memory", "failed load"])
def test_without_parakeet_it_says_why_and_runs_on_whisper(
    loaded, monkeypatch, tmp_path, caplog, fault
):
    monkeypatch.setattr(
        parakeet, "available_bytes", lambda: 1e9 if fault == "little memory" else 1e10
    )
    monkeypatch.setattr(parakeet.ParakeetSettings, "default_model", "nvidia/not-cached")
    if fault == "failed load":
        monkeypatch.setattr(parakeet, "require_available", lambda *_: None)
        monkeypatch.setattr(
            parakeet.ParakeetSettings, "prepare", lambda *_: lambda: bytearray(2**60)
        )
    with socket.create_server(("127.0.0.1", 0)) as hub, caplog.at_level(logging.WARNING):
        url = f"http://127.0.0.1:{hub.getsockname()[1]}"
        monkeypatch.setattr("speechgate.engines.weights.hub.hf_hub_url", lambda *_: url)
        monkeypatch.setattr("speechgate.engines.weights.hub._ANSWER_SECONDS", 0.1)
        core = loaded()
    assert find([*core.catalog], "whisper-1", ModelTask.STT).name == "openai/whisper-tiny"
    cause = {"silent hub": "timed out", "little memory": "1.0 GB", "failed load": "smaller model"}
    assert cause[fault] in caplog.text
    assert "Whisper transcribes everything" in caplog.text


def test_parakeet_alone_refuses_what_only_a_fallback_could_do(loaded, tmp_path, cache_home):
    gateway = loaded(stt=str(write_checkpoint(tmp_path / "parakeet"))).gateway
    for options, cause in (
        (RecognitionOptions(prompt="Hello."), "keywords"),
        (RecognitionOptions(translate=True), "cannot translate"),
        (RecognitionOptions(("zh",)), "English-only"),
    ):
        with pytest.raises(InvalidRequestError, match=cause):
            gateway.check_transcription(None, options)


def test_a_fallback_that_is_no_whisper_or_is_given_to_one_is_refused(loaded, tmp_path, cache_home):
    folder = str(write_checkpoint(tmp_path / "parakeet"))
    with pytest.raises(StartupError, match="has to be a Whisper"):
        loaded(stt={"model": folder, "fallback": folder})
    with pytest.raises(StartupError, match=r"no setting 'fallback'.* of a parakeet model"):
        loaded(stt={"model": "tiny", "fallback": "base"})
    with pytest.raises(StartupError, match="does not know the language 'de'"):
        loaded(stt={"model": folder, "languages": ["de"]})


def test_a_fallback_is_loaded_once_and_keeps_its_own_table():
    def planned(*tables):
        planned = plan(Settings(stt=list(tables)), lambda *_: Device(1))
        return [each for each in planned if each.task is ModelTask.STT]

    pair = {"model": PARAKEET, "engine": "parakeet", "fallback": "small", "languages": ["en", "zh"]}
    first, added = planned(pair)
    assert (first.fallback, added.settings.model) == (SMALL, SMALL)
    assert added.settings.languages == ["en", "zh"]
    first, own = planned(pair, {"model": SMALL, "beam_size": 5})
    assert (first.fallback, own.settings.beam_size, own.settings.languages) == (SMALL, 5, [])


def test_available_memory_is_the_least_of_the_machines_and_the_cgroups(tmp_path):
    assert available_bytes(tmp_path) == float("inf")
    for name, text, expected in (
        ("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:   8000 kB\n", 8_192_000),
        ("proc/self/cgroup", "0::/pod/app\n", 8_192_000),
        ("sys/fs/cgroup/pod/app/memory.max", "max\n", 8_192_000),
        ("sys/fs/cgroup/pod/memory.max", "5000000\n", 5_000_000),
        ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000000\n", 4_000_000),
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        assert available_bytes(tmp_path) == expected


@pytest.fixture(scope="module")
def pair():
    with serve(*only(stt=None)) as server:
        yield server


def transcribed(server, audio, **fields):
    """The verbose reply, and the models that wrote it."""
    data = {"response_format": "verbose_json"} | fields
    before = {m: server.metric("audio_seconds_total", model=m) for m in (PARAKEET, SMALL)}
    reply = server.http.post("/v1/audio/transcriptions", files={"file": audio}, data=data)
    used = [m for m in before if server.metric("audio_seconds_total", model=m) > before[m]]
    return reply.raise_for_status().json(), used


def test_the_default_is_parakeet_and_whisper_still_answers_to_its_name(pair, spoken):
    for fields, model in (
        ({"model": "whisper-1"}, PARAKEET),
        ({"model": "whisper-small"}, SMALL),
        ({"prompt": "Earlier words."}, SMALL),
    ):
        reply, used = transcribed(pair, spoken, **fields)
        assert (wer(SENTENCE, reply["text"]), reply["language"], used) == (0, "english", [model])
    pair.wait_for_log(f"transcription {SMALL} ok")


def test_the_default_hears_real_speech_on_its_fastest_path(data, pair):
    reply, used = transcribed(pair, (data / "reports/plain_sentence.flac").read_bytes())
    assert (reply["text"], used) == ("He could wait no longer.", [PARAKEET])
    rows = manifest(data / "librispeech")[::20]
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda row: transcribed(pair, row["path"].read_bytes())[0], rows)
    heard = [each["text"] for each in replies]
    assert wer(" ".join(row["text"] for row in rows), " ".join(heard)) < 0.08
    assert f"{PARAKEET} on cpu in int8" in pair.log


@pytest.mark.parametrize(
    ("name", "said"),
    [
        (
            "quiet_phone_side",
            "alone. That boy hears too much of what is talked about here. The old",
        ),
        ("rumble_drops_speech", "The two doctors therefore entered the room alone."),
        ("greek_final_sigma", "για τις προτάσεις της επιτροπής"),
        ("c_plus_plus", "my code in C++."),
    ],
)
def test_no_speech_is_lost(data, pair, name, said):
    reply, _ = transcribed(pair, (data / f"reports/{name}.flac").read_bytes())
    assert said.lower() in reply["text"].lower()


def test_keywords_with_signs_are_honoured(pair):
    audio = stock_speech("I wrote C sharp at AT&T for ten years.")
    reply, _ = transcribed(pair, audio, **{"keywords[]": ["C++", "C#", "AT&T"]})
    assert "C# at AT&T for" in reply["text"]


def test_an_echo_on_the_other_channel_is_not_written_again(data, pair):
    audio = (data / "reports/call_echo_twice.flac").read_bytes()
    reply, _ = transcribed(pair, audio, response_format="diarized_json")
    found = [(each["speaker"], each["text"].split()[-1][:5]) for each in reply["segments"]]
    assert found == [("A", "alone"), ("B", "river")]


def test_a_moment_of_music_gives_no_words_live_or_as_a_file(data, pair):
    audio = (data / "reports/live_music_words.flac").read_bytes()
    assert transcribed(pair, audio)[0]["text"] == ""
    with session(pair.url) as live:
        live.send(update(turn_detection=None))
        live.say(pcm(audio))
        live.send("input_audio_buffer.commit")
        assert live.until(COMPLETED)["transcript"] == ""
        live.send(update(turn_detection={"type": "server_vad"}))
        live.say(pcm(audio, 1) + pcm(stock_speech(SENTENCE), 1))
        while not (text := live.until(COMPLETED)["transcript"]):
            pass
    assert wer(SENTENCE, text) < 0.25


@pytest.mark.slow
def test_a_clip_that_ends_with_its_speech_gains_no_word(pair, server):
    for text in ("The weather is cold today.", "Please close the door.", "She bought a new car."):
        for voice in ("ash", "alloy"):
            audio = server.http.post("/v1/audio/speech", json={"input": text, "voice": voice})
            assert transcribed(pair, audio.content)[0]["text"] == text


@pytest.mark.slow
def test_a_keyword_gives_a_name_its_spelling(pair):
    audio = stock_speech("Please send the report to Katharyn before noon.")
    plain = transcribed(pair, audio)[0]["text"].split()
    assert plain[5] != "Katharyn"
    reply, used = transcribed(pair, audio, **{"keywords[]": ["Katharyn", "Kubernetes", "Nooner"]})
    assert (reply["text"], used) == (" ".join([*plain[:5], "Katharyn", *plain[6:]]), [PARAKEET])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["whisper-1", "whisper-small"])
@pytest.mark.parametrize(
    ("name", "codes"),
    [("english_then_german", ["en", "de"]), ("french_then_english", ["fr", "en"])],
)
def test_a_change_of_language_is_written_as_spoken(data, pair, model, name, codes):
    [row] = [each for each in manifest(data / "field") if each["id"] == name]
    reply, _ = transcribed(pair, row["path"].read_bytes(), model=model)
    assert [*dict.fromkeys(each["language"] for each in reply["segments"])] == codes
    assert [each["code"] for each in reply["languages"]] == codes
    assert wer(row["text"], reply["text"]) < 0.2


@pytest.mark.slow
def test_chinese_and_japanese_reach_whisper_and_music_gives_nothing(data, pair):
    for row in manifest(data / "multilingual"):
        if row["language"] in ("zh", "ja"):
            reply, used = transcribed(pair, row["path"].read_bytes())
            assert (reply["languages"], used) == ([{"code": row["language"]}], [SMALL])
    assert transcribed(pair, (data / "wild/music_vibe_ace.ogg").read_bytes())[0]["text"] == ""
