"""A whole voice assistant behind one base URL, with a real LLM server."""

import base64

import numpy as np
import openai
import pytest

from benchmarks.harness.audio import stock_speech, wav, wer
from benchmarks.harness.llm import MODEL, real_llm
from benchmarks.harness.server import serve
from tests.support.server import STEADY

pytestmark = pytest.mark.slow

QUESTION = "What is the capital of France?"
ASKED = {"model": MODEL, "max_tokens": 20, "temperature": 0}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    config = tmp_path_factory.mktemp("chat") / "speechgate.toml"
    with real_llm() as url:
        config.write_text(f'stt = "openai/whisper-base"\n[[chat]]\nurl = "{url}"\n')
        with serve(f"--config={config}", command=STEADY) as server:
            yield server


@pytest.fixture(scope="module")
def sdk(gateway):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0)


def test_text_is_answered_plain_and_streamed_and_counted(gateway, sdk):
    assert MODEL in [model.id for model in sdk.models.list()]
    messages = [{"role": "user", "content": QUESTION}]
    plain = sdk.chat.completions.create(messages=messages, **ASKED)
    chunks = sdk.chat.completions.create(messages=messages, stream=True, **ASKED)
    text = plain.choices[0].message.content
    assert "Paris" in text
    assert "".join(each.choices[0].delta.content or "" for each in chunks).strip() == text.strip()
    assert gateway.metric("chat_tokens_total", kind="prompt") == 2 * plain.usage.prompt_tokens
    assert gateway.metric("chat_tokens_per_second_count", model=MODEL) == 2


def test_a_response_is_relayed_plain_and_streamed_and_counted(gateway, sdk):
    before = gateway.metric("chat_tokens_total", kind="prompt")
    asked = {"model": "gpt-5", "input": QUESTION, "max_output_tokens": 20, "temperature": 0}
    plain = sdk.responses.create(**asked)
    events = list(sdk.responses.create(stream=True, **asked))
    assert "Paris" in plain.output_text
    assert "Paris" in "".join(e.delta for e in events if e.type == "response.output_text.delta")
    assert plain.model == events[-1].response.model == MODEL
    counted = gateway.metric("chat_tokens_total", kind="prompt") - before
    assert counted == 2 * plain.usage.input_tokens


def test_a_spoken_question_gets_a_spoken_answer(sdk):
    audio = {"data": base64.b64encode(stock_speech(QUESTION)).decode(), "format": "wav"}
    chunks = sdk.chat.completions.create(
        messages=[{"role": "user", "content": [{"type": "input_audio", "input_audio": audio}]}],
        modalities=["text", "audio"],
        audio={"voice": "ash", "format": "pcm16"},
        stream=True,
        **ASKED,
    )
    deltas = [each.to_dict()["choices"][0]["delta"].get("audio", {}) for each in chunks]
    transcript = "".join(each.get("transcript", "") for each in deltas)
    sound = b"".join(base64.b64decode(each.get("data", "")) for each in deltas)
    file = wav(np.frombuffer(sound, "<i2") / 32768, 24_000)
    assert "Paris" in transcript
    assert wer(transcript, sdk.audio.transcriptions.create(model="whisper-1", file=file).text) < 0.4
