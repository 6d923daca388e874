"""Wyoming through its own package, in the order that Home Assistant sends."""

import asyncio

import numpy as np
import pytest
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.event import Event
from wyoming.info import Describe, Info
from wyoming.tts import (
    Synthesize,
    SynthesizeChunk,
    SynthesizeStart,
    SynthesizeStop,
    SynthesizeVoice,
)

from benchmarks.harness.audio import SENTENCE, wav, wer
from benchmarks.harness.live import pcm
from benchmarks.harness.server import wait_for

JOHN = SynthesizeVoice("en_US-john-medium")


@pytest.fixture
def port(server):
    return int(server.wait_for_log(r"Wyoming is on \S+:(\d+)")[1])


@pytest.fixture
async def peer(port):
    async with AsyncTcpClient("127.0.0.1", port) as client:
        yield client


async def send(peer, *events):
    for event in events:
        await peer.write_event(event if isinstance(event, Event) else event.event())


async def until(peer, type):
    events = []
    while not events or events[-1].type != type:
        events.append(await asyncio.wait_for(peer.read_event(), 120))
        assert events[-1].type != "error" or type == "error", events[-1]
    return events


def heard(client, events):
    audio = np.frombuffer(b"".join(each.payload or b"" for each in events), "<i2") / 32768
    file = wav(audio, AudioStart.from_event(events[0]).rate)
    return client.audio.transcriptions.create(model="whisper-1", file=file).text


async def test_describe_lists_the_models_and_voices(peer):
    await send(peer, Event("something-new"), Describe())
    info = Info.from_event((await until(peer, "info"))[0])
    [model] = info.asr[0].models
    assert (model.name, model.installed) == ("openai/whisper-base", True)
    assert {"en", "de"} < set(model.languages)
    assert info.tts[0].supports_synthesize_streaming
    assert JOHN.name in [voice.name for voice in info.tts[0].voices]


@pytest.mark.parametrize(("rate", "channels"), [(16_000, 1), (44_100, 2)])
async def test_speech_is_transcribed_and_then_silence(peer, spoken, rate, channels):
    audio = np.frombuffer(pcm(spoken, 0.5, rate), "<i2").repeat(channels).tobytes()
    for sound, expected in ((audio, SENTENCE), (bytes(8000), "")):
        chunks = [sound[at : at + 2048] for at in range(0, len(sound), 2048)]
        await send(peer, Transcribe(language="en-US"), AudioStart(rate, 2, channels))
        await send(peer, *(AudioChunk(rate, 2, channels, each) for each in chunks), AudioStop())
        text = Transcript.from_event((await until(peer, "transcript"))[0]).text
        assert wer(expected, text) < 0.25 if expected else text == ""


async def test_text_is_spoken(peer, client):
    text = "The weather is cold today so please close the door."
    await send(peer, Synthesize(text, JOHN))
    assert wer(text, heard(client, await until(peer, "audio-stop"))) < 0.35


async def test_streamed_text_is_spoken_before_it_ends_and_only_once(peer, client):
    text = "The weather is cold today. Please close the door"
    await send(peer, SynthesizeStart(JOHN), SynthesizeChunk(text[:9]), SynthesizeChunk(text[9:33]))
    events = await until(peer, "audio-chunk")
    await send(peer, SynthesizeChunk(text[33:]), Synthesize(text, JOHN), SynthesizeStop())
    events += await until(peer, "synthesize-stopped")
    assert [each.type for each in events[-2:]] == ["audio-stop", "synthesize-stopped"]
    assert wer(text, heard(client, events)) < 0.35


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([Synthesize("Hi.", SynthesizeVoice("nobody"))], "nobody"),
        ([Synthesize("a" * 100_001)], "100,000"),
        ([Event("synthesize", {"text": 5})], "'text'"),
        ([Event("synthesize", {})], "'text'"),
        ([AudioStop()], "audio-start"),
        ([Transcribe(language="klingon"), AudioStart(16_000, 2, 1)], "klingon"),
        ([AudioStart(0, 2, 1)], "'rate'"),
    ],
)
async def test_a_bad_request_gets_an_error_and_the_end(peer, events, cause):
    await send(peer, *events)
    assert cause in (await until(peer, "error"))[0].data["text"]
    assert await peer.read_event() is None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", b"not a Wyoming event"),
        (b"[1]\n", b"not a Wyoming event"),
        (b'{"type": "audio-chunk", "payload_length": 99999999999}\n', b"max_json_bytes"),
    ],
)
async def test_bad_frames_are_refused_without_being_read(port, line, cause):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(line)
    assert cause in await asyncio.wait_for(reader.read(), 20)
    writer.close()


async def test_hanging_up_cancels_the_speech(server, port):
    async with AsyncTcpClient("127.0.0.1", port) as peer:
        await send(peer, Synthesize("Word after word. " * 5000))
        await until(peer, "audio-chunk")
    assert wait_for(
        lambda: server.metric("requests_total", operation="wyoming_speech", outcome="cancelled")
    )
