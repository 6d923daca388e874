"""Each form that a Whisper checkpoint is published in, and the cache that it is converted into."""

import collections
import io
import json
import pickle
import shutil
import subprocess
import sys
import types
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from benchmarks.harness.audio import samples_of
from benchmarks.harness.server import environment, wait_for
from speechgate.engines.runtime.devices import Device
from speechgate.engines.stt.whisper.ct2.convert import convert
from speechgate.engines.stt.whisper.files import prepare
from speechgate.engines.weights.cache import converted
from speechgate.engines.weights.checkpoint import read_torch_file
from tests.support.helpers import clip_of, load_whisper, recognize

pytestmark = pytest.mark.usefixtures("cache_home")


EVERY_RUNTIME = pytest.mark.parametrize(
    "runtime", ["ctranslate2", "auto", pytest.param("torch", marks=pytest.mark.slow)]
)


def hear(folder, spoken, runtime="ctranslate2"):
    engine = load_whisper(folder, runtime)
    return recognize(engine, clip_of(samples_of(spoken), engine.languages))[0]


@pytest.fixture
def copy(tmp_path, whisper_tiny):
    """A copy of whisper-tiny's folder with no weights file, and the weights to write into it."""
    folder = tmp_path / "fine-tune"
    shutil.copytree(whisper_tiny, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    return folder, load_file(whisper_tiny / "model.safetensors")


@EVERY_RUNTIME
def test_a_sharded_bfloat16_fine_tune_without_the_newer_files_loads(copy, spoken, runtime):
    folder, tensors = copy
    (folder / "tokenizer.json").unlink()
    (folder / "generation_config.json").unlink()
    places = {name: f"model-{index % 3}-of-3.safetensors" for index, name in enumerate(tensors)}
    for shard in set(places.values()):
        part = {n: t.astype(ml_dtypes.bfloat16) for n, t in tensors.items() if places[n] == shard}
        save_file(part, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    heard = hear(folder, spoken, runtime)
    assert ("over the" in heard.text, heard.language) == (True, "en")


def save_like_torch(tensors, path, monkeypatch):
    """torch.save's layout: a pickle whose tensors refer to raw storages beside it."""
    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
    utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})
    storages = []

    class Pickler(pickle.Pickler):
        def reducer_override(self, value):
            if not isinstance(value, np.ndarray):
                return NotImplemented
            strides = tuple(step // 4 for step in value.strides)
            return utils._rebuild_tensor_v2, (memoryview(value), 0, value.shape, strides, False, {})

        def persistent_id(self, value):
            if not isinstance(value, memoryview):
                return None
            storages.append(value)
            return "storage", torch.FloatStorage, str(len(storages) - 1), "cpu", value.nbytes // 4

    with monkeypatch.context() as patch, zipfile.ZipFile(path, "w") as archive:
        patch.setitem(sys.modules, "torch", torch)
        patch.setitem(sys.modules, "torch._utils", utils)
        Pickler(index := io.BytesIO(), 2).dump(collections.OrderedDict(tensors))
        archive.writestr("archive/data.pkl", index.getvalue())
        for key, storage in enumerate(storages):
            archive.writestr(f"archive/data/{key}", storage.tobytes())


def test_pickled_weights_give_the_same_result(copy, whisper_tiny, spoken, monkeypatch):
    folder, tensors = copy
    save_like_torch(tensors, folder / "pytorch_model.bin", monkeypatch)
    assert hear(folder, spoken) == hear(whisper_tiny, spoken)


def test_a_pickle_cannot_run_code(tmp_path):
    with zipfile.ZipFile(tmp_path / "pytorch_model.bin", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(print))
    with pytest.raises(ValueError, match="not plain weights"):
        read_torch_file(tmp_path / "pytorch_model.bin")


@EVERY_RUNTIME
def test_a_ctranslate2_folder_is_used_as_it_is(tmp_path, whisper_tiny, spoken, runtime):
    """Laid out like Systran's repositories: 16-bit weights and a vocabulary.txt."""
    folder = tmp_path / "faster-whisper-tiny"
    folder.mkdir()
    convert(whisper_tiny, folder, "float16")
    tokens = json.loads((folder / "vocabulary.json").read_text())
    (folder / "vocabulary.txt").write_text("".join(f"{token}\n" for token in tokens))
    (folder / "vocabulary.json").unlink()
    assert prepare(str(folder), Device(2), None).folder == folder
    assert "over the" in hear(folder, spoken, runtime).text


@EVERY_RUNTIME
def test_a_checkpoint_shaped_like_large_v3_runs(copy, spoken, runtime, monkeypatch):
    """large-v3 has 128 mel bins, and a 100th language that moves later token ids up by one."""
    # Random weights fail at every temperature, so one retry will do.
    monkeypatch.setattr("speechgate.engines.stt.whisper.guard._TEMPERATURE_STEP", 1)
    folder, tensors = copy
    random = np.random.default_rng(0)
    sizes = {384: 64, 1536: 256, 80: 128, 51865: 51866}
    generated = {
        name: random.normal(0, 0.1, [sizes.get(n, n) for n in tensor.shape]).astype(np.float16)
        for name, tensor in tensors.items()
    }
    save_file(generated, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config |= {"num_mel_bins": 128, "vocab_size": 51866, "d_model": 64}
    config |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").unlink()
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    at = next(index for index, token in enumerate(added) if token["content"] == "<|translate|>")
    added.insert(at, added[at] | {"content": "<|yue|>"})
    for token in added[at + 1 :]:
        token["id"] += 1
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id("<|yue|>") == 50358

    engine = load_whisper(folder, runtime)
    assert (len(engine.languages), "yue" in engine.languages) == (100, True)
    assert not engine.translates  # with four decoder layers, it is shaped like turbo
    samples = samples_of(spoken)
    detected, told = recognize(
        engine, clip_of(samples, engine.languages), clip_of(samples, ["yue"])
    )
    assert (detected.language in engine.languages, told.language) == (True, "yue")
    assert told.confidence.avg_logprob < 0
    written = prepare(str(folder), Device(2), None, "ctranslate2").folder
    vocabulary = json.loads((written / "vocabulary.json").read_text())
    assert (len(vocabulary), vocabulary[50364], vocabulary[-1]) == (
        *(51866, "<|notimestamps|>", "<|30.00|>"),
    )


CONVERTER = """
import sys
from pathlib import Path
from speechgate.engines.weights.cache import converted

def convert(target):
    (target / "first").write_text("1")
    print("converting", flush=True)
    sys.stdin.read()
    (target / "second").write_text("2")

print("asking", flush=True)
print(sorted(path.name for path in converted(Path(sys.argv[1]), "test", convert).iterdir()))
"""


def start_converter(source, cache_home):
    process = subprocess.Popen(
        [sys.executable, "-c", CONVERTER, source],
        env=environment(HF_HOME=str(cache_home.parents[1])),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert process.stdout.readline() == "asking\n"
    return process


def test_a_killed_conversion_leaves_nothing_that_is_taken_for_a_model(tmp_path, cache_home):
    with start_converter(tmp_path, cache_home) as process:
        assert process.stdout.readline() == "converting\n"
        process.kill()
    entry = converted(tmp_path, "test", lambda target: (target / "again").touch())
    assert [path.name for path in entry.iterdir()] == ["again"]
    assert [path for path in cache_home.iterdir() if path.is_dir()] == [entry]


def test_concurrent_conversions_run_once_and_both_get_the_whole(tmp_path, cache_home):
    first = start_converter(tmp_path, cache_home)
    assert first.stdout.readline() == "converting\n"
    second = start_converter(tmp_path, cache_home)
    wait_for(lambda: list(cache_home.glob("*.partial/first")))
    assert first.communicate("")[0] == second.communicate("")[0] == "['first', 'second']\n"


def test_a_changed_folder_is_converted_again(tmp_path):
    def entry():
        return converted(tmp_path, "test", lambda target: None)

    (tmp_path / "model.safetensors").write_text("old")
    before = entry()
    assert entry() == before
    (tmp_path / "model.safetensors").write_text("newer")
    assert entry() != before
