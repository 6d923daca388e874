"""Parakeet against transformers, on a random checkpoint and on the published weights."""

import numpy as np
import pytest

from benchmarks.harness.audio import samples_of, stock_speech, wer
from speechgate.audio.mel import HOP
from speechgate.engines.runtime.devices import Device
from speechgate.engines.stt.parakeet.engine import Parakeet
from speechgate.engines.stt.parakeet.files import DEFAULT_MODEL, prepare
from speechgate.engines.stt.parakeet.network import Encoding
from speechgate.engines.stt.parakeet.onnx_network import OnnxNetwork
from tests.support.helpers import clip_of, recognize
from tests.support.parakeet import BINS, DECODER, write_checkpoint

pytestmark = pytest.mark.slow
CPU = Device(2)
TEXTS = (
    "The birch canoe slid on the smooth planks.",
    "Glue the sheet to the dark blue background. It is easy to tell the depth of a well.",
    "Good morning.",
)


def test_the_int8_graphs_follow_a_checkpoint_with_biases(tmp_path, cache_home, spoken):
    import torch
    from transformers import ParakeetFeatureExtractor, ParakeetForTDT

    folder, samples = write_checkpoint(tmp_path / "parakeet"), np.tile(samples_of(spoken), 3)
    inputs = ParakeetFeatureExtractor(BINS)(samples, sampling_rate=16_000, return_tensors="pt")

    files, tokens = prepare(str(folder), CPU, None, on_torch=False), [53, 4, 30, 7]
    with torch.inference_mode():
        output = ParakeetForTDT.from_pretrained(folder)(
            **inputs, decoder_input_ids=torch.tensor([tokens])
        )
    network = OnnxNetwork(files.onnx, files.config, CPU.threads)
    mel, clip = network.spectrogram(samples, HOP), Encoding(samples, HOP)
    assert mel == pytest.approx(inputs.input_features[0, :-1].numpy(), abs=2e-3)
    while not clip.done:
        network.encode([clip])
    expected = output.pooler_output[0, : len(clip.values)].numpy()
    assert np.linalg.norm(clip.values - expected, axis=1).max() < 0.1 * DECODER**0.5

    state = np.zeros((1, 4 * DECODER), np.float32)
    for at, token in enumerate(tokens):
        scores = network.decode(expected[5:6], np.array([token]), state, candidates=10)
        logits, state = output.logits[0, 5, at], scores.states
        logprobs = logits[:54].log_softmax(0).numpy()
        assert scores.logprobs[0] == pytest.approx(logprobs[scores.tokens[0]], abs=0.03)
        assert scores.durations[0] == pytest.approx(logits[54:].log_softmax(0).numpy(), abs=0.03)


@pytest.fixture(scope="module")
def reference():
    """Each clip, with the text and the tokens' start times that transformers gives it."""
    from transformers import AutoProcessor, ParakeetForTDT

    folder = prepare(DEFAULT_MODEL, CPU, None, on_torch=True).folder
    processor, model = AutoProcessor.from_pretrained(folder), ParakeetForTDT.from_pretrained(folder)
    rows = []
    for samples in (samples_of(stock_speech(text)) for text in TEXTS):
        inputs = processor(samples, sampling_rate=16_000)
        found = model.generate(**inputs, return_dict_in_generate=True)
        [text], [times] = processor.decode(
            found.sequences, durations=found.durations, skip_special_tokens=True
        )
        starts = [times[0], *(each for each in times[1:] if each["token"].startswith(" "))]
        rows.append((clip_of(samples), text, [each["start"] for each in starts]))
    return rows


@pytest.mark.parametrize("on_torch", [True, False], ids=["torch", "int8"])
def test_the_published_model_gives_transformers_words_and_times(reference, on_torch):
    engine = Parakeet(prepare(DEFAULT_MODEL, CPU, None, on_torch), CPU, len(TEXTS), ())
    # All three start together, so on torch they share the decoder's batches, and two the encoder's.
    found = recognize(engine, *(clip for clip, _, _ in reference))
    for ours, (_, text, starts) in zip(found, reference, strict=True):
        assert ours.text.strip() == text if on_torch else wer(text, ours.text) == 0
        tolerance = 1e-6 if on_torch else 0.161
        assert [word.start for word in ours.words] == pytest.approx(starts, abs=tolerance)
        assert ours.language == "en"
