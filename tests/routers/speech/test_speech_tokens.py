"""Tokenizing on a generated graph, and the checks that come before decoding."""

import numpy as np
import pytest

from benchmarks.harness.audio import samples_of, silence, wav
from benchmarks.harness.server import only, run, serve
from speechgate.audio.mel import log_mel, scaled
from speechgate.core.models import ModelTask
from speechgate.core.tts.synthesizer import AudioChunk
from speechgate.engines.runtime.devices import Device
from speechgate.engines.speech_tokens.cosyvoice.family import CosyVoice
from tests.support.helpers import error_of
from tests.support.rig import offer, rigged
from tests.support.token_models import write_graphs

TOKENIZE, DETOKENIZE = "/v1/audio/tokenize", "/v1/audio/detokenize"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_graphs(tmp_path_factory.mktemp("cosyvoice"))


@pytest.fixture(scope="module")
def tokenizer(folder):
    with serve(*only(), f"--speech-tokens={folder}") as server:
        yield server


def test_it_is_off_unless_a_model_is_configured():
    with rigged() as rig:
        reply = rig.http.post(TOKENIZE, files={"file": wav(silence(1))})
    assert "--speech-tokens" in error_of(reply, 404)["message"]


@pytest.mark.parametrize("seconds", [0.04, 3, 30, 30.04, 53, 56, 87])
def test_every_length_gives_25_ids_a_second_and_windows_join_without_a_seam(
    tokenizer, folder, spoken, seconds
):
    file = wav(np.resize(samples_of(spoken), round(seconds * 16_000)))
    reply = tokenizer.http.post(TOKENIZE, files={"file": file}).json()
    assert (len(reply["tokens"]), reply["rate"]) == (round(25 * seconds), 25)
    assert reply["text"] == "".join(f"<|audio_{id}|>" for id in reply["tokens"])
    mel = np.concatenate([*log_mel([samples_of(file)], 128)], axis=1)
    at_once = CosyVoice(folder, False, None, Device(1)).tokenize_window(scaled(mel, mel.max()))
    np.testing.assert_allclose(reply["tokens"], at_once, atol=1)


@pytest.mark.parametrize(
    ("file", "cause"), [(b"junk" * 99, "not audio"), (wav(silence(0.02)), "shorter")], ids=[0, 1]
)
def test_a_failure_is_never_an_empty_list(tokenizer, file, cause):
    assert cause in error_of(tokenizer.http.post(TOKENIZE, files={"file": file}), 400)["message"]


def test_decoding_says_what_it_needs(tokenizer, folder, tmp_path):
    reply = tokenizer.http.post(DETOKENIZE, json={"tokens": [1]})
    assert "cosyvoice" in error_of(reply, 404)["message"]
    config = tmp_path / "speechgate.toml"
    config.write_text(f'[[speech_tokens]]\nmodel = "{folder}"\ncosyvoice = "nowhere"')
    assert "not a checkout" in run("pull", *only(), f"--config={config}").stderr


class Echo(CosyVoice):
    """Stands in for the decoder, whose code and weights the operator supplies."""

    def render(self, ids, voice):
        self.asked = list(ids), None if voice is None else len(voice)
        yield AudioChunk(np.zeros(960 * len(ids), np.float32), 24_000)


@pytest.fixture(scope="module")
def echo(folder):
    with rigged(max_audio_seconds=60) as rig:
        rig.codec = Echo(folder, False, None, Device(1))
        rig.codec.decodes = True
        offer(rig.core, ModelTask.SPEECH_TOKENS, "echo", rig.codec)
        yield rig


TEXT = "<|begin_of_audio|><|audio_0|> <|audio_6560|><|end_of_audio|>\r\n"


@pytest.mark.parametrize(
    ("request_", "voice"),
    [
        ({"json": {"tokens": [0, 6560], "response_format": "pcm"}}, None),
        ({"json": {"text": TEXT, "response_format": "pcm", "stream": False}}, None),
        ({"data": {"tokens": "[0, 6560]", "response_format": "pcm", "speed": "1"}}, None),
        (
            {
                "data": {"tokens": TEXT, "response_format": "pcm"},
                "files": {"reference": wav(silence(1))},
            },
            16_000,
        ),
    ],
)
def test_either_form_is_taken_as_json_or_in_a_form(echo, request_, voice):
    assert len(echo.http.post(DETOKENIZE, **request_).content) == 2 * 2 * 960
    assert echo.codec.asked == ([0, 6560], voice)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "required"),
        ({"tokens": []}, "empty"),
        ({"tokens": [1, 6561]}, "6561 at position 1"),
        ({"tokens": [-1]}, "-1 at position 0"),
        ({"tokens": "<|audio_7000|>"}, "7000"),
        ({"tokens": "<|audio_1|>hello"}, "hello"),
        ({"tokens": [1.5]}, "whole numbers"),
        ({"tokens": [1] * 1501}, "max_audio_seconds"),
        ({"tokens": [1], "reference": "YWJj"}, "'reference' is not audio"),
    ],
)
def test_bad_tokens_are_named(echo, body, cause):
    assert cause in error_of(echo.http.post(DETOKENIZE, json=body), 400)["message"]
