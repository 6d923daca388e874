"""Reloading, around stand-in engines."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed

from benchmarks.harness.live import session
from benchmarks.harness.llm import scripted_llm
from benchmarks.harness.server import bearer, wait_for
from speechgate.core.errors import StartupError
from speechgate.core.models import ModelTask
from tests.support.helpers import error_of
from tests.support.rig import (
    SPEECH,
    BlockingRecognizer,
    BlockingSynthesizer,
    loaded_model,
    open_request,
    recorded,
    rigged,
)

RELOAD = "/v1/reload"


@pytest.fixture
def rig():
    with rigged(recognizer := BlockingRecognizer(), api_keys=["old"]) as running:
        recognizer.gate.set()
        running.engine.gate.set()
        yield running


def status_with(rig, key):
    return rig.http.get("/v1/models", headers=bearer(key)).status_code


class Closing(BlockingSynthesizer):
    closed = False

    def close(self):
        self.closed = True


def swap_in(rig, name, *others):
    """Reload, to a new synthesizer beside the `others`."""
    model = loaded_model(rig.core, ModelTask.TTS, name, Closing())
    rig.loader.reload = lambda settings, current: [model, *others]
    return model, rig.http.post(RELOAD).json()


def test_dictionaries_aliases_and_limits_change(rig, spoken):
    rig.settings |= {
        "pronunciations": {"SQL": "sequel"},
        "replacements": {"words": "verbs"},
        "voice_aliases": {"narrator": "only"},
        "max_speech_characters": 10,
    }
    assert rig.http.post(RELOAD).json() == {"loaded": [], "unloaded": [], "restart_required": []}
    assert rig.http.post(SPEECH, json={"input": "SQL.", "voice": "narrator"}).is_success
    assert rig.engine.said == ["sequel."]
    assert "narrator" in rig.http.get("/v1/audio/voices").text
    assert "max_speech_characters" in rig.http.post(SPEECH, json={"input": "a" * 11}).text
    assert "verbs" in rig.http.post("/v1/audio/transcriptions", files={"file": spoken}).text.lower()


def test_only_a_revoked_keys_session_ends_and_a_new_port_is_named(rig):
    with session(rig.url, key="old") as revoked, session(rig.url) as kept:
        rig.settings |= {"api_keys": ["new"], "port": 1}
        for _ in range(2):
            assert rig.http.post(RELOAD).json()["restart_required"] == ["port"]
        with pytest.raises(ConnectionClosed):
            while True:
                revoked.next()
        kept.send("input_audio_buffer.clear")
        assert kept.until("input_audio_buffer.cleared")
    assert (status_with(rig, "old"), status_with(rig, "new")) == (401, 200)


def test_a_failure_changes_nothing_and_says_why(rig, tmp_path):
    def fail(settings, current):
        raise StartupError("Cannot load the model.")

    rig.loader.reload, usual = fail, rig.settings | {"api_keys": ["new"]}
    for changes, cause in (
        ({}, "Cannot load the model"),
        ({"api_key_file": str(tmp_path / "absent")}, "Cannot read"),
        ({"api_key": None, "api_keys": []}, "No API key would be left"),
        ({"tls_cert": "alone.crt"}, "--tls-key"),
    ):
        rig.settings.clear()
        rig.settings |= usual | changes
        error = error_of(rig.http.post(RELOAD), 400)
        assert error["code"] == "reload_failed" and cause in error["message"]
        assert (status_with(rig, "old"), status_with(rig, "new")) == (200, 401)


def test_an_open_request_finishes_on_the_old_engine_which_is_then_closed(rig):
    idle, _ = swap_in(rig, "idle")
    old, _ = swap_in(rig, "old", idle)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(rig.http.post, SPEECH, json={"input": "One. Two.", "model": "old"})
        wait_for(lambda: old.engine.said)
        new, changes = swap_in(rig, "new")
        assert (changes["loaded"], changes["unloaded"]) == (["new"], ["old", "idle"])
        wait_for(lambda: idle.engine.closed)
        assert not old.engine.closed
        for each in (old, new):
            each.engine.gate.set()
        assert early.result().is_success
    assert rig.http.post(SPEECH, json={"input": "Three."}).is_success
    assert (old.engine.said, new.engine.said) == (["One.", "Two."], ["Three."])
    wait_for(lambda: old.engine.closed)
    assert not new.engine.closed
    assert 'queue_depth{model="old"}' not in rig.http.get("/metrics").text


def test_an_engine_stays_open_under_the_last_step_of_a_cancelled_request(rig):
    old, _ = swap_in(rig, "old")
    with open_request(rig, b'{"input": "One."}'):
        wait_for(lambda: old.engine.said)
    recorded(rig, "cancelled")
    swap_in(rig, "new")
    swap_in(rig, "newer")
    assert not old.engine.closed
    old.engine.gate.set()
    wait_for(lambda: old.engine.closed)


def test_signals_during_start_up_or_a_reload_cause_one_more_after_it(rig):
    gate, seen = threading.Event(), []

    def reload(settings, current):
        seen.append(settings.max_inputs)
        assert gate.wait(30)
        return current

    rig.loader.reload, rig.core.catalog.loaded = reload, False
    rig.settings["max_inputs"] = 1
    rig.server.handle_hangup(1, None)
    assert error_of(rig.http.post(RELOAD), 503)["code"] == "not_ready"
    rig.core.catalog.loaded = True
    wait_for(lambda: seen)
    for rig.settings["max_inputs"] in (2, 3):
        rig.server.handle_hangup(1, None)
    assert rig.http.get("/ready").is_success
    gate.set()
    wait_for(lambda: rig.core.admission.limits.max_inputs == 3)
    assert seen == [1, 3]


def test_a_chat_server_is_added_kept_and_closed(rig):
    with scripted_llm() as llm:
        rig.settings["chat"] = llm.url
        rig.http.post(RELOAD).raise_for_status()
        assert "scripted" in rig.http.get("/v1/models").text
        [upstream] = rig.core.catalog.chat.upstreams
        rig.http.post(RELOAD).raise_for_status()
        assert rig.core.catalog.chat.upstreams[0] is upstream
        del rig.settings["chat"]
        rig.http.post(RELOAD).raise_for_status()
        assert "scripted" not in rig.http.get("/v1/models").text
        wait_for(lambda: upstream.server._http.is_closed)
