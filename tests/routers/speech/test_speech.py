"""The speech routes, on the default engine."""

import base64
import io
import json
import wave
from contextlib import suppress

import av
import httpx
import numpy as np
import pytest

from benchmarks.harness.audio import decoded, samples_of, wav, wer, words
from benchmarks.harness.server import only, run, serve, wait_for
from speechgate.audio.encode import FORMATS
from speechgate.core.tts.voices import OPENAI_VOICES
from tests.support import g711
from tests.support.helpers import error_of
from tests.support.server import STEADY

ROUTE = "/v1/audio/speech"
TEXT = "The weather is cold today. We will stay at home. Please bring some water."


def speak(client, text, **options):
    options = {"model": "gpt-4o-mini-tts", "voice": "ash", "response_format": "wav"} | options
    return client.audio.speech.create(input=text, **options)


def hear(client, audio):
    return client.audio.transcriptions.create(model="whisper-1", file=audio, language="en").text


@pytest.mark.parametrize(
    ("format", "media_type", "container"),
    [
        ("mp3", "audio/mpeg", "mp3"),
        ("opus", "audio/ogg", "ogg"),
        ("aac", "audio/aac", "aac"),
        ("flac", "audio/flac", "flac"),
        ("wav", "audio/wav", "wav"),
    ],
)
def test_each_format_is_one_file_with_every_sentence(client, format, media_type, container):
    reply = speak(client, TEXT, response_format=format)
    assert reply.response.headers["content-type"] == media_type
    with av.open(io.BytesIO(reply.content)) as file:
        assert file.format.name == container
    assert wer(TEXT, hear(client, reply.content)) < 0.2


def test_pcm_is_headerless_24_khz(client):
    pcm = speak(client, TEXT, response_format="pcm").content
    assert not pcm.startswith(b"RIFF")
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 24_000, 0, "NONE", ""))
        file.writeframes(pcm)
    assert wer(TEXT, hear(client, buffer.getvalue())) < 0.2


def test_the_default_format_is_mp3_and_only_input_is_needed(server):
    reply = server.http.post("/v1/audio/speech", json={"input": "Hello.", "speed": None})
    assert reply.headers["content-type"] == "audio/mpeg"
    assert len(samples_of(reply.content)) > 4000


def test_audio_arrives_while_the_rest_is_still_being_made(server):
    body = {"input": TEXT * 1000, "response_format": "pcm"}
    with server.http.stream("POST", "/v1/audio/speech", json=body) as reply:
        chunks = reply.iter_bytes()
        assert next(chunks)
        assert server.metric("requests_in_flight", operation="speech") == 1


def test_a_single_sentence_wav_has_its_true_size(client):
    content = speak(client, "Two words.").content
    with wave.open(io.BytesIO(content)) as file:
        assert (file.getframerate(), file.getnframes()) == (24_000, (len(content) - 44) // 2)


def test_every_openai_voice_and_every_loaded_voice_speaks(client):
    assert len(set(OPENAI_VOICES)) == 13
    for voice in (*OPENAI_VOICES, "en_US-john-medium", {"id": "en_US-ljspeech-medium"}):
        assert np.abs(samples_of(speak(client, "Hello.", voice=voice).content)).max() > 0.1


@pytest.mark.parametrize("text", ["Good morning\x00 my friend.", "Good morning [[my friend]]."])
def test_characters_that_mean_something_to_the_phonemizer_lose_no_words(client, text):
    assert "friend" in words(hear(client, speak(client, text).content))


@pytest.mark.parametrize("text", ["a." * 97, "é." * 49], ids=["a", "é"])
def test_text_that_overruns_the_phonemizers_buffers_is_spoken(client, text):
    assert len(samples_of(speak(client, text).content)) > 5 * 16_000


@pytest.mark.parametrize("format", FORMATS)
def test_events_carry_the_requested_format(server, format):
    body = {"input": TEXT, "voice": "ash", "response_format": format, "stream_format": "sse"}
    reply = server.http.post(ROUTE, json=body)
    assert reply.headers["content-type"].startswith("text/event-stream")
    *deltas, done, end = [line.removeprefix("data: ") for line in reply.text.split("\n") if line]
    usage = json.loads(done)["usage"]
    assert (json.loads(done)["type"], end) == ("speech.audio.done", "[DONE]")
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"] > len(TEXT)
    assert usage["input_tokens"] == len(TEXT)
    assert {json.loads(delta)["type"] for delta in deltas} == {"speech.audio.delta"}
    audio = b"".join(base64.b64decode(json.loads(delta)["audio"]) for delta in deltas)
    seconds = len(decoded(audio, format)) / 24_000
    assert seconds == pytest.approx(usage["output_tokens"] / 50, abs=0.15)


@pytest.mark.parametrize("format", ["ulaw", "alaw"])
def test_telephone_formats_are_understood(client, format):
    audio = g711.decode(speak(client, TEXT, response_format=format).content, format)
    assert wer(TEXT, hear(client, wav(audio, 8000))) < 0.25


@pytest.mark.parametrize("format", ["wav", "flac", "mp3"])
def test_an_unstreamed_file_has_true_sizes(server, format):
    body = {"input": TEXT, "response_format": format, "stream": False, "sample_rate": 16_000}
    reply = server.http.post(ROUTE, json=body)
    assert int(reply.headers["content-length"]) == len(reply.content)
    assert b"\xff\xff\xff\xff" not in reply.content[:44]
    with av.open(io.BytesIO(reply.content)) as file:
        assert file.streams.audio[0].rate == 16_000
        seconds = len(samples_of(reply.content)) / 16_000
        assert file.duration / av.time_base == pytest.approx(seconds, abs=0.1)


def test_pcm_names_its_rate(server):
    body = {"input": "Hello.", "response_format": "pcm", "sample_rate": 8000}
    assert server.http.post(ROUTE, json=body).headers["content-type"] == "audio/pcm;rate=8000"


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"sample_rate": 44_100, "response_format": "opus"}, "sample_rate", "48000"),
        ({"sample_rate": 16_000, "response_format": "ulaw"}, "sample_rate", "8000"),
        ({"sample_rate": 0}, "sample_rate", "24000"),
        ({"stream": False, "stream_format": "sse"}, "stream", "sse"),
        ({"language": "de"}, "language", "speaks en"),
        ({"input": "Fine. " * 100 + "你好。" * 101}, "input", "你好"),
        ({"input": "Привет", "stream_format": "sse"}, "input", "script"),
    ],
)
def test_what_cannot_be_said_is_refused_before_any_audio(server, fields, param, cause):
    error = error_of(server.http.post(ROUTE, json={"input": "Hello."} | fields), 400)
    assert error["param"] == param
    assert cause in error["message"]


def test_a_word_in_another_script_is_heard(client):
    heard = hear(client, speak(client, "We flew from Лондон to とうきょう today.").content)
    assert "london" in heard.lower()
    assert len(heard.split()) >= 7


def test_markup_is_heard_as_its_words_and_its_pause(client):
    text = '<think>Hmm.</think><speak>Please 𝐰𝐚𝐢𝐭 [2] <break time="2s"/> for the train.</speak>'
    audio = speak(client, text).content
    assert wer("Please wait for the train.", hear(client, audio)) <= 0.2
    loud = np.flatnonzero(np.abs(decoded(audio, "wav")) > 0.01)
    assert np.diff(loud).max() / 24_000 == pytest.approx(2, abs=0.3)


def test_markdown_and_money_are_read_as_a_person_would(client):
    text = "## Your **order**\n\nIt costs $20.50. See [the shop](https://x.example/a). 😀"
    heard = hear(client, speak(client, text, instructions="Cheerful.").content)
    assert wer("Your order. It costs $20.50. See the shop.", heard) < 0.35
    raw = hear(client, speak(client, text.splitlines()[0], extra_body={"normalize": False}).content)
    assert "hash" in raw.lower() or "asterisk" in raw.lower()


def test_aliases_and_pronunciations_come_from_the_config_and_are_listed(tmp_path, client):
    (config := tmp_path / "speechgate.toml").write_text(
        '[voice_aliases]\nalloy = "en_US-john-medium"\nNarrator = "en_US-john-medium"\n'
        '[pronunciations]\nwx = "weather"\n'
    )
    with serve("--config", config, *only(tts="en_US-john-medium"), command=STEADY) as server:
        audio = server.http.post(ROUTE, json={"input": "The WX is cold.", "voice": "Narrator"})
        assert "weather" in words(hear(client, audio.content))
        voices = server.http.get("/v1/audio/voices").json()["voices"]
        assert [(voice["id"], voice["name"]) for voice in voices] == [
            (name, name) for name in ("en_US-john-medium", "alloy", "Narrator")
        ]
        [model] = server.http.get("/v1/audio/models").json()["models"]
        assert model["id"] == "en_US-john-medium"


def test_bench_speak_reports_first_audio_and_speed(server):
    result = run("bench", "speak", "--url", server.url, "--clients=2", "--requests=3", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["requests"], report["errors"]) == (0, 3, 0)
    assert report["rtf"] == pytest.approx(report["wall_seconds"] / report["audio_seconds"])
    assert 0 < report["first_output_seconds"]["p50"] <= report["latency_seconds"]["p50"]
    refused = run("bench", "speak", "--url", server.url, "--voice=nobody")
    assert refused.returncode == 1
    assert "nobody" in refused.stdout


@pytest.mark.parametrize("stream", [True, False])
def test_speech_that_is_cut_off_leaves_no_traceback(server, stream):
    body = {"input": TEXT * 500, "stream": stream}
    before = server.metric("requests_total", operation="speech", outcome="timeout")
    with suppress(httpx.RemoteProtocolError):
        server.http.post(ROUTE, json=body, headers={"x-request-timeout": "0.5"})
    wait_for(lambda: not server.metric("requests_in_flight"))
    assert server.metric("requests_total", operation="speech", outcome="timeout") == before + 1
    server.http.post(ROUTE, json={"input": TEXT}).raise_for_status()
    assert "Traceback" not in server.log
