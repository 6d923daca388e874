"""Parakeet's encoder against the rate of one large int8 product on the same cores.

python -m benchmarks.int8_peak
"""

import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data import parser
from speechgate.app.memory import tune_allocator
from speechgate.audio.mel import HOP
from speechgate.core.cores import usable_cores
from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.onnx_graph import Graph
from speechgate.engines.runtime.onnx_session import cpu_session
from speechgate.engines.stt.parakeet.config import FRAME_SECONDS, SUBSAMPLING
from speechgate.engines.stt.parakeet.files import DEFAULT_MODEL, prepare
from speechgate.engines.stt.parakeet.network import Encoding
from speechgate.engines.stt.parakeet.onnx_network import OnnxNetwork

SIZE = 2048
SQUARES_PER_LAYER = 23
"""A layer's int8 weights, in squares of its width: 16 feed-forward, 4 attention, 3 convolution."""


def fastest(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=7))


def peak(threads: int) -> float:
    graph, random = Graph("product"), np.random.default_rng(0)
    weight = graph.constant(random.integers(-127, 127, (SIZE, SIZE), np.int8))
    x, scales = graph.input("x", np.float32, [SIZE, SIZE]), np.ones(SIZE, np.float32)
    graph.output("y", graph.op("DynamicQuantizeMatMul", x, weight, graph.constant(scales)))
    with tempfile.TemporaryDirectory() as folder:
        graph.save(file := Path(folder, "product.onnx"))
        inputs = {"x": random.standard_normal((SIZE, SIZE), np.float32)}
        return 2 * SIZE**3 / fastest(partial(cpu_session(file, threads).run, None, inputs))


def main() -> None:
    parser(__doc__, uses_data=False).parse_args()
    device = Device(usable_cores())
    tune_allocator(device.cores)
    files = prepare(DEFAULT_MODEL, device, None, on_torch=False)
    assert files.onnx
    config, best = files.config, peak(device.threads)
    network = OnnxNetwork(files.onnx, config, device.threads)
    print(f"one product of {SIZE} cubed: {best / 1e9:.0f} GOP/s")

    def encode(frames: int) -> None:
        samples = np.random.default_rng(0).standard_normal(frames * SUBSAMPLING * HOP, np.float32)
        clip = Encoding(samples, HOP)
        while not clip.done:
            network.encode([clip])

    for seconds in (2, 7, 14, 28):
        frames = round(seconds / FRAME_SECONDS)
        took = fastest(partial(encode, frames))
        rate = 2 * frames * config.layers * SQUARES_PER_LAYER * config.width**2 / took
        print(f"{seconds} s: {1000 * took:.0f} ms, {rate / 1e9:.0f} GOP/s, {rate / best:.0%} of it")


if __name__ == "__main__":
    main()
