"""Word times for speech, and `bitrate`."""

from itertools import pairwise

import numpy as np
import pytest

from benchmarks.harness.audio import samples_of, timed_speech
from tests.support.helpers import error_of

ROUTE = "/v1/audio/speech"
TEXT = "## Costs\n\nDr. Lee paid **$12.50** for 3 of the [maps](http://x.org/a), on May 5."


def test_the_callers_words_are_where_the_aligner_hears_them(server):
    audio, words = timed_speech(server, TEXT, response_format="wav", speed=1.2)
    assert [word["word"] for word in words] == TEXT.split()
    edges = [word[edge] for word in words for edge in ("start", "end")]
    assert all(a <= b for a, b in pairwise([0, *edges, len(samples_of(audio)) / 16_000]))
    assert [word["word"] for word in words if word["start"] == word["end"]] == ["##"]
    plain = "## Costs Dr. Lee paid $12.50 for 3 of the maps, on May 5."
    form = {"files": {"file": audio}, "data": {"text": plain, "language": "en"}}
    aligned = server.http.post("/v1/audio/alignments", **form).json()["words"]
    errors = [abs(a["start"] - b["start"]) for a, b in zip(words, aligned, strict=True)]
    assert np.median(errors) < 0.12  # Whisper's own times are that rough


@pytest.mark.parametrize(
    ("format", "speed"), [("wav", 0.5), ("wav", 2), ("mp3", 1), ("aac", 1), ("opus", 1)]
)
def test_times_hold_through_pauses_speed_and_codecs(server, format, speed):
    text = "[pause:1s] Dogs [pause:2s] bark."
    audio, [_, *words] = timed_speech(server, text, response_format=format, speed=speed)
    _, [_, *plain] = timed_speech(server, text, response_format="wav", speed=speed)
    reference, _ = timed_speech(server, text, response_format="wav", speed=speed)

    def onset(data, after):
        loud = np.abs(samples_of(data)[int(after * 16_000) :]) > 0.05
        return after + loud.argmax() / 16_000

    gap = words[0]["end"] + 1
    assert words[2]["start"] - words[0]["end"] > 2
    for at, after in ((0, 0), (2, gap)):
        assert words[at]["start"] == pytest.approx(onset(audio, after), abs=0.1 / speed)
        later = onset(audio, after) - onset(reference, after)
        assert words[at]["start"] - plain[at]["start"] == pytest.approx(later, abs=0.01)


@pytest.mark.parametrize("text", ["!", "🙂 <b>", "word " * 120, "a" * 600, "x; y ;; % z"])
def test_odd_text_still_gives_every_word_once(server, text):
    _, words = timed_speech(server, text, speed=4)
    assert [word["word"] for word in words] == text.split()


def test_timestamps_need_events(server):
    reply = server.http.post(ROUTE, json={"input": "Hi.", "timestamps": True})
    assert "stream_format sse" in error_of(reply, 400)["message"]


@pytest.mark.parametrize(
    ("format", "given", "bits"),
    [
        ("mp3", 128_000, 128_000),
        ("mp3", "32k", 32_000),
        ("opus", 16, 16_000),
        ("aac", 32_000, 32_000),
    ],
)
def test_bitrate_sets_the_size(server, format, given, bits):
    text = "The weather is cold today and we will all stay at home until the evening."
    body = {"input": text, "response_format": format, "bitrate": given}
    audio = server.http.post(ROUTE, json=body).raise_for_status().content
    assert 8 * len(audio) / (len(samples_of(audio)) / 16_000) == pytest.approx(bits, rel=0.25)


@pytest.mark.parametrize(
    ("format", "bitrate", "advice"),
    [
        ("mp3", 320_000, "160000"),
        ("opus", 2, "6000 to"),
        ("wav", 64, "use mp3"),
        ("aac", "high", "64k"),
    ],
)
def test_a_bitrate_that_the_format_lacks_is_refused(server, format, bitrate, advice):
    body = {"input": "Hi.", "response_format": format, "bitrate": bitrate}
    error = error_of(server.http.post(ROUTE, json=body), 400)
    assert error["param"] == "bitrate"
    assert advice in error["message"]
