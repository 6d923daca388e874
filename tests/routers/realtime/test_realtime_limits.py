"""Realtime's handshake, limits and faults, around a recognizer that can be held."""

import time
from functools import partial

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from benchmarks.harness.audio import samples_of
from benchmarks.harness.conversation import VERBATIM, call, message
from benchmarks.harness.live import COMPLETED, FAILED, pcm, session, update
from benchmarks.harness.server import wait_for
from speechgate.engines.stt.whisper import languages as whisper_languages
from tests.support import g711
from tests.support.rig import BlockingRecognizer, recorded, rigged, words_in


@pytest.fixture
def model():
    return BlockingRecognizer()


def refusal(url, **options):
    with pytest.raises(InvalidStatus) as raised, session(url, **options):
        pass
    assert b'"error"' in raised.value.response.body
    return raised.value.response.status_code


def test_the_handshake_checks_the_key_the_origin_the_model_and_the_room(model):
    with rigged(model, max_connections=1, cors_origins=["https://app.example"]) as rig:
        assert refusal(rig.url, key="wrong") == refusal(rig.url, key=None) == 401
        assert refusal(rig.url, origin="https://other.example") == 403
        assert refusal(rig.url, origin="null") == 403
        assert refusal(rig.url, query="model=nope") == 404
        browser = {"key": None, "subprotocols": ["realtime", "openai-insecure-api-key.secret"]}
        for origin in (rig.url, "https://app.example"):
            with session(rig.url, "model=gpt-realtime", origin=origin, **browser) as live:
                assert live.socket.subprotocol == "realtime"
                assert refusal(rig.url) == 429
            wait_for(lambda: not rig.core.admission.connections)


def test_a_failed_or_cancelled_turn_does_not_end_the_session(model, spoken):
    with rigged(model) as rig, session(rig.url) as live:
        live.say(pcm(spoken, 1))
        id = live.until("input_audio_buffer.committed")["item_id"]
        assert rig.http.delete(f"/v1/requests/{id}").status_code == 200
        assert live.until(FAILED)["error"]["code"] == "cancelled"
        model.gate.set()
        for prompt, outcome in (("fail", FAILED), ("", COMPLETED)):
            live.send(update(transcription={"prompt": prompt}))
            live.say(pcm(spoken, 1))
            assert "private" not in str(live.until(outcome))


def test_hanging_up_cancels_the_turn(model, spoken):
    with rigged(model) as rig:
        with session(rig.url) as live:
            live.say(pcm(spoken))
            wait_for(lambda: model.clips)
        assert recorded(rig, "cancelled")["operation"] == "realtime"


def test_the_draft_made_in_a_pause_becomes_the_final_result(model, spoken):
    model.gate.set()
    with rigged(model) as rig, session(rig.url) as live:
        live.send(update(turn_detection={"silence_duration_ms": 3000}))
        live.say(pcm(spoken, 1), 10**6)
        wait_for(lambda: model.clips and model.clips[-1].window.speech[-5:].max() < 0.3)
        drafts = len(model.clips)
        live.say(bytes(48_000 * 3))
        assert live.until(COMPLETED)["transcript"] == "Words."
    assert len(model.clips) == drafts


def test_audio_is_not_taken_faster_than_it_is_heard_and_none_is_dropped(model, spoken):
    with rigged(model) as rig, session(rig.url) as live:
        live.say(pcm(spoken, 1) * 12, 10**7)
        time.sleep(1.5)
        with pytest.raises(TimeoutError):
            while True:
                live.events.append(live.socket.recv(0.2))
        assert sum("speech_started" in event for event in live.events) <= 5
        model.gate.set()
        assert len({live.until(COMPLETED)["item_id"] for _ in range(12)}) == 12


def test_a_turn_whose_audio_just_stops_is_ended(model, spoken):
    model.gate.set()
    with rigged(model, stall_seconds=3600) as rig, session(rig.url) as live:
        live.say(pcm(spoken)[:72_000])
        assert live.until(COMPLETED)["transcript"] == "Words."
    assert len(live.all("input_audio_buffer.speech_stopped")) == 1


def test_a_doubtful_word_is_heard_again_in_the_language_of_the_turns_before(model, spoken):
    def step(jobs):
        [clip] = jobs
        sure, asked = clip.window.seconds > 3, clip.options.languages
        odds = {"en": 1.0} if sure or asked == ("en",) else {"la": 0.6, "en": 0.4}
        return [[words_in(clip, odds)]]

    model.step, model.languages = step, ("en", "la")
    model.recognize = partial(whisper_languages.recognize, model)
    model.expected_languages, word = model.languages, pcm(spoken)[:48_000]
    with rigged(model) as rig, session(rig.url, "model=gpt-live-transcribe") as live:
        for audio in (word, pcm(spoken) * 2, word):
            live.say(audio)
            live.send("input_audio_buffer.commit")
        assert [live.until(COMPLETED)["languages"][0]["code"] for _ in range(3)] == [
            "la",
            "en",
            "en",
        ]


@pytest.mark.parametrize("more", [bytes(48_000), b""], ids=["silence follows", "nothing follows"])
def test_draining_finishes_the_open_turn_and_then_says_to_reconnect(model, spoken, more):
    model.gate.set()
    with rigged(model) as rig, session(rig.url) as live:
        live.say(pcm(spoken))
        wait_for(lambda: rig.core.requests.active)
        rig.server.should_exit = True
        wait_for(lambda: rig.core.health.draining)
        live.say(more, 48_000)
        live.until(COMPLETED)
        with pytest.raises(ConnectionClosed) as closed:
            live.until("nothing")
    assert closed.value.rcvd.code == 1012


@pytest.mark.parametrize(("law", "type"), [("ulaw", "audio/pcmu"), ("alaw", "audio/pcma")])
def test_g711_reaches_the_model_as_the_samples_that_libsndfile_decodes(model, spoken, law, type):
    """A transcript is too weak a check: speech decoded by the wrong law can be intelligible."""
    coded = g711.encode(samples_of(spoken, 8000), law)
    linear = (g711.decode(coded, law) * 32768).astype("<i2").tobytes()
    inputs = [({"type": type}, coded), ({"type": "audio/pcm", "rate": 8000}, linear)]
    model.gate.set()
    heard = []
    with rigged(model) as rig:
        for format, audio in inputs:
            with session(rig.url) as live:
                live.send(update(format=format, turn_detection=None))
                live.say(audio, len(audio))
                live.send("input_audio_buffer.commit")
                live.until(COMPLETED)
            heard.append(max((clip.window.samples for clip in model.clips), key=len))
            model.clips.clear()
    assert len(heard[0]) > 32_000
    np.testing.assert_allclose(*heard, atol=1e-6)


def test_whatever_a_session_would_keep_has_a_limit(model):
    long = "a" * 600_000
    fields = {"prompt": long, "model": long, "language": long}
    fields |= {"keywords": [long], "languages": [long]}
    updates = {name: update(transcription={name: value}) for name, value in fields.items()}
    updates["include"] = {"type": "session.update", "session": {"include": [long]}}
    with rigged(model) as rig, session(rig.url) as live:
        for name, event in updates.items():
            live.send(event)
            error = live.until("error", "session.updated")["error"]
            assert name in error["message"]
            assert "at most" in error["message"]


def test_an_item_that_is_named_many_times_counts_each_time(model):
    with rigged(model) as rig, call(rig.url) as talk:
        talk.add(message("word " * 6000, id="long"))
        response = {
            "instructions": VERBATIM,
            "input": [{"type": "item_reference", "id": "long"}] * 2000,
        }
        error = talk.refusal("response.create", response=response)
        assert "60,000,000 characters" in error["message"]
