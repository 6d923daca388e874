"""A session as a voice, on real models and with no LLM."""

import numpy as np
import pytest

from benchmarks.harness.audio import SENTENCE, wav, wer
from benchmarks.harness.conversation import VERBATIM, call, message, said
from tests.support import g711


@pytest.mark.parametrize("format", ["audio/pcm", "audio/pcmu"])
def test_text_is_read_aloud(server, client, format):
    with call(server.url, audio={"output": {"format": {"type": format}, "voice": "ash"}}) as talk:
        response = talk.answer(instructions=VERBATIM, input=[message(SENTENCE)])
    if format == "audio/pcm":
        file = wav(np.frombuffer(talk.audio(), "<i2") / 32768, 24_000)
    else:
        file = wav(g711.decode(talk.audio(), "ulaw"), 8000)
    assert (response["status"], said(response["output"][0])) == ("completed", SENTENCE)
    assert (
        wer(SENTENCE, client.audio.transcriptions.create(model="whisper-1", file=file).text) < 0.3
    )


def test_any_other_response_says_how_to_add_an_llm(server):
    with call(server.url) as talk:
        response = talk.answer(input=[message("Hello?")])
    assert response["status"] == "failed"
    assert "--chat URL" in response["status_details"]["error"]["message"]
