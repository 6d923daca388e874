"""Chat's pass-through, audio and faults, with real speech models and a scripted LLM server."""

import base64
import json
import threading

import openai
import pytest

from benchmarks.harness.audio import SENTENCE, wer
from benchmarks.harness.llm import USAGE, chunk, scripted_llm
from benchmarks.harness.outside import free_port
from benchmarks.harness.server import only, serve, wait_for
from tests.support.helpers import error_of
from tests.support.rig import open_request, recorded, rigged
from tests.support.server import STEADY

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
SPOKEN = {"modalities": ["text", "audio"], "audio": {"voice": "ash", "format": "wav"}}
ANSWER = [chunk(role="assistant"), chunk(content="The weather is cold today.")]
ANSWER += [chunk(content=" Please close the door."), chunk("stop"), USAGE]
SAID = "The weather is cold today. Please close the door."


@pytest.fixture(scope="module")
def llm():
    with scripted_llm() as server:
        yield server


@pytest.fixture(scope="module")
def gateway(llm):
    flags = [*only(stt="openai/whisper-base", tts="en_US-john-medium"), f"--chat={llm.url}"]
    with serve(*flags, "--api-key=callers-key", command=STEADY) as server:
        server.http.headers["authorization"] = "Bearer callers-key"
        yield server


@pytest.fixture(scope="module")
def sdk(gateway):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="callers-key", max_retries=0)


def heard(sdk, audio):
    return sdk.audio.transcriptions.create(model="whisper-1", file=audio).text


def test_without_a_server_the_reply_says_how_to_set_one():
    with rigged() as rig:
        assert (
            "--chat URL" in error_of(rig.http.post(CHAT, json={"messages": HELLO}), 404)["message"]
        )


def test_tools_and_unknown_fields_pass_both_ways_and_the_callers_key_does_not(llm, gateway, sdk):
    assert {"scripted", "other"} < {model.id for model in sdk.models.list()}
    reply = {"choices": [{"message": {"tool_calls": [{"id": "t"}]}}], "timings": {"ms": 3}}
    llm.script = (200, reply)
    body = {"messages": HELLO, "tools": [{"type": "function"}], "min_p": 0.1, "seed": 2**60}
    assert gateway.http.post(CHAT, json=body | {"model": "gpt-4o"}).json() == reply | {
        "model": "scripted"
    }
    assert llm.body == body | {"model": "scripted"}
    assert "callers-key" not in str(llm.headers)
    unknown = gateway.http.post(CHAT, json=body | {"model": "llama"})
    assert "scripted, other" in error_of(unknown, 404)["message"]


@pytest.mark.parametrize("usage", [False, True])
def test_a_stream_passes_through_and_is_measured(llm, gateway, sdk, usage):
    before = gateway.metric("chat_tokens_total", model="other", kind="completion")
    llm.script = [chunk(content="one\u2028"), chunk(content="two"), chunk("stop"), USAGE]
    options = {"stream": True, "stream_options": {"include_usage": usage}}
    chunks = list(sdk.chat.completions.create(model="other", messages=HELLO, **options))
    assert [each.choices[0].delta.content for each in chunks[:2]] == ["one\u2028", "two"]
    assert len(chunks) == 3 + usage
    assert gateway.metric("chat_tokens_total", model="other", kind="completion") == before + 3
    assert gateway.metric("chat_tokens_per_second_count", model="other")
    assert gateway.metric("first_output_seconds_count", operation="chat", model="other")


def test_audio_goes_in_and_out_and_its_id_carries_the_next_turn(llm, gateway, sdk, spoken):
    llm.script = ANSWER
    audio = {"data": base64.b64encode(spoken).decode(), "format": "wav"}
    asked = {"role": "user", "content": [{"type": "input_audio", "input_audio": audio}]}
    reply = sdk.chat.completions.create(model="gpt-audio", messages=[asked], **SPOKEN)
    assert wer(SENTENCE, llm.body["messages"][0]["content"]) < 0.25
    assert not llm.body.keys() & SPOKEN.keys()
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    said = reply.choices[0].message.audio
    assert (said.transcript, reply.usage.total_tokens) == (SAID, 8)
    assert wer(SAID, heard(sdk, base64.b64decode(said.data))) < 0.35
    for model in ("openai/whisper-base", "en_US-john-medium"):
        assert gateway.metric("real_time_factor_count", operation="chat", model=model)

    with rigged(chat=llm.url) as other_replica:
        earlier = {"role": "assistant", "audio": {"id": said.id}}
        other_replica.http.post(CHAT, json={"messages": [earlier], "stream": True})
    assert llm.body["messages"] == [{"role": "assistant", "content": SAID}]


def test_a_sentence_is_spoken_while_the_llm_is_still_writing(llm, sdk):
    llm.script = [*ANSWER[:2], go_on := threading.Event(), *ANSWER[2:]]
    with sdk.chat.completions.stream(model="gpt-audio", messages=HELLO, **SPOKEN) as stream:
        chunks = []
        for event in (each for each in stream if each.type == "chunk"):
            chunks.append(event.chunk.to_dict()["choices"][0])
            if "data" in chunks[-1]["delta"].get("audio", {}):
                go_on.set()
        said = stream.get_final_completion().choices[0].message.audio
    assert said.transcript == SAID
    assert wer(SAID, heard(sdk, base64.b64decode(said.data, validate=True))) < 0.35
    assert [each["finish_reason"] for each in chunks if each["finish_reason"]] == ["stop"]
    assert chunks[-2]["delta"]["audio"].keys() == {"expires_at"}


def test_an_answer_of_tool_calls_alone_is_put_together_and_has_no_audio(llm, sdk):
    call = {"index": 0, "id": "t", "type": "function", "function": {"name": "f", "arguments": "{"}}
    rest = {"index": 0, "type": "function", "function": {"arguments": "}"}}
    llm.script = [chunk(tool_calls=[call]), chunk("tool_calls", tool_calls=[rest])]
    [choice] = sdk.chat.completions.create(model="gpt-audio", messages=HELLO, **SPOKEN).choices
    whole = {"id": "t", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert [each.to_dict() for each in choice.message.tool_calls] == [whole]
    assert (choice.finish_reason, choice.message.audio) == ("tool_calls", None)


def test_tool_calls_that_share_an_index_stay_apart(llm, sdk):
    calls = [
        {"id": id, "type": "function", "function": {"name": id, "arguments": "{}"}} for id in "fg"
    ]
    llm.script = [*(chunk(tool_calls=[each | {"index": 0}]) for each in calls), chunk("tool_calls")]
    [choice] = sdk.chat.completions.create(model="gpt-audio", messages=HELLO, **SPOKEN).choices
    assert [each.to_dict() for each in choice.message.tool_calls] == calls


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"content": [{"type": "input_audio"}]}]}, "content[0].input_audio.data"),
        (
            {"messages": [{"content": [{"type": "input_audio", "input_audio": {"data": "YWJj"}}]}]},
            "is not audio",
        ),
        ({"messages": [{"role": "assistant", "audio": {"id": "audio_abc"}}]}, "not an id"),
        ({"modalities": ["audio"], "audio": {"voice": "nobody"}}, "nobody"),
        ({"modalities": ["audio"], "n": 2}, "'n'"),
        ({"seed": 10**30}, "cannot be passed on"),
    ],
)
def test_bad_requests_never_reach_the_llm(llm, gateway, fields, cause):
    llm.body = None
    reply = gateway.http.post(CHAT, json={"messages": HELLO} | fields)
    assert cause in error_of(reply, 400)["message"]
    assert llm.body is None


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("script", "status", "cause"),
    [
        ((400, {"error": {"message": "context too long"}}), 400, "context too long"),
        ((401, {"error": "bad key llm-key"}), 502, "api_key"),
        ((429, {"detail": "busy"}), 429, "busy"),
        ((500, b"crashed with llm-key"), 502, "crashed"),
        ((200, b"<html>"), 502, "LLM server at 127.0.0.1"),
        ((200, b"<html>"), 502, "Check its url"),
        (["hang"], 504, "0.3 s"),
    ],
)
def test_the_llms_failures_become_clear_errors(llm, script, status, cause, stream):
    llm.script = script
    timeout = 0.3 if status == 504 else 60
    with rigged(chat={"url": llm.url, "api_key": "llm-key", "timeout": timeout}) as rig:
        reply = rig.http.post(CHAT, json={"messages": HELLO, "stream": stream})
    assert cause in error_of(reply, status)["message"]
    assert "llm-key" not in reply.text
    assert llm.headers["authorization"] == "Bearer llm-key"


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "out of memory"}}]])
@pytest.mark.parametrize("options", [{}, SPOKEN])
def test_a_stream_that_stops_short_is_never_a_clean_end(llm, sdk, ending, options):
    llm.script = [*ANSWER[:2], *ending]
    with pytest.raises(openai.APIError, match="LLM server"):
        list(sdk.chat.completions.create(model="other", messages=HELLO, stream=True, **options))


@pytest.mark.parametrize("options", [{}, {"stream": True}, SPOKEN])
def test_hanging_up_closes_the_request_to_the_llm(llm, options):
    llm.script, llm.body = ["hang"], None
    llm.hung_up.clear()
    with rigged(chat=llm.url) as rig:
        with open_request(rig, json.dumps({"messages": HELLO} | options).encode(), path=CHAT):
            wait_for(lambda: llm.body)
            assert not llm.hung_up.is_set()
        assert llm.hung_up.wait(20)


def test_a_server_that_starts_after_the_gateway_is_found():
    port = free_port()
    with rigged(chat=f"http://127.0.0.1:{port}/v1/") as rig:
        assert [each["id"] for each in rig.http.get("/v1/models").json()["data"]] == ["held"]
        reply = rig.http.post(CHAT, json={"messages": HELLO})
        assert "cannot be reached" in error_of(reply, 502)["message"]
        with scripted_llm(port) as late:
            late.script = (200, {"choices": [{}]})
            wait_for(lambda: rig.http.post(CHAT, json={"messages": HELLO}).is_success, every=0.2)
        assert recorded(rig, "ok")["model"] == "scripted"
