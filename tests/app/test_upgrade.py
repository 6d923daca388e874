"""A config and a cache that an older release made still start, offline."""

import subprocess

import pytest

from benchmarks.harness.audio import SENTENCE, wer
from benchmarks.harness.server import COMMAND, environment, serve
from tests.support.outside import ROOT

CONFIG = """\
speech_tokens = "none"

[[stt]]
model = "openai/whisper-tiny"
aliases = ["fast"]
beam_size = 2

[[tts]]
model = "rhasspy/piper-voices"
engine = "piper"

[[embedding]]
model = "sentence-transformers/all-MiniLM-L6-v2"
precision = "float32"
"""


@pytest.mark.slow
@pytest.mark.parametrize("release", ["dfdf4d0", "185e3bf"])
def test_what_an_older_release_pulled_is_served_offline(tmp_path, release):
    archive = subprocess.run(
        ["git", "archive", release, "speechgate"], cwd=ROOT, stdout=subprocess.PIPE
    )
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    (config := tmp_path / "speechgate.toml").write_text(CONFIG)
    home = {"HF_HOME": str(tmp_path / "home")}
    pull = [*COMMAND, "pull", "--device=cpu", f"--config={config}"]
    subprocess.run(pull, cwd=tmp_path, env=environment(**home), check=True)

    with serve(f"--config={config}", env=home | {"HF_HUB_OFFLINE": "1"}) as server:
        post = server.http.post
        speech = post("/v1/audio/speech", json={"input": SENTENCE, "voice": "ash"})
        man = "john" if release == "dfdf4d0" else "bryce"  # the older one did not download bryce
        assert speech.headers["x-speech-voices"] == f"en_US-{man}-medium"
        form = {"files": {"file": speech.content}, "data": {"model": "fast"}}
        assert wer(SENTENCE, post("/v1/audio/transcriptions", **form).json()["text"]) < 0.35
        assert (
            len(post("/v1/embeddings", json={"input": "a"}).json()["data"][0]["embedding"]) == 384
        )
        ranked = post("/v1/rerank", json={"query": "a cat", "documents": ["a tax", "my cat"]})
        assert ranked.json()["results"][0]["index"] == 1
