"""The transcription form: its size limit, and word times in a plain JSON reply."""

import json

import pytest
from starlette.datastructures import FormData

from benchmarks.harness.audio import words
from speechgate.core.errors import InvalidRequestError, TooLargeError
from speechgate.routers.transcription.form import parse_form

HUGE = "a" * 4_000_000


@pytest.mark.parametrize(
    "fields",
    [
        [("keywords[]", HUGE)] * 100,
        [("keywords[]", "a" * 1000)] * 900,
        [("keywords", json.dumps([0] * 1_000_000))],
        [("languages", "en," * 1_000_000)],
        [("language", "-" * 4_000_000)],
        [("chunking_strategy", json.dumps({"a": [0] * 1_000_000}))],
    ],
)
def test_a_form_with_too_much_text_is_refused_before_it_is_parsed(fields):
    with pytest.raises(TooLargeError, match="200,000 characters") as refusal:
        parse_form(FormData(fields))
    assert refusal.value.param == fields[0][0].removesuffix("[]")


def test_a_long_list_of_wrong_items_is_refused_at_the_first():
    with pytest.raises(InvalidRequestError, match=r"keywords\[0\]") as refusal:
        parse_form(FormData([("keywords", json.dumps([0] * 50_000))]))
    assert refusal.value.__context__.error_count() == 1


def test_a_long_prompt_speaker_references_and_unknown_fields_are_outside_the_limit():
    fields = [("prompt", HUGE + "end"), ("other", HUGE), ("known_speaker_names[]", "Ann")]
    form = parse_form(FormData(fields + [("known_speaker_references[]", HUGE)] * 4))
    assert form.options(translate=False).prompt == HUGE[:199_997] + "end"
    assert form.speaker(0) == "A"


def test_word_times_come_with_json_as_vercels_ai_sdk_asks_for_them(server, spoken):
    def post(**fields):
        fields |= {"timestamp_granularities[]": "word", "model": "gpt-4o-transcribe"}
        return server.http.post("/v1/audio/transcriptions", files={"file": spoken}, data=fields)

    reply = post(response_format="json").json()
    assert words(" ".join(word["word"] for word in reply["words"])) == words(reply["text"])
    assert 0 <= reply["words"][0]["start"] < reply["words"][-1]["end"] <= reply["duration"]
    assert (reply["language"], "segments" in reply) == ("english", False)
    events = post(response_format="json", stream="true").text.split("data: ")
    [done] = [json.loads(each) for each in events if "transcript.text.done" in each]
    assert done["words"] == reply["words"]
