"""Writes a Whisper model as two ONNX graphs, for `OnnxNetwork`.

The encoder gives each decoder layer's attention keys and values for the audio. The decoder takes
those, its own past, and the next tokens. As in CTranslate2, weights and activations are int8 with a
scale for each row, so a clip's result does not depend on what shares its batch.

The model cache stores the graphs in this form. `graphs.py` rearranges both as they are loaded.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgate.engines.runtime.onnx_graph import Graph, int8_rows
from speechgate.engines.stt.whisper.weights import count_layers, read_weights

ENCODER, DECODER, ALIGNMENT_HEADS = "encoder.onnx", "decoder.onnx", "alignment_heads.json"

_Tensors = dict[str, NDArray[Any]]


def export(source: Path, target: Path) -> None:
    weights = read_weights(source)
    tensors, layers, heads = dict(weights.tensors), weights.layers, weights.decoder_heads
    _encoder(_Graph(tensors), weights.encoder_heads, layers, heads).save(target / ENCODER)
    _decoder(_Graph(tensors), layers, heads).save(target / DECODER)
    (target / ALIGNMENT_HEADS).write_text(json.dumps(weights.alignment_heads))


def _encoder(graph: "_Graph", heads: int, decoder_layers: int, decoder_heads: int) -> "_Graph":
    op, constant = graph.op, graph.constant
    width, mel_bins, _ = graph.floats("encoder/conv1/weight").shape
    x = graph.input("mel", np.float32, [1, mel_bins, "frames"])
    for name, stride in (("encoder/conv1", 1), ("encoder/conv2", 2)):
        weight, bias = graph.weight(f"{name}/weight"), graph.weight(f"{name}/bias")
        x = op("Gelu", op("Conv", x, weight, bias, pads=[1, 1], strides=[stride]))
    x = op("Transpose", op("Squeeze", x, constant([0])))
    encodings = graph.weight("encoder/position_encodings/encodings")
    x = op("Add", x, op("Slice", encodings, constant([0]), op("Shape", x, end=1)))

    batched = constant([1, -1, width])
    for layer in range(count_layers(graph.tensors, "encoder")):
        at = f"encoder/layer_{layer}"
        parts = graph.linears(
            graph.norm(x, f"{at}/self_attention"), f"{at}/self_attention/linear_0", 3
        )
        mixed = op(
            "MultiHeadAttention", *(op("Reshape", p, batched) for p in parts), num_heads=heads
        )
        x = graph.feed_forward(graph.residual(x, mixed, f"{at}/self_attention/linear_1"), at)

    audio = graph.quantize(graph.norm(x, "encoder"))
    by_head = constant([1, -1, decoder_heads, width // decoder_heads])
    for layer in range(decoder_layers):
        parts = graph.multiply(audio, f"decoder/layer_{layer}/attention/linear_1", 2)
        for kind, part in zip(("key", "value"), parts, strict=True):
            transposed = op("Transpose", op("Reshape", part, by_head), perm=[0, 2, 1, 3])
            graph.output(f"audio_{kind}_{layer}", transposed)
    return graph


def _decoder(graph: "_Graph", layers: int, heads: int) -> "_Graph":
    op, constant = graph.op, graph.constant
    tokens = graph.input("tokens", np.int64, ["batch", "new"])
    positions = graph.input("positions", np.int64, ["new"])
    table, scales = int8_rows(graph.floats("decoder/embeddings/weight"))
    width = table.shape[1]
    rows = op("Cast", op("Gather", constant(table), tokens), to=1)
    x = op("Mul", rows, op("Gather", constant(scales[:, None]), tokens))
    x = op("Add", x, op("Gather", graph.weight("decoder/position_encodings/encodings"), positions))
    batched, flat = op("Shape", x), constant([-1, width])
    x = op("Reshape", x, flat)

    def cached(name: str, layer: int) -> list[str]:
        shape = ["batch", heads, name, width // heads]
        return [
            graph.input(f"{name}_{kind}_{layer}", np.float32, shape) for kind in ("key", "value")
        ]

    # A clip's beams attend to its audio as one row, so they share one copy of it.
    by_clip = op("Concat", op("Shape", "audio_key_0", end=1), flat, axis=0)
    for layer in range(layers):
        at = f"decoder/layer_{layer}"
        parts = graph.linears(
            graph.norm(x, f"{at}/self_attention"), f"{at}/self_attention/linear_0", 3
        )
        inputs = [
            *(op("Reshape", part, batched) for part in parts),
            "",
            "",
            "",
            *cached("past", layer),
        ]
        mixed, key, value = graph.ops(
            "MultiHeadAttention", inputs, 3, num_heads=heads, unidirectional=1
        )
        graph.output(f"present_key_{layer}", key)
        graph.output(f"present_value_{layer}", value)
        x = graph.residual(x, mixed, f"{at}/self_attention/linear_1")

        [query] = graph.linears(graph.norm(x, f"{at}/attention"), f"{at}/attention/linear_0")
        query = graph.output(f"query_{layer}", op("Reshape", query, by_clip))
        mixed = op("MultiHeadAttention", query, *cached("audio", layer), num_heads=heads)
        x = graph.feed_forward(graph.residual(x, mixed, f"{at}/attention/linear_2"), at)

    x = op("Gather", op("Reshape", x, batched), graph.input("wanted", np.int64, ["wanted"]), axis=1)
    [logits] = graph.linears(graph.norm(op("Reshape", x, flat), "decoder"), "decoder/projection")
    shape = op("Concat", op("Shape", x, end=2), constant([-1]), axis=0)
    graph.output("logits", op("Reshape", logits, shape))
    return graph


class _Graph(Graph):
    """Adds Whisper's layers to a graph. Activations are 2-D."""

    def __init__(self, tensors: _Tensors) -> None:
        super().__init__("whisper")
        self.tensors = tensors

    def floats(self, name: str) -> NDArray[np.float32]:
        return self.tensors[name].astype(np.float32, copy=False)

    def weight(self, name: str) -> str:
        return self.constant(self.floats(name))

    def norm(self, x: str, at: str) -> str:
        scale, shift = self.weight(f"{at}/layer_norm/gamma"), self.weight(f"{at}/layer_norm/beta")
        return self.op("LayerNormalization", x, scale, shift)

    def quantize(self, x: str) -> tuple[str, str]:
        """Quantize `x` to uint8 with a zero point of 128, and return it with each row's scale."""
        op, constant = self.op, self.constant
        low, high = (op(kind, x, constant([1])) for kind in ("ReduceMin", "ReduceMax"))
        peak = op("Max", high, op("Neg", low), constant(np.float32(1e-20)))
        step = constant(np.float32(1 / 127))
        return op("QuantizeLinear", op("Div", x, peak), step, constant(np.uint8(128))), peak

    def multiply(self, quantized: tuple[str, str], layer: str, parts: int) -> list[str]:
        """Apply a linear layer, with one output for each of the equal `parts` fused into it."""
        op, constant, (x, peak) = self.op, self.constant, quantized
        weights, scales = int8_rows(self.floats(f"{layer}/weight"))
        step, zero, results = constant(np.float32(1 / 127)), constant(np.uint8(128)), []
        for rows in np.split(np.arange(len(weights)), parts):
            weight, scale = constant(weights[rows].T), constant(scales[rows])
            result = op("Mul", op("MatMulIntegerToFloat", x, weight, step, scale, zero), peak)
            if f"{layer}/bias" in self.tensors:
                result = op("Add", result, constant(self.floats(f"{layer}/bias")[rows]))
            results.append(result)
        return results

    def linears(self, x: str, layer: str, parts: int = 1) -> list[str]:
        return self.multiply(self.quantize(x), layer, parts)

    def residual(self, x: str, update: str, layer: str) -> str:
        """`x` plus a linear layer of `update`, whose leading dimensions are flattened."""
        [projected] = self.linears(self.op("Flatten", update, axis=-1), layer)
        return self.op("Add", x, projected)

    def feed_forward(self, x: str, at: str) -> str:
        [hidden] = self.linears(self.norm(x, f"{at}/ffn"), f"{at}/ffn/linear_0")
        return self.residual(x, self.op("Gelu", hidden), f"{at}/ffn/linear_1")
