"""Converts Kokoro's published graph, so that it also gives each phoneme's duration.

For int8, the vocoder, which is most of the work, is rebuilt with time as its first axis. Most
convolutions are then one integer matrix product each. Durations and pitch stay in float32.
"""

from pathlib import Path
from typing import Any

import numpy as np

from speechgate.audio import Floats
from speechgate.engines.runtime.onnx_graph import int8_rows
from speechgate.engines.runtime.onnx_rewrite import Rewriter, attributes

FILE = "kokoro.onnx"
FRAME_SECONDS = 0.025
"""The unit of the durations."""

_DECODER, _VOCODER = "/decoder/decoder/", "/decoder/decoder/generator/"
_WEIGHTS = "decoder.decoder.generator."
_DURATIONS, _STYLE = "/encoder/Clip_output_0", "/decoder/Slice_output_0"
_FEATURES, _HARMONICS = f"{_VOCODER}LeakyRelu_output_0", f"{_VOCODER}Concat_3_output_0"


def convert(source: Path, precision: str, target: Path) -> None:
    """Write the graph into `target`, or nothing if it is not laid out as the published one is."""
    import onnx

    model = onnx.load(source)
    needed = [_DURATIONS, _STYLE, _FEATURES, _HARMONICS]
    values = {name for node in model.graph.node for name in node.output}
    if not values.issuperset(needed) or model.opset_import[0].version != 20:
        return
    if precision == "float32":
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(_DURATIONS))
        onnx.save(model, target / FILE)
        return
    graph = _Int8Graph(model)
    graph.input("input_ids", np.int64, [1, "phonemes"])
    graph.input("style", np.float32, [1, 256])
    graph.input("speed", np.float32, [1])
    graph.copy()
    graph.output("samples", graph.vocoder())
    graph.output("durations", _DURATIONS)
    graph.save(target / FILE)


class _Int8Graph(Rewriter):
    def __init__(self, published: Any) -> None:
        super().__init__(published)
        # The export folded the convolutions' weights and lost their names. The biases kept theirs.
        self._layers = {
            node.input[-1].removeprefix(_WEIGHTS).removesuffix(".bias"): node
            for node in published.graph.node
            if node.op_type in ("Conv", "ConvTranspose")
        }

    def rewrite(self, node: Any) -> str | None:
        """The wide convolutions that make the vocoder's input."""
        if node.op_type != "Conv" or not node.name.startswith((f"{_DECODER}enc", f"{_DECODER}dec")):
            return None
        return self.channels_first(self._int8_layer(self.time_first(node.input[0]), node))

    def vocoder(self) -> str:
        """iSTFTNet: two stages of upsampling, each with the pitch's harmonics added."""
        op, x = self.op, self.time_first(_FEATURES)
        for stage, slope in enumerate((0.1, 0.01)):
            x = self.time_first(self._float_layer(self.channels_first(x), f"ups.{stage}"))
            if stage:
                x = op("Pad", x, self.constant([1, 0, 0, 0]), mode="reflect")
            harmonics = self.time_first(self._float_layer(_HARMONICS, f"noise_convs.{stage}"))
            x = op("Add", x, self._residual_block(harmonics, f"noise_res.{stage}"))
            a, b, c = (self._residual_block(x, f"resblocks.{3 * stage + at}") for at in range(3))
            x = op("Mul", op("Add", op("Add", a, b), c), self.constant(np.float32(1 / 3)))
            x = op("LeakyRelu", x, alpha=slope)
        spectrum = self._float_layer(self.channels_first(x), "conv_post")
        level, phase = self.ops("Split", [spectrum], 2, axis=1, num_outputs=2)
        level, phase = op("Exp", level), op("Sin", phase)
        parts = (op("Mul", level, op(wave, phase)) for wave in ("Cos", "Sin"))
        basis = self.constant(4 * self.floats(f"{_WEIGHTS}stft.istft.stft.inverse_basis"))
        return op("ConvTranspose", op("Concat", *parts, axis=1), basis, strides=[5], pads=[10, 10])

    def _residual_block(self, x: str, block: str) -> str:
        for at in range(3):
            y = x
            for half in (1, 2):
                alpha = self.floats(f"{_WEIGHTS}{block}.alpha{half}.{at}").ravel()
                y = self._styled(y, f"{_WEIGHTS}{block}.adain{half}.{at}.fc", alpha)
                y = self._int8_layer(
                    self._snake(y, alpha), self._layers[f"{block}.convs{half}.{at}"]
                )
            x = self.op("Add", x, y)
        return x

    def _styled(self, x: str, layer: str, alpha: Floats) -> str:
        """Normalize each channel over time, give it the voice's scale and offset (AdaIN), and
        multiply it by `alpha`.
        """
        op, constant = self.op, self.constant
        weights, biases = (np.split(self.floats(f"{layer}.{p}"), 2) for p in ("weight", "bias"))
        scale, offset = (
            op("Gemm", _STYLE, constant(weight.T * alpha), constant(bias * alpha))
            for weight, bias in zip(weights, (biases[0] + 1, biases[1]), strict=True)
        )
        x = op("Sub", x, op("ReduceMean", x, constant([0])))
        variance = op("ReduceMean", op("Mul", x, x), constant([0]))
        deviation = op("Sqrt", op("Add", variance, constant(np.float32(1e-5))))
        return op("Add", op("Mul", x, op("Div", scale, deviation)), offset)

    def _snake(self, x: str, alpha: Floats) -> str:
        """Folding the division into the next weights would triple their rounding error."""
        op = self.op
        sine = op("Sin", x)
        return op("Mul", op("Add", x, op("Mul", sine, sine)), self.constant(1 / alpha))

    def _int8_layer(self, x: str, node: Any) -> str:
        """A convolution that keeps the length. Each step's taps are gathered into one row."""
        op, constant = self.op, self.constant
        weight, *bias = map(self.floats, node.input[1:])
        [dilation] = attributes(node)["dilations"]
        taps = dilation * np.arange(weight.shape[2])
        steps = op("Range", constant(0), op("Squeeze", op("Shape", x, end=1)), constant(1))
        rows = op("Add", op("Unsqueeze", steps, constant([1])), constant(taps))
        x, scale, zero = self.ops("DynamicQuantizeLinear", [x], 3)
        x = op("Pad", x, constant([taps[-1] // 2, 0] * 2), zero)
        x = op("Flatten", op("Gather", x, rows), axis=1)
        values, scales = int8_rows(weight.transpose(0, 2, 1).reshape(len(weight), -1))
        added = ["", constant(*bias)] if bias else []
        matrix = constant(values.T)
        return op("MatMulIntegerToFloat", x, matrix, scale, constant(scales), zero, *added)

    def _float_layer(self, x: str, layer: str) -> str:
        node = self._layers[layer]
        weights = (self.constant(self.floats(name)) for name in node.input[1:])
        return self.op(node.op_type, x, *weights, **attributes(node))
