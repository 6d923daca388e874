"""Manifests as other tools write them, and streams as other servers send them."""

import json

import httpx
import numpy as np
import pytest

from benchmarks.harness.audio import samples_of, wav
from speechgate.app.bench.clients import TranscriptionClient
from speechgate.app.bench.samples import Sample, read_samples
from speechgate.core.errors import StartupError

STAIRS = np.sin(np.arange(64_000) / 5, dtype=np.float32) * np.repeat([0.1, 0.2, 0.4, 0.8], 16_000)


def read(folder, text):
    (folder / "long.wav").write_bytes(wav(STAIRS))
    (folder / "manifest.json").write_text(text)
    return read_samples([folder / "manifest.json"])


def entry(**fields):
    return {"audio_filepath": "long.wav", "text": "words", **fields}


@pytest.mark.parametrize(
    ("fields", "start", "end"),
    [
        ({"offset": 1, "duration": 2}, 1, 3),
        ({"offset": 0, "duration": "1.5"}, 0, 1.5),
        ({"offset": 3.0}, 3, 4),
        ({"duration": 3.9}, 0, 4),
    ],
)
def test_an_offset_and_a_duration_choose_the_part_to_send(tmp_path, fields, start, end):
    [sample] = read(tmp_path, json.dumps(entry(**fields)))
    assert sample.seconds == end - start
    expected = STAIRS[int(start * 16_000) : int(end * 16_000)]
    np.testing.assert_allclose(samples_of(sample.path.read_bytes()), expected, atol=2e-3)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_reads_like_json_lines(tmp_path, indent):
    entries = [entry(), entry(text="more")]
    lines = read(tmp_path, "\n".join(map(json.dumps, entries)))
    assert [each.text for each in lines] == ["words", "more"]
    assert read(tmp_path, json.dumps(entries, indent=indent)) == lines


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([entry(), entry(offset=9)], "Entry 2 .* past the end"),
        ([entry(offset="0:01")], "Entry 1 .* not in seconds"),
        ([entry(offset=-1)], "not in seconds"),
        (["long.wav"], "Entry 1 .* not a JSON object"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, entries, message):
    with pytest.raises(StartupError, match=message):
        read(tmp_path, json.dumps(entries))


def test_a_streamed_transcript_may_hold_unicode_line_breaks(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(wav(STAIRS))
    events = 'data: {"delta": "one\u2028two"}\r\n\r\ndata: {"delta": " three"}'.encode()
    headers = {"content-type": "text/event-stream"}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=events, headers=headers))
    with httpx.Client(base_url="http://test", transport=transport) as http:
        outcome = TranscriptionClient(http, stream=True).send(Sample(path, 4))
    assert outcome.text == "one\u2028two three"
