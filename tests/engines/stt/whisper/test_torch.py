"""Whisper on torch, on a CPU: against transformers on real weights, and the GPU's own paths."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.harness.audio import SENTENCE, manifest, samples_of, stock_speech, wer
from benchmarks.harness.server import run, serve
from speechgate.audio.mel import padded_log_mel
from speechgate.engines.runtime import cuda
from speechgate.engines.runtime.devices import GIB, Device
from speechgate.engines.stt.whisper.engine import Whisper
from speechgate.engines.stt.whisper.files import prepare
from speechgate.engines.stt.whisper.vocabulary import Vocabulary
from tests.support.cuda_graphs import RecordedGraphs
from tests.support.helpers import UNCUT, clip_of, load_whisper, recognize, varied_clips

pytestmark = pytest.mark.slow

TINY = "openai/whisper-tiny"
OTHERS_OFF = "--tts=none", "--embedding=none", "--rerank=none"
LOOPING = 120
"""More tokens than any of the recordings needs."""


@pytest.fixture(scope="module")
def engine():
    return load_whisper(TINY, "torch", beam_size=1)


@pytest.fixture(scope="module")
def reference(whisper_tiny):
    """Greedy decoding by transformers: the tokens, and the log-probability of each."""
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    model = WhisperForConditionalGeneration.from_pretrained(whisper_tiny)
    processor, vocabulary = WhisperProcessor.from_pretrained(whisper_tiny), Vocabulary(whisper_tiny)

    def generate(samples, prompt=None, **options):
        mel = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
        if prompt:
            options["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt")
        options |= {"return_dict_in_generate": True, "output_scores": True}
        found = model.generate(mel, suppress_tokens=vocabulary.suppressed, **options)
        ids = found.sequences[0, -len(found.scores) : -1]
        logprobs = torch.cat(found.scores).log_softmax(-1)[range(len(ids)), ids]
        return ids.tolist(), logprobs.tolist()

    return generate


def assert_same_tokens(hypothesis, expected):
    ids, logprobs = expected
    tokens = [token for word in hypothesis.words for token in word.tokens]
    assert [token.id for token in tokens] == ids
    assert [token.logprob for token in tokens] == pytest.approx(logprobs, abs=2e-3)


@pytest.mark.parametrize("prompt", ["", "Foxes and dogs, as told by Dr. Quill."])
def test_it_writes_transformers_tokens_with_their_probabilities(engine, reference, spoken, prompt):
    samples = samples_of(spoken)
    [ours] = recognize(engine, clip_of(samples, engine.languages, timed=True, prompt=prompt))
    assert_same_tokens(ours, reference(samples, prompt))


@pytest.mark.parametrize("task", ["transcribe", "translate"])
def test_it_detects_and_translates_real_speech_as_transformers_does(
    engine, reference, data, task, monkeypatch
):
    # A clip that loops is retried by sampling, which would give another result on each run.
    seeded = np.random.default_rng(0)
    monkeypatch.setattr(np.random, "default_rng", lambda *_: seeded)
    rows = {row["language"]: row for row in manifest(data / "multilingual")[::-1]}
    speech = [samples_of(row["path"].read_bytes()) for row in rows.values()]
    options = {"timed": True, "translate": task == "translate"}
    clips = [clip_of(samples, engine.languages, UNCUT, **options) for samples in speech]
    matched = 0
    for samples, ours in zip(speech, recognize(engine, *clips), strict=True):
        theirs = reference(samples, task=task, max_new_tokens=LOOPING + 1)
        if len(theirs[0]) < LOOPING:
            assert_same_tokens(ours, theirs)
            matched += 1
        else:  # transformers has no retry guard, so it repeats a phrase until it is stopped
            assert ours.token_count < LOOPING
    assert matched > 0.7 * len(speech)


def test_its_spectrogram_is_that_of_the_other_runtimes(engine, spoken):
    import torch

    samples = samples_of(spoken)
    padded = torch.from_numpy(np.pad(samples, (0, 160_000 - len(samples))))
    ours = engine._runtime._network._model.log_mel(padded[None])[0]
    np.testing.assert_allclose(ours, padded_log_mel(samples, 160_000, 80), atol=1e-3)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_sixteen_bits_hear_the_same_words(engine, spoken, precision):
    files, clip = prepare(TINY, Device(2), precision, "torch"), clip_of(samples_of(spoken))
    half = Whisper(files, Device(2), short_windows=True)
    assert wer(recognize(engine, clip)[0].text, recognize(half, clip)[0].text) < 0.15


def test_the_padded_passes_that_a_gpu_replays_give_the_same_results(spoken, monkeypatch):
    class Pretend(Device):
        name = "cpu"

    monkeypatch.setattr("speechgate.engines.stt.whisper.torch.network.CudaGraphs", RecordedGraphs)
    monkeypatch.setattr(cuda, "free_bytes", lambda index: 0.4 * GIB)
    card, eager = Pretend(2, cuda.Gpu("Fake 100", GIB, [])), load_whisper(TINY, "torch")
    engine = Whisper(prepare(TINY, card, "float32", "torch"), card)
    clips = varied_clips(engine, samples_of(spoken))[: engine.slots]
    assert 3 < engine.slots < 8
    for _ in range(2):  # the second time, every slot holds what another row left there
        clips.reverse()
        for ours, theirs in zip(recognize(engine, *clips), recognize(eager, *clips), strict=True):
            assert (ours.text, ours.language) == (theirs.text, theirs.language)
            assert [w.start for w in ours.words] == [w.start for w in theirs.words]


def test_slots_that_do_not_fit_in_memory_name_the_setting(tmp_path):
    (config := tmp_path / "speechgate.toml").write_text(
        f'[[stt]]\nmodel = "{TINY}"\nruntime = "torch"\nbatch_size = 100_000_000'
    )
    result = run("serve", "--port=0", *OTHERS_OFF, f"--config={config}")
    assert (result.returncode, "smaller model or batch_size" in result.stderr) == (1, True)


def test_it_serves_over_http(tmp_path):
    (config := tmp_path / "speechgate.toml").write_text(
        '[[stt]]\nmodel = "openai/whisper-base"\nruntime = "torch"'
    )
    texts = [SENTENCE, "The weather is cold today.", "Please open the second window."] * 2
    with serve(*OTHERS_OFF, f"--config={config}") as server:

        def transcribe(text):
            form = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
            files = {"file": stock_speech(text)}
            return server.http.post("/v1/audio/transcriptions", files=files, data=form).json()

        alone = [transcribe(text) for text in texts[:3]] * 2
        with ThreadPoolExecutor(len(texts)) as pool:
            together = list(pool.map(transcribe, texts))
        assert "on cpu in float32, with torch" in server.log
    for text, first, second in zip(texts, alone, together, strict=True):
        assert wer(text, first["text"]) < 0.25
        assert (first["text"], first["language"]) == (second["text"], "english")
        assert len(first["words"]) == len(first["text"].split())
