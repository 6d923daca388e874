"""Parakeet on torch keeps its work on the device. torch's `meta` device stands in for a card: it
has no values, and raises on mixed devices and on every read by the host.
"""

from collections import Counter

import numpy as np
import pytest

from speechgate.engines.runtime import cuda
from speechgate.engines.runtime.devices import GIB, Device
from speechgate.engines.stt.parakeet.engine import Parakeet
from speechgate.engines.stt.parakeet.files import prepare
from tests.support.cuda_graphs import RecordedGraphs
from tests.support.helpers import clip_of
from tests.support.parakeet import make_stuck, write_checkpoint

pytestmark = pytest.mark.slow

NOISE = np.random.default_rng(0).normal(0, 0.1, 30 * 16_000).astype(np.float32)
CLIPS = [clip_of(NOISE[:count]) for count in (1, 200, 16_000, 41_000, 47_999, len(NOISE))]
CLIPS += [clip_of(NOISE[:41_000], fast=True), clip_of(NOISE[:9000], keywords=("abc",))]


class Meta(Device):
    name = "meta"


class Card(Device):
    """Takes a GPU's paths, and computes on the CPU."""

    name = "cpu"


@pytest.fixture
def folder(tmp_path):
    return write_checkpoint(tmp_path / "parakeet")


def load(folder, device, batch_size=8):
    return Parakeet(prepare(str(folder), device, "float32", on_torch=True), device, batch_size, ())


def emitted(engine, clips):
    engine.run(jobs := [engine.start(clip) for clip in clips])
    return [[(e.token, e.frame, e.duration) for e in job.emitted] for job in jobs]


def test_the_host_reads_at_most_once_in_each_step(folder):
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    values, reads, steps, complex_results = [], [], Counter(), []

    class Recording(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.cpu:
                values.append(args[0].clone())
            return function(*args, **kwargs or {})

    class Answering(TorchDispatchMode):
        """Answers a copy to the host with what the CPU's run gave. Any other read still raises."""

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            to_host = (kwargs or {}).get("device") == torch.device("cpu")
            if function is torch.ops.aten._to_copy.default and args[0].is_meta and to_host:
                reads.append(args[0].shape)
                assert values[0].shape == args[0].shape
                return values.pop(0)
            result = function(*args, **kwargs or {})
            if torch.is_tensor(result) and result.is_complex():
                complex_results.append(function)
            return result

    on_cpu, on_meta = load(folder, Device(1)), load(folder, Meta(1))
    with Recording():
        expected = emitted(on_cpu, CLIPS)
    step = on_meta.step

    def counted_step(jobs):
        kind, before = on_meta.plan(jobs[0]).kind, len(reads)
        results = step(jobs)
        steps[kind, len(reads) - before] += 1
        assert all(job.cursor.is_meta and job.encoding.values.is_meta for job in jobs)
        return results

    on_meta.step = counted_step
    with Answering():
        assert emitted(on_meta, CLIPS) == expected
    assert steps.keys() == {("encode", 1), ("decode", 1)}
    assert 5 * steps["decode", 1] < len(expected[5])
    assert (values, complex_results) == ([], [])


@pytest.mark.parametrize("hop", [160, 200])
def test_a_batchs_spectrogram_is_each_clips_own(folder, cache_home, hop):
    alone = Parakeet(prepare(str(folder), Device(1), None, False), Device(1), 1, ())._network
    clips = [clip.window.samples for clip in CLIPS[2:6]]
    mel, mask = load(folder, Device(1))._network.spectrogram(clips, hop)
    for samples, rows, kept in zip(clips, mel, mask, strict=True):
        np.testing.assert_allclose(rows[kept], alone.spectrogram(samples, hop), atol=2e-3)
        assert not rows[~kept].any()


@pytest.mark.parametrize("stuck", [False, True])
def test_padded_graphs_find_what_single_passes_of_single_clips_find(folder, monkeypatch, stuck):
    if stuck:
        make_stuck(folder)
    target = "speechgate.engines.stt.parakeet.torch_network.CudaGraphs"
    monkeypatch.setattr(target, RecordedGraphs)
    clips, alone = CLIPS[2:5] * 2, load(folder, Device(1), 1)
    # A blank keyword earns nothing, so its beam search is greedy.
    expected = emitted(alone, [clip_of(clip.window.samples, keywords=(" ",)) for clip in clips])
    assert emitted(load(folder, Card(1, cuda.Gpu("Fake 100", GIB, [])), 3), clips) == expected
    assert all(expected)


def test_attention_never_uses_cudnn_which_plans_for_every_shape(folder, monkeypatch):
    import torch

    allowed, attend = set(), torch.nn.functional.scaled_dot_product_attention

    def watched(*arguments, **options):
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    emitted(load(folder, Device(1)), CLIPS[2:3])
    assert allowed == {False}
