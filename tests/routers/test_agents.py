"""LiveKit's and Pipecat's own OpenAI clients, run in their environment."""

import json
import subprocess

import pytest

from benchmarks.harness.audio import wer
from tests.support.outside import ROOT, program

pytestmark = [pytest.mark.slow, pytest.mark.agents]

TEXT = "The weather is cold today so please close the door."  # one turn: it has no pause


@pytest.mark.parametrize(
    ("client", "ways"),
    [
        ("livekit", {"gpt-4o-mini-tts", "tts-1", "whisper-1", "realtime"}),
        ("pipecat", {"http", "realtime", "server_vad"}),
    ],
)
def test_a_voice_agents_client_speaks_and_hears(server, client, ways):
    script = ROOT / f"tests/support/agents/with_{client}.py"
    command = [program(".venv/agents/bin/python"), script, server.url, TEXT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    heard = json.loads(result.stdout.splitlines()[-1])
    assert heard.keys() == ways
    assert all(wer(TEXT, text) < 0.35 for text in heard.values()), heard
