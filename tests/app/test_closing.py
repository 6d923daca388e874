"""Closing an engine frees its weights at once, although the garbage collector is off."""

import gc
import sys
import weakref

import pytest
from onnxruntime import InferenceSession

from speechgate.app.config.settings import Settings
from speechgate.app.loading import models
from tests.support.parakeet import write_checkpoint
from tests.support.speech_models import tiny_coqui

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
NO_MODELS = dict.fromkeys(("stt", "speakers", "tts", "embedding", "rerank"), "none")


def weights():
    """The ONNX sessions and torch tensors that are in memory, by their ids."""
    torch = sys.modules.get("torch")
    kinds = (InferenceSession, *([torch.Tensor] if torch else []))
    return {id(each): each for each in gc.get_objects() if issubclass(type(each), kinds)}


def is_empty(weight):
    return not isinstance(weight, InferenceSession) and (weight.is_meta or weight.numel() < 1000)


def on_torch(model):
    return {"model": str(model), "runtime": "torch"}


@pytest.mark.parametrize(
    ("task", "table"),
    [
        ("stt", lambda _: "openai/whisper-tiny"),
        ("stt", lambda folder: str(write_checkpoint(folder))),
        ("tts", lambda _: "en_US-john-medium"),
        pytest.param("stt", lambda _: on_torch("openai/whisper-tiny"), marks=pytest.mark.slow),
        pytest.param("stt", lambda to: on_torch(write_checkpoint(to)), marks=pytest.mark.slow),
        pytest.param("tts", lambda folder: str(tiny_coqui(folder)), marks=pytest.mark.slow),
        pytest.param("embedding", lambda _: on_torch(MINILM), marks=pytest.mark.slow),
    ],
)
def test_no_weights_outlive_close(task, table, tmp_path):
    settings = Settings(**NO_MODELS | {"device": "cpu", task: table(tmp_path)})
    [load] = models.pull(settings, cores=1).values()
    before, engine = weights(), load()
    engine.warm_up()
    gc.collect()  # as the server does once a model has loaded
    own = [weakref.ref(each) for at, each in weights().items() if at not in before]
    gc.disable()
    try:
        engine.close()
        assert own
        assert not [each for each in own if each() is not None and not is_empty(each())]
    finally:
        gc.enable()
