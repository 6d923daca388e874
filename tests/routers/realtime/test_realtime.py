"""Realtime transcription on a real model, through the OpenAI SDK and by hand."""

import base64
import time

import numpy as np
import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from benchmarks.harness.audio import SENTENCE, samples_of, stock_speech, wav, wer
from benchmarks.harness.live import COMPLETED, DELTA, appended, pcm, session, update
from tests.support import g711

LOGPROBS = "item.input_audio_transcription.logprobs"
COMMIT = "input_audio_buffer.commit"
LONG = (
    "The weather was cold in the morning "
    "and then the sun came out over the hills behind the old house"
)


def test_the_sdk_gets_turns_in_order_and_in_the_shapes_of_its_types(client, spoken):
    audio, events = bytes(48_000) + pcm(spoken, 1) * 2, []
    with client.realtime.connect(extra_query={"intent": "transcription"}) as connection:
        config = update(transcription={"model": "gpt-4o-transcribe", "language": "en"})["session"]
        connection.session.update(session=config | {"include": [LOGPROBS]})
        connection.input_audio_buffer.append(audio=base64.b64encode(audio).decode())
        while sum(event.type == COMPLETED for event in events) < 2:
            events.append(connection.recv())
            TypeAdapter(RealtimeServerEvent).validate_python(events[-1].to_dict())
    assert events[1].session.audio.input.transcription.model == "openai/whisper-base"
    first, second = (event for event in events if event.type == COMPLETED)
    for done in (first, second):
        own = [event for event in events if getattr(event, "item_id", None) == done.item_id]
        kinds = [event.type.rpartition(".")[2] for event in own if event.type != DELTA]
        assert kinds == ["speech_started", "speech_stopped", "committed", "completed"]
        assert wer(SENTENCE, done.transcript) < 0.25
        assert done.logprobs
        assert "".join(event.delta for event in own if event.type == DELTA) == done.transcript
    started, stopped = (e for e in events[2:] if "speech_" in e.type and e.item_id == first.item_id)
    assert 600 < started.audio_start_ms < 1100
    assert abs(stopped.audio_end_ms - 1400 - len(pcm(spoken)) / 48) < 500
    links = [e.previous_item_id for e in events if e.type == "input_audio_buffer.committed"]
    assert links == [None, first.item_id]


def test_words_arrive_while_the_person_is_still_speaking(server):
    audio = pcm(stock_speech(LONG))
    with session(server.url) as live:
        for start in range(0, len(audio) - 24_000, 4800):
            live.send(appended(audio[start : start + 4800]))
            time.sleep(0.15)
        early = live.until(DELTA, "input_audio_buffer.speech_stopped")
        live.say(audio[start + 4800 :] + bytes(48_000))
        done = live.until(COMPLETED)
    assert early["delta"].startswith("The")
    assert wer(LONG, done["transcript"]) < 0.15
    assert wer(done["transcript"], "".join(event["delta"] for event in live.all(DELTA))) < 0.15


@pytest.mark.parametrize(("format", "type"), [("ulaw", "audio/pcmu"), ("alaw", "audio/pcma")])
def test_g711_is_heard(server, spoken, format, type):
    audio = g711.encode(np.pad(samples_of(spoken, 8000), 8000), format)
    with session(server.url) as live:
        live.send(update(format={"type": type}))
        live.say(audio, 160)
        assert wer(SENTENCE, live.until(COMPLETED)["transcript"]) < 0.35


def test_quiet_audio_in_chunks_that_split_samples_is_heard(server, spoken):
    with session(server.url) as live:
        live.say(pcm(wav(samples_of(spoken) / 200), 1), 1001)
        assert wer(SENTENCE, live.until(COMPLETED)["transcript"]) < 0.25


def test_a_manual_turn_lasts_through_pauses_until_it_is_committed(server, spoken):
    with session(server.url, "model=gpt-realtime-whisper") as live:
        assert live.until("session.created")["session"]["audio"]["input"]["turn_detection"] is None
        live.say(pcm(stock_speech("Never mind this."), 0))
        live.send("input_audio_buffer.clear")
        live.until("input_audio_buffer.cleared")
        live.say(pcm(spoken, 4) + pcm(spoken))
        live.send(COMMIT)
        assert wer(f"{SENTENCE} {SENTENCE}", live.until(COMPLETED)["transcript"]) < 0.25
        live.say(bytes(4800))
        live.send(COMMIT)
        assert live.until(COMPLETED)["transcript"] == ""
        live.send({"type": COMMIT, "event_id": "mine"})
        error = live.until("error")["error"]
    assert (error["code"], error["event_id"]) == ("input_audio_buffer_commit_empty", "mine")
    assert not live.all("input_audio_buffer.speech_started")


@pytest.mark.parametrize("event", [COMMIT, "input_audio_buffer.clear"])
def test_cutting_speech_off_leaves_no_turn_behind(server, spoken, event):
    with session(server.url) as live:
        for seconds in (0.9, 1.3, 1.71):
            live.say(pcm(spoken)[: 2 * int(24_000 * seconds)])
            live.send(event)
            live.say(bytes(48_000))
        live.send(update())
        live.until("session.updated")
    assert len(live.all("input_audio_buffer.speech_started")) == 3


def test_a_short_turn_in_another_language_is_not_translated(server, data):
    german = pcm((data / "multilingual/fleurs-de-000.ogg").read_bytes())
    with session(server.url, "model=gpt-live-transcribe") as live:
        for audio in (german, pcm(stock_speech("He could wait no longer."))):
            live.say(audio)
            live.send(COMMIT)
        heard = [live.until(COMPLETED)["languages"] for _ in range(2)]
    assert heard == [[{"code": "de"}], [{"code": "en"}]]


def test_an_endless_turn_is_cut_in_a_pause_and_no_word_is_lost(server):
    with session(server.url) as live:
        live.send(update(turn_detection={"type": "server_vad", "silence_duration_ms": 5000}))
        live.say(pcm(stock_speech(LONG), 0.2) * 6 + bytes(48_000 * 6), 48_000)
        turns = [live.until(COMPLETED), live.until(COMPLETED)]
    assert 20 <= turns[0]["usage"]["seconds"] < 28
    assert turns[0]["transcript"].rstrip(".").endswith("house")
    assert wer(f"{LONG} " * 6, " ".join(turn["transcript"] for turn in turns)) < 0.1


def test_bad_events_are_named_and_the_session_goes_on(server, spoken):
    flat = {"type": "session.update", "session": {"input_audio_format": "g711_ulaw"}}
    with session(server.url) as live:
        for event, cause in [
            ("response.create", "no event"),
            ({"type": "input_audio_buffer.append", "audio": "é"}, "base64"),
            ({"type": "session.update", "session": {"type": "realtime"}}, "transcription"),
            (flat, "session.audio.input"),
            (update(transcription={"model": "nope"}), "whisper-base"),
            (update(transcription={"language": "klingon"}), "klingon"),
            (update(format={"type": "audio/opus"}), "audio/pcm"),
            (update(turn_detection={"threshold": 2}), "threshold"),
            ([], "JSON object"),
        ]:
            live.send(event)
            assert cause in live.until("error")["error"]["message"]
        live.socket.send(b"\xff\x00raw audio")
        assert "base64" in live.until("error")["error"]["message"]
        live.say(pcm(spoken, 1))
        assert wer(SENTENCE, live.until(COMPLETED)["transcript"]) < 0.25
    assert server.metric("real_time_factor_count", operation="realtime")
