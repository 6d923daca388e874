"""Alignment and `[replacements]`, through the routes."""

import json

import numpy as np
import pytest

from benchmarks.harness import live
from benchmarks.harness.audio import samples_of, silence, wav
from speechgate.core.stt.recognizer import Hypothesis
from speechgate.text.words import Word, join
from tests.support.helpers import error_of
from tests.support.rig import BlockingRecognizer, rigged

TEXT = "The QUICK, brown fox\njumps over the lazy dög!"


@pytest.fixture(scope="module")
def post(server, spoken):
    late = wav(np.concatenate([silence(2), samples_of(spoken)]))
    return lambda files=None, **fields: server.http.post(
        "/v1/audio/alignments", files={"file": late, **(files or {})}, data=fields
    )


def test_the_callers_words_get_times_and_an_unspoken_passage_a_low_probability(post):
    text = f"{TEXT} Nobody ever reads this part aloud."
    reply = post(text=text).json()
    assert (reply["text"], reply["language"], reply["unmatched"]) == (text, "english", [])
    assert [word["word"] for word in reply["words"]] == text.split()
    said, unsaid = reply["words"][:9], reply["words"][9:]
    assert all(1.8 < word["start"] < word["end"] <= reply["duration"] for word in said)
    assert min(word["probability"] for word in said) > 0.7
    assert max(word["probability"] for word in unsaid) < 0.3


@pytest.mark.parametrize(("format", "encoding"), [("srt", "utf-8-sig"), ("vtt", "utf-16")])
def test_a_text_file_becomes_subtitles(post, format, encoding):
    file = TEXT.replace("\n", "\r\n").encode(encoding)
    reply = post({"text": file}, language="en", response_format=format, max_line_length=25)
    assert reply.text.startswith({"srt": "1\n00:00:0", "vtt": "WEBVTT\n\n00:00:0"}[format])
    assert reply.text.endswith("\nThe QUICK, brown fox\njumps over the lazy dög!\n\n")


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({}, 400, "text"),
        ({"text": " … "}, 400, "text"),
        ({"text": "word, " * 100_000}, 413, "text"),
        ({"files": {"text": b"word " * 500_000}}, 413, "text"),
        ({"files": {"text": "café".encode("latin-1")}}, 400, "text"),
        ({"text": TEXT, "language": "klingon"}, 400, "language"),
        ({"text": TEXT, "response_format": "text"}, 400, "response_format"),
        ({"text": TEXT, "max_lines": 0}, 400, "max_lines"),
        ({"text": TEXT, "files": {"file": b"not audio"}}, 400, "file"),
    ],
)
def test_bad_input_is_refused(post, fields, status, param):
    assert error_of(post(**fields), status)["param"] == param


def test_replacements_reach_files_streams_and_live_turns_but_not_an_aligned_text(spoken):
    class Mishears(BlockingRecognizer):
        def step(self, jobs):
            texts = [" Ask", " Jon", " Smyth", " today."]
            words = [Word(text, at / 2, at / 2 + 0.5) for at, text in enumerate(texts)]
            return [[Hypothesis(join(words), "en", 0, 2, words)] for _ in jobs]

    expected = "Ask John Smith today."
    with rigged(Mishears(), replacements={"jon smyth": "John Smith"}) as rig:

        def post(route="transcriptions", **fields):
            return rig.http.post(f"/v1/audio/{route}", files={"file": spoken}, data=fields)

        assert post().json()["text"] == expected
        assert post(response_format="srt").text.endswith(f"\n{expected}\n\n")
        events = [json.loads(line[6:]) for line in post(stream="true").text.split("\n\n")[:2]]
        assert (events[0]["delta"], events[1]["text"]) == (expected, expected)
        words = post("alignments", text="Ask Jon Smyth today").json()["words"]
        assert [word["word"] for word in words] == ["Ask", "Jon", "Smyth", "today"]
        with live.session(rig.url) as session:
            session.say(live.pcm(spoken, after=1.5))
            assert session.until(live.COMPLETED)["transcript"] == expected
            assert "".join(event["delta"] for event in session.all(live.DELTA)) == expected


def test_text_that_cannot_be_said_in_the_recordings_time_is_refused(post):
    reply = post({"file": wav(silence(2))}, text="word " * 20_000, response_format="srt")
    error = error_of(reply, 400)
    assert error["param"] == "text"
    assert "99,999 characters, which cannot be said in the 2.0 seconds" in error["message"]
