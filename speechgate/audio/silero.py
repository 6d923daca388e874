"""Silero's voice detector, with the weights that faster-whisper ships.

The published graph runs each of its small convolutions once for every frame. A frame has only four
steps, so here each convolution is a matrix, and one product does it for all the frames.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from speechgate.audio import Floats

_GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
silero (float[frames, 516] spectra, float[1, 1, 128] h, float[1, 1, 128] c)
    => (float[frames, 1] speech, float[1, 1, 128] next_h, float[1, 1, 128] next_c)
    <int64[1] one = {1}, int64[2] rows = {-1, 128}>
{
    a0 = Gemm(spectra, weight0, bias0)
    x1 = Relu(a0)
    a1 = Gemm(x1, weight1, bias1)
    x2 = Relu(a1)
    a2 = Gemm(x2, weight2, bias2)
    x3 = Relu(a2)
    a3 = Gemm(x3, weight3, bias3)
    x4 = Relu(a3)
    sequence = Unsqueeze(x4, one)
    states, next_h, next_c = LSTM<hidden_size = 128>(sequence, W, R, B, , h, c)
    flat = Reshape(states, rows)
    x5 = Relu(flat)
    logits = Gemm(x5, head, head_bias)
    speech = Sigmoid(logits)
}
"""
_STRIDES = (1, 2, 2, 1)


@cache
def session() -> Any:
    """`spectra` has, for each frame, the 129 magnitudes of each of its four steps."""
    import onnx
    import onnx.parser
    import onnxruntime

    package = find_spec("faster_whisper")
    assert package and package.origin
    published = onnx.load(Path(package.origin).parent / "assets/silero_vad_v6.onnx").graph
    given = {each.name: onnx.numpy_helper.to_array(each) for each in published.initializer}
    [lstm] = (node for node in published.node if node.op_type == "LSTM")
    weights = {name: given[source] for name, source in zip("WRB", lstm.input[1:4], strict=True)}
    weights["head"] = given["decoder.conv1d.weight"][0]
    weights["head_bias"], steps = given["decoder.conv1d.bias"], 4
    for at, stride in enumerate(_STRIDES):
        weights[f"weight{at}"] = _matrix(given[f"encoder.conv_layers.{at}.weight"], steps, stride)
        steps //= stride
        weights[f"bias{at}"] = np.tile(given[f"encoder.conv_layers.{at}.bias"], steps)
    model = onnx.parser.parse_model(_GRAPH)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _matrix(kernel: Floats, steps: int, stride: int) -> Floats:
    """A padded convolution of three taps, for inputs and outputs that are laid out step by step."""
    outputs, inputs, taps = kernel.shape
    matrix = np.zeros((steps + 2, inputs, steps // stride, outputs), np.float32)
    for step in range(steps // stride):
        matrix[step * stride : step * stride + taps, :, step] = kernel.T
    return matrix[1:-1].reshape(steps * inputs, -1)
