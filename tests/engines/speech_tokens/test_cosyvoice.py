"""Compares the codec with s3tokenizer and CosyVoice's own code, on the published weights if given.

COSYVOICE_CODE names a checkout with its submodule, and COSYVOICE_MODEL the folder of the weights.
"""

import base64
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness.audio import SENTENCE, decoded, samples_of, wer
from benchmarks.harness.server import only, serve
from speechgate.audio.mel import log_mel, scaled
from speechgate.core.errors import StartupError
from speechgate.core.speech_tokens.codec import CodecJob
from speechgate.engines.runtime.devices import Device
from speechgate.engines.speech_tokens.cosyvoice import decoder
from speechgate.engines.speech_tokens.cosyvoice.family import CosyVoice
from tests.support.token_models import write_graphs

pytestmark = pytest.mark.slow

DETOKENIZE = "/v1/audio/detokenize"


def folder_in(variable):
    if not os.environ.get(variable):
        pytest.skip(f"needs {variable}")
    return Path(os.environ[variable]).resolve()


@pytest.mark.parametrize("length", [700, 48_159, 16_000 * 70 + 3])
def test_the_spectrogram_and_the_merge_of_windows_are_s3tokenizers(spoken, tmp_path, length):
    import s3tokenizer
    import torch

    samples = np.resize(samples_of(spoken), length) * np.linspace(1, 0.01, length, dtype=np.float32)
    blocks = np.split(samples, [90, 650, *range(20_000, length, 80_000)])
    theirs = s3tokenizer.log_mel_spectrogram(torch.from_numpy(samples)).numpy()
    mel = np.concatenate([*log_mel(blocks, 128)], axis=1)
    np.testing.assert_allclose(scaled(mel, mel.max()), theirs, atol=1e-3)

    codec = CosyVoice(write_graphs(tmp_path), False, None, Device(1))
    windows = [
        codec.tokenize_window(theirs[:, at : at + 3000]) for at in range(0, theirs.shape[1], 2600)
    ]
    [ours] = codec.run([CodecJob(codec.tokenize(lambda: blocks))])
    np.testing.assert_allclose(ours, s3tokenizer.merge_tokenized_segments(windows, 4, 25), atol=1)


def test_a_models_config_cannot_run_other_code(tmp_path):
    (config := tmp_path / "c.yaml").write_text("flow: !apply:os.getcwd []\n")
    with pytest.raises(StartupError, match="getcwd"):
        decoder.build(config)


@contextmanager
def serving(model, tmp_path, **others):
    config = tmp_path / "speechgate.toml"
    code = folder_in("COSYVOICE_CODE")
    config.write_text(f'[[speech_tokens]]\nmodel = "{model}"\ncosyvoice = "{code}"\n')
    with serve(*only(**others), f"--config={config}") as server:
        yield server


def test_decoding_runs_on_the_real_classes_with_random_weights(tmp_path, spoken):
    import torch

    code = folder_in("COSYVOICE_CODE")
    config = (code / "examples/libritts/cosyvoice2/conf/cosyvoice2.yaml").read_text()
    config = re.sub(r"\b(num_blocks|n_blocks|num_mid_blocks): \d+", r"\1: 1", config)
    (tmp_path / decoder.CONFIG).write_text(
        config.replace("base_channels: 512", "base_channels: 32")
    )
    decoder.import_code(code)
    for name, module in decoder.build(tmp_path / decoder.CONFIG).items():
        if name in ("flow", "hift"):
            torch.save(module.state_dict(), tmp_path / f"{name}.pt")

    with serving(write_graphs(tmp_path), tmp_path) as server, ThreadPoolExecutor() as pool:
        text = server.http.post("/v1/audio/tokenize", files={"file": spoken}).json()["text"]
        voice = {"reference": base64.b64encode(spoken).decode()}
        jobs = [
            (1, "pcm", {"tokens": [6560]}),
            (text.count("<"), "flac", {"text": text} | voice),
            (265, "pcm", {"tokens": [*range(265)]}),
            (520, "wav", {"tokens": [*range(520)], "stream": False} | voice),
        ]

        def sound(job):
            reply = server.http.post(DETOKENIZE, json=job[2] | {"response_format": job[1]})
            assert reply.status_code == 200, reply.text + server.log
            return decoded(reply.content, job[1])

        for job, samples in zip(jobs, pool.map(sound, jobs), strict=True):
            assert len(samples) == 960 * job[0]
            assert np.abs(samples).max() > 0


def test_with_the_published_weights_speech_survives_the_round_trip(tmp_path, spoken):
    with serving(folder_in("COSYVOICE_MODEL"), tmp_path, stt="openai/whisper-base") as server:
        text = server.http.post("/v1/audio/tokenize", files={"file": spoken}).json()["text"]
        audio = server.http.post(DETOKENIZE, data={"tokens": text}, files={"reference": spoken})
        heard = server.http.post("/v1/audio/transcriptions", files={"file": audio.content})
    assert wer(SENTENCE, heard.json()["text"]) < 0.25
