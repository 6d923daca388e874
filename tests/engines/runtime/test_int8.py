"""Integer products stay exact on an x86 CPU without VNNI. These tests need no such CPU."""

import numpy as np
import onnx
import pytest

from speechgate.engines.runtime.devices import Device
from speechgate.engines.runtime.onnx_graph import int8_rows
from speechgate.engines.stt.parakeet import files as parakeet
from speechgate.engines.stt.whisper import files as whisper
from speechgate.engines.tts.kokoro import family as kokoro
from tests.support.parakeet import write_checkpoint
from tests.support.speech_models import KOKORO

PRODUCTS = ("DynamicQuantizeMatMul", "MatMulIntegerToFloat")


def saturates(matrix):
    """Whether some activations would take AVX2's sum of two products past 16 bits."""
    pairs = np.pad(matrix, ((0, len(matrix) % 2), (0, 0))).reshape(-1, 2, matrix.shape[1])
    highest = 255 * pairs.clip(min=0).sum(1, dtype=np.int32).max()
    lowest = 255 * pairs.clip(max=0).sum(1, dtype=np.int32).min()
    return highest > 32767 or lowest < -32768


@pytest.mark.parametrize("width", [1, 2, 7, 64])
def test_rows_never_saturate_and_keep_their_values(width):
    weight = np.random.default_rng(0).standard_t(3, (500, width)).astype(np.float32)
    weight[:3] = np.array([[1], [-1], [0]])
    values, scales = int8_rows(weight)
    assert not saturates(values.T)
    assert (np.abs(values * scales[:, None] - weight) <= 0.501 * scales[:, None]).all()
    assert (scales <= np.abs(weight).max(1) / 63 + 1e-30).all()
    assert saturates(np.full((2, 1), 65, np.int8))


@pytest.mark.parametrize("family", ["parakeet", "whisper", "kokoro"])
def test_no_product_in_a_converted_model_can_saturate(family, tmp_path, whisper_tiny, request):
    if family == "parakeet":
        request.getfixturevalue("cache_home")
        folder = parakeet.prepare(str(write_checkpoint(tmp_path)), Device(1), None, False).onnx
    elif family == "whisper":
        folder = whisper.prepare(str(whisper_tiny), Device(1), None).onnx
    else:
        (tmp_path / "af_any.bin").touch()
        folder = kokoro.convert(kokoro.fetch_files(KOKORO, (), tmp_path), "int8").graph.parent
    matrices = []
    for file in folder.glob("*.onnx"):
        graph = onnx.load(file).graph
        weights = {node.input[1] for node in graph.node if node.op_type in PRODUCTS}
        matrices += [onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name in weights]
    assert len(matrices) > 20
    assert not any(map(saturates, matrices))
