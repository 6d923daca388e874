"""Writes a Whisper model as ONNX graphs, for `OnnxNetwork`.

Each encoder layer is a graph of its own, so that other work can run between layers. The last part
gives each decoder layer's attention keys and values for the audio. Weights and activations are int8
with a scale for each row, so a clip's result does not depend on what shares its batch.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgate.engines.runtime.onnx_graph import Graph, int8_rows
from speechgate.engines.stt.whisper.weights import Weights, count_layers, read_weights

DECODER, ALIGNMENT_HEADS = "decoder.onnx", "alignment_heads.json"
ROWS = 8
"""The maximum number of rows in one decoder pass."""

_Tensors = dict[str, NDArray[Any]]
_KINDS = "key", "value"


def encoder_file(part: int | str) -> str:
    return f"encoder_{part}.onnx"


def export(source: Path, target: Path) -> None:
    weights = read_weights(source)
    tensors = dict(weights.tensors)
    layers = count_layers(tensors, "encoder")
    for layer in range(layers):
        graph = _encoder_layer(_Graph(tensors), layer, weights.encoder_heads)
        graph.save(target / encoder_file(layer))
    _audio_keys_and_values(_Graph(tensors), weights).save(target / encoder_file(layers))
    _decoder(_Graph(tensors), weights).save(target / DECODER)
    (target / ALIGNMENT_HEADS).write_text(json.dumps(weights.alignment_heads))


def _embedded_audio(graph: "_Graph") -> str:
    op, constant = graph.op, graph.constant
    x = graph.input("x", np.float32, [1, graph.tensors["encoder/conv1/weight"].shape[1], None])
    for name, stride in (("encoder/conv1", 1), ("encoder/conv2", 2)):
        weight, bias = graph.weight(f"{name}/weight"), graph.weight(f"{name}/bias")
        x = op("Gelu", op("Conv", x, weight, bias, pads=[1, 1], strides=[stride]))
    x = op("Transpose", op("Squeeze", x, constant([0])))
    encodings = graph.weight("encoder/position_encodings/encodings")
    return op("Add", x, op("Slice", encodings, constant([0]), op("Shape", x, end=1)))


def _encoder_layer(graph: "_Graph", layer: int, heads: int) -> "_Graph":
    at = f"encoder/layer_{layer}"
    x = graph.input("x", np.float32, [None, graph.width]) if layer else _embedded_audio(graph)
    parts = graph.project(x, f"{at}/self_attention", 3)
    mixed = graph.op("MultiHeadAttention", *parts, num_heads=heads)
    x = graph.residual(x, mixed, f"{at}/self_attention/linear_1")
    graph.output("y", graph.feed_forward(x, at))
    return graph


def _audio_keys_and_values(graph: "_Graph", weights: Weights) -> "_Graph":
    op, heads = graph.op, weights.decoder_heads
    audio = graph.quantize(graph.norm(graph.input("x", np.float32, [None, graph.width]), "encoder"))
    by_head = graph.constant([1, -1, heads, graph.width // heads])
    for layer in range(weights.layers):
        parts = graph.multiply(audio, f"decoder/layer_{layer}/attention/linear_1", 2)
        for kind, part in zip(_KINDS, parts, strict=True):
            transposed = op("Transpose", op("Reshape", part, by_head), perm=[0, 2, 1, 3])
            graph.output(f"audio_{kind}_{layer}", transposed)
    return graph


def _decoder(graph: "_Graph", weights: Weights) -> "_Graph":
    """The decoder for up to `ROWS` rows, each with caches of its own length.

    The rows' tokens go in end to end, as one sequence, so that every weight is read once for them
    all. Only attention is done row by row, on each row's own arrays, so nothing is padded or
    gathered. The input `counts` has each row's number of tokens, which is 0 for an absent row, and
    `several` says whether any but the first is present.

    The outputs are `logits`, and `cells`: the new tokens' key and value in every layer, followed by
    their cross-attention queries in the layers that have alignment heads.
    """
    op, constant, heads = graph.op, graph.constant, weights.decoder_heads
    tokens, positions = (graph.input(name, np.int64, [None]) for name in ("tokens", "positions"))
    graph.input("counts", np.int64, [ROWS])
    graph.input("several", np.bool_, [])
    mask = graph.row_input("mask", (1, 1, 0, 1))

    table, scales = int8_rows(graph.floats("decoder/embeddings/weight"))
    rows = op("Cast", op("Gather", constant(table), tokens), to=1)
    x = op("Mul", rows, op("Gather", constant(scales[:, None]), tokens))
    x = op("Add", x, op("Gather", graph.weight("decoder/position_encodings/encodings"), positions))

    cells, queries, by_head = [], [], (1, heads, 1, graph.width // heads)
    for layer in range(weights.layers):
        at = f"decoder/layer_{layer}"
        past = [graph.row_input(f"past_{kind}_{layer}", (1, 1, graph.width)) for kind in _KINDS]
        parts = graph.project(x, f"{at}/self_attention", 3)
        cells += parts[1:]
        mixed = _attention(graph, heads, parts, past, mask)
        x = graph.residual(x, mixed, f"{at}/self_attention/linear_1")

        audio = [graph.row_input(f"audio_{kind}_{layer}", by_head) for kind in _KINDS]
        query = graph.project(x, f"{at}/attention", 1)
        queries += query if layer in dict(weights.alignment_heads) else []
        mixed = _attention(graph, heads, query, audio)
        x = graph.feed_forward(graph.residual(x, mixed, f"{at}/attention/linear_2"), at)

    x = op("Gather", x, graph.input("wanted", np.int64, [None]))
    graph.output("logits", graph.linears(graph.norm(x, "decoder"), "decoder/projection")[0])
    graph.output("cells", op("Concat", *cells, *queries, axis=0))
    return graph


def _attention(graph: Graph, heads: int, new: list[str], cached: list[str], mask: str = "") -> str:
    """Each row's attention to its `cached` keys and values. `new` holds all rows' queries and, for
    self-attention, their new keys and values.
    """

    def attend(branch: Graph, row: int, query: str, *added: str) -> str:
        own = [f"{name}/{row}" for name in cached]
        if mask:
            own = [branch.op("Concat", *each, axis=1) for each in zip(own, added, strict=True)]
            own += ["", "", f"{mask}/{row}"]
        return branch.op("MultiHeadAttention", query, *own, num_heads=heads)

    several, alone = Graph(f"{cached[0]}/several"), Graph(f"{cached[0]}/alone")
    split = [several.ops("Split", [name, "counts"], ROWS, axis=1) for name in new]
    rows = [attend(several, row, *own) for row, own in enumerate(zip(*split, strict=True))]
    several.output(several.proto.name, several.op("Concat", *rows, axis=1))
    alone.output(alone.proto.name, attend(alone, 0, *new))
    return graph.op("If", "several", then_branch=several.proto, else_branch=alone.proto)


class _Graph(Graph):
    """Adds Whisper's layers to a graph. Activations are 2-D."""

    def __init__(self, tensors: _Tensors) -> None:
        super().__init__("whisper")
        self.tensors, self.width = tensors, len(tensors["encoder/conv1/weight"])

    def row_input(self, name: str, absent: tuple[int, ...]) -> str:
        """An input `name/ROW` for each row. One that is left out is zeros of the shape `absent`."""
        for row in range(ROWS):
            self.constant(np.zeros(absent, np.float32))
            self.proto.initializer[-1].name = f"{name}/{row}"
            self.input(f"{name}/{row}", np.float32, [None] * len(absent))
        return name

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

    def project(self, x: str, at: str, parts: int) -> list[str]:
        """An attention block's query, or its query, key and value, each as a batch of one."""
        projected = self.linears(self.norm(x, at), f"{at}/linear_0", parts)
        return [self.op("Unsqueeze", each, self.constant([0])) for each in projected]

    def residual(self, x: str, update: str, layer: str) -> str:
        """`x` plus a linear layer of `update`, whose leading dimensions are flattened."""
        [projected] = self.linears(self.op("Flatten", update, axis=-1), layer)
        return self.op("Add", x, projected)

    def feed_forward(self, x: str, at: str) -> str:
        [hidden] = self.linears(self.norm(x, f"{at}/ffn"), f"{at}/ffn/linear_0")
        return self.residual(x, self.op("Gelu", hidden), f"{at}/ffn/linear_1")
