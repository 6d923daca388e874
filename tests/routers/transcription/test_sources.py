"""Speech is heard wherever a recording keeps it: in another track, part or channel, or offset."""

import numpy as np
import pytest
from av.stream import Disposition
from wyoming.asr import Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient

from benchmarks.harness.audio import SENTENCE, manifest, samples_of, silence, stock_speech, wav, wer
from benchmarks.harness.live import COMPLETED, session
from benchmarks.harness.server import only, serve
from speechgate.audio.decode import decode
from tests.audio.files import muxed
from tests.support.helpers import error_of

ROUTE = "/v1/audio/transcriptions"
OTHER = "We will stay at home."
NONE, DEFAULT = Disposition(0), Disposition.default


def heard(server, file, **fields):
    return server.http.post(ROUTE, files={"file": file}, data=fields).json()["text"]


def cheap_microphone(spoken, rate):
    """Quiet speech on a large offset, as 16-bit samples, followed by digital silence."""
    quiet = np.append(silence(0.3, rate), samples_of(spoken, rate) * 0.004) + 0.3
    return wav(np.append(quiet, silence(1, rate)), rate)


def test_quiet_speech_with_an_offset_is_heard_in_a_file(server, spoken):
    assert wer(SENTENCE, heard(server, cheap_microphone(spoken, 16_000))) < 0.25


def test_quiet_speech_with_an_offset_is_heard_live(server, spoken):
    with session(server.url) as live:
        live.say(cheap_microphone(spoken, 24_000)[44:])
        assert wer(SENTENCE, live.until(COMPLETED)["transcript"]) < 0.25


async def test_quiet_speech_with_an_offset_is_heard_over_wyoming(server, spoken):
    port, format = int(server.wait_for_log(r"Wyoming is on \S+:(\d+)")[1]), (16_000, 2, 1)
    audio = cheap_microphone(spoken, 16_000)[44:]
    chunks = [AudioChunk(*format, audio[at : at + 2048]) for at in range(0, len(audio), 2048)]
    async with AsyncTcpClient("127.0.0.1", port) as peer:
        for event in (AudioStart(*format), *chunks, AudioStop()):
            await peer.write_event(event.event())
        while (reply := await peer.read_event()).type not in ("transcript", "error"):
            pass
    assert wer(SENTENCE, Transcript.from_event(reply).text) < 0.25


def test_a_track_is_chosen_by_its_number_or_else_by_its_language(server, spoken):
    tracks = (samples_of(stock_speech(OTHER)), "spa", DEFAULT), (samples_of(spoken), "eng", NONE)
    film = muxed("matroska", "flac", {}, *tracks)
    assert wer(SENTENCE, heard(server, film, language="en-US")) < 0.25
    assert wer(OTHER, heard(server, film, language="en", track="0")) < 0.25
    missing = server.http.post(ROUTE, files={"file": film}, data={"track": "2"})
    assert "no audio track 2" in error_of(missing, 400)["message"]
    negative = server.http.post(ROUTE, files={"file": film}, data={"track": "-1"})
    assert error_of(negative, 400)["param"] == "track"


def test_a_track_with_no_speech_gives_way_unless_it_was_chosen(server, spoken):
    tracks = (silence(3), "eng", DEFAULT), (samples_of(spoken), "und", NONE)
    film = muxed("matroska", "flac", {}, *tracks)
    assert wer(SENTENCE, heard(server, film, language="en")) < 0.25
    found = server.http.post("/detect-language", files={"audio_file": film}).json()
    assert found["language_code"] == "en"
    assert heard(server, film, track="0") == ""


@pytest.mark.slow
def test_awkward_recordings_are_heard(server, data):
    names = ("quiet_", "joined_", "tracks_", "first_track_")
    rows = [row for row in manifest(data / "field") if row["id"].startswith(names)]
    texts = [heard(server, row["path"].read_bytes(), **row["fields"]) for row in rows]
    assert [wer(r["text"], t) < 0.3 for r, t in zip(rows, texts, strict=True)] == [True] * 4, texts


@pytest.mark.slow
def test_a_films_dialogue_is_heard_as_well_as_from_its_centre_channel_alone(data):
    """whisper-base gets half of this clip wrong, and which half is chance."""
    [row] = [row for row in manifest(data / "field") if row["id"].startswith("surround_")]
    with row["path"].open("rb") as file:
        centre = np.concatenate([block[:, 2] for block in decode(file)])
    with serve(*only(stt=None)) as server:
        alone = wer(row["text"], heard(server, wav(centre)))
        assert wer(row["text"], heard(server, row["path"].read_bytes())) < alone + 0.1 < 0.4
