"""What every speech engine promises, through a real server. Each engine here is deterministic."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.harness.audio import decoded, timed_speech, wav, wer
from benchmarks.harness.server import only, serve
from tests.support.helpers import error_of
from tests.support.server import DATA
from tests.support.speech_models import (
    KOKORO,
    sovits_server,
    sovits_table,
    steady_piper,
    tiny_coqui,
)

TEXT = "When the rain had stopped, we walked to the river. The boats were coming in."


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("piper", marks=pytest.mark.all_cores),  # its steps run side by side
        pytest.param("kokoro", marks=pytest.mark.slow),
        "gpt-sovits",
        pytest.param("coqui", marks=pytest.mark.slow),
    ],
)
def engine(request, tmp_path_factory, spoken):
    folder, name = tmp_path_factory.mktemp("speech"), request.param
    with ExitStack() as stack:
        if name == "piper":
            table = f'[[tts]]\nmodel = "{steady_piper(folder, speakers=True).name}"'
            voices = ["steady:plain", "steady:altered"]
        elif name == "kokoro":
            if not DATA.is_dir():
                pytest.skip("needs the voices in ../shared/data")
            table = f'[[tts]]\nmodel = "{KOKORO}"\nvoices_folder = "{DATA}/kokoro-voices"'
            voices = ["af_heart", "am_echo", "af_heart(2)+am_echo"]
        elif name == "gpt-sovits":
            table, voices = sovits_table(stack.enter_context(sovits_server()).url), ["ann", "bob"]
        else:
            (folder / "me.wav").write_bytes(spoken)
            table = f'[[tts]]\nmodel = "{tiny_coqui(folder)}"\nreferences.me.audio = "me.wav"'
            voices = ["ann", "bob", "me"]
        (config := folder / "speechgate.toml").write_text(table)
        aligner = "none" if name in ("piper", "kokoro") else "openai/whisper-base"
        flags = *only(stt=aligner, tts=None), f"--config={config}"
        server = stack.enter_context(serve(*flags))

        def post(text, **fields):
            body = {"input": text, "voice": voices[0], "response_format": "pcm"} | fields
            return server.http.post("/v1/audio/speech", json=body)

        def say(text, **fields):
            return decoded(post(text, **fields).raise_for_status().content, "pcm")

        yield SimpleNamespace(name=name, server=server, voices=voices, post=post, say=say)


def alike(one, other):
    return len(one) == len(other) and np.abs(one - other).max() < 1e-3


def test_speech_is_at_the_common_loudness_and_starts_and_ends_cleanly(engine, client):
    samples = engine.say(TEXT)
    assert 0.07 < samples.std() < 0.16
    assert np.abs(samples).max() < 0.85
    assert np.abs(samples[[0, -1]]).max() < 0.01
    if engine.name != "coqui":  # its weights are random
        heard = client.audio.transcriptions.create(model="whisper-1", file=wav(samples, 24_000))
        assert wer(TEXT, heard.text) < 0.15


def test_parallel_requests_each_get_their_own_voice_and_text(engine):
    jobs = [*(("Good day.", voice) for voice in engine.voices), ("Not yet.", engine.voices[0])]

    def say(job):
        return engine.say(job[0], voice=job[1])

    alone = list(map(say, jobs))
    with ThreadPoolExecutor(len(jobs)) as pool:
        together = list(pool.map(say, jobs))
    matches = [[alike(one, other) for other in alone] for one in together]
    assert matches == np.eye(len(jobs), dtype=bool).tolist()


def test_speed_sets_the_length(engine):
    text = "The boats were coming in from the sea."
    usual = len(engine.say(text))
    for speed in (0.25, 1.2, 4):
        assert len(engine.say(text, speed=speed)) == pytest.approx(usual / speed, rel=0.1)


def test_a_long_run_of_words_with_no_punctuation_is_all_spoken(engine):
    """It is too long for one sentence, and its first part is too long for one pass of Kokoro."""
    words = "we walked along the road and over the hill "
    assert len(engine.say(words * 8)) > 3.15 * len(engine.say(words * 2))


def test_word_times_mark_where_each_word_is_said(engine, client):
    text = "When it stopped, **12** boats came. Good."
    audio, words = timed_speech(engine.server, text, voice=engine.voices[0], response_format="pcm")
    assert [word["word"] for word in words] == text.split()
    if engine.name != "coqui":  # its weights are random
        start, end = (round(24_000 * time) for time in (words[3]["start"], words[5]["end"]))
        part = wav(np.pad(decoded(audio, "pcm")[start:end], 6000), 24_000)
        heard = client.audio.transcriptions.create(model="whisper-1", file=part, language="en")
        assert heard.text.lower().replace("twelve", "12").strip(" .") == "12 boats came"


def test_text_with_nothing_to_say_is_a_short_silence(engine):
    samples = engine.say("!")
    assert 0 < len(samples) < 12_000
    assert not samples.any()


def test_its_voices_are_listed_and_openais_names_work(engine):
    listed = [voice["id"] for voice in engine.server.http.get("/v1/audio/voices").json()["voices"]]
    assert set(engine.voices[:2]) <= set(listed)
    assert alike(
        engine.say("Hi.", voice="alloy", model="tts-1"), engine.say("Hi.", voice=listed[0])
    )
    assert listed[0] in error_of(engine.post("Hi.", voice="nobody+else"), 400)["message"]


def test_a_language_is_used_or_refused(engine):
    assert error_of(engine.post("Hi.", language="th"), 400)["param"] == "language"
    assert engine.post("Hi สวัสดี.").status_code == 200  # a voice that is named reads anything
    assert error_of(engine.post("Hi สวัสดี.", voice="alloy"), 400)["param"] == "input"
    if engine.name in ("kokoro", "coqui"):
        assert not alike(engine.say("Six chats.", language="fr"), engine.say("Six chats."))
    if engine.name == "kokoro":
        text = "Le train part à midi du deuxième quai.\n\nIl treno parte dal secondo binario."
        voices = engine.post(text, voice="alloy").headers["x-speech-voices"]
        assert voices == f"ff_siwis, {engine.post('Hi.', voice='').headers['x-speech-voices']}"
    assert "chats" not in engine.server.log
