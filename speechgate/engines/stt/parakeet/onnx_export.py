"""Writes a Parakeet checkpoint as int8 ONNX graphs, for `OnnxNetwork`.

Each encoder layer is a graph of its own. Conversion then holds one layer in memory at a time, and
the scheduler can run other work between layers. Activations are `[frames, width]`, with no batch.
"""

from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from speechgate.audio import Floats
from speechgate.engines.runtime.onnx_graph import Graph, int8_rows
from speechgate.engines.stt.parakeet import features
from speechgate.engines.stt.parakeet.config import MAX_FRAMES, Config
from speechgate.engines.stt.parakeet.network import PASSES, POSITION
from speechgate.engines.weights.checkpoint import Checkpoint

SPECTROGRAM, SUBSAMPLER = "spectrogram.onnx", "subsampler.onnx"
DECODER, GREEDY = "decoder.onnx", "greedy.onnx"
_FLOAT, _INT64 = 1, 7  # ONNX's numbers for these types
_BATCH_NORM_EPSILON = 1e-5


def layer_file(layer: int) -> str:
    return f"layer_{layer}.onnx"


def export(source: Path, target: Path) -> None:
    config, checkpoint = Config.read(source), Checkpoint(source, prefix="")
    _spectrogram(Graph("spectrogram"), config.mel_bins).save(target / SPECTROGRAM)
    _subsampler(_Graph(checkpoint, config)).save(target / SUBSAMPLER)
    _decoder(_Graph(checkpoint, config)).save(target / DECODER)
    _greedy(Graph("greedy"), _Graph(checkpoint, config)).save(target / GREEDY)
    for layer in tqdm(range(config.layers), "Converting Parakeet", unit="layer"):
        _layer(_Graph(checkpoint, config), layer).save(target / layer_file(layer))


def _spectrogram(graph: Graph, bins: int) -> Graph:
    """`starts` has the first sample of each row, counted from half a row before the clip."""
    op, constant, width = graph.op, graph.constant, features.WIDTH

    def number(value: float) -> str:
        return constant(np.float32(value))

    x, starts = graph.input("x", np.float32, [None]), graph.input("starts", np.int64, [None, 1])
    x = op("Sub", x, op("Mul", op("Pad", x, constant([1, -1])), number(features.PREEMPHASIS)))
    x = op("Pad", x, constant([width // 2, width]))
    x = op("Gather", x, op("Add", starts, constant(np.arange(width))))
    x = op("MatMul", x, constant(features.fourier()))
    x = op("MatMul", op("Mul", x, x), constant(features.mel_filters(bins)))
    x = op("Log", op("Add", x, number(features.LOG_FLOOR)))
    x = op("Sub", x, op("ReduceMean", x, constant([0])))
    count = op("Sub", op("Cast", op("Shape", x, end=1), to=_FLOAT), number(1))
    deviation = op("Sqrt", op("Div", op("ReduceSumSquare", x, constant([0])), count))
    graph.output("y", op("Div", x, op("Add", deviation, number(features.MIN_DEVIATION))))
    return graph


def _subsampler(graph: "_Graph") -> "_Graph":
    op, config, at = graph.op, graph.config, "encoder.subsampling"

    def convolve(x: str, layer: int, group: int = 1, stride: int = 2) -> str:
        weight, bias = map(graph.constant, graph.weights(f"{at}.layers.{layer}"))
        pads, strides = [stride // 2] * 4, [stride] * 2
        return op("Conv", x, weight, bias, group=group, pads=pads, strides=strides)

    channels = len(graph.weights(f"{at}.layers.0")[1])
    x = op("Relu", convolve(graph.input("x", np.float32, [1, 1, "rows", config.mel_bins]), 0))
    for layer in (2, 5):
        x = op("Relu", convolve(convolve(x, layer, channels), layer + 1, stride=1))
    x = op("Flatten", op("Transpose", x, perm=[0, 2, 1, 3]), axis=2)
    scale = config.width**0.5 if config.scale_input else 1
    graph.output("y", graph.linear(x, f"{at}.linear", scale))
    return graph


def _layer(graph: "_Graph", layer: int) -> "_Graph":
    op, at = graph.op, f"encoder.layers.{layer}"

    def feed_forward(x: str, name: str) -> str:
        hidden = graph.linear(graph.norm(x, f"{at}.norm_{name}"), f"{at}.{name}.linear1")
        return op("Add", x, graph.linear(graph.silu(hidden), f"{at}.{name}.linear2", scale=0.5))

    x = feed_forward(graph.input("x", np.float32, ["frames", graph.config.width]), "feed_forward1")
    x = op("Add", x, _attention(graph, graph.norm(x, f"{at}.norm_self_att"), f"{at}.self_attn"))
    x = op("Add", x, _convolution(graph, graph.norm(x, f"{at}.norm_conv"), f"{at}.conv"))
    x = graph.norm(feed_forward(x, "feed_forward2"), f"{at}.norm_out")
    is_last = layer == graph.config.layers - 1
    graph.output("y", graph.linear(x, "encoder_projector") if is_last else x)
    return graph


def _attention(graph: "_Graph", x: str, at: str) -> str:
    """Self-attention with Transformer-XL's relative positions, which are given to it as a bias."""
    op, constant, heads, width = graph.op, graph.constant, graph.config.heads, graph.config.width
    content_bias, position_bias = (graph.floats(f"{at}.bias_{each}").ravel() for each in "uv")
    weight, bias = graph.weights(f"{at}.q_proj")
    x = op("Unsqueeze", x, constant([0]))
    query = graph.multiply(x, weight, bias + content_bias)
    key, value = (graph.linear(x, f"{at}.{each}_proj") for each in "kv")

    # The keys of the distances depend on no input, so they are made once, from the farthest back to
    # the farthest ahead. A clip of n frames takes the 2n in the middle.
    angles = np.arange(MAX_FRAMES, -MAX_FRAMES, -1)[:, None] / 1e4 ** np.arange(0, 1, 2 / width)
    sinusoids = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, width).astype(np.float32)
    table = sinusoids @ graph.floats(f"{at}.relative_k_proj.weight").T / (width // heads) ** 0.5
    table = table.reshape(len(table), heads, -1).transpose(1, 0, 2).astype(np.float16)
    frames, middle = op("Shape", x, start=1, end=2), constant([MAX_FRAMES])
    bounds = op("Sub", middle, frames), op("Add", middle, frames)
    distances = op("Cast", op("Slice", constant(table), *bounds, constant([1])), to=_FLOAT)

    by_head = op("Add", query, constant(position_bias - content_bias))
    by_head = op("Reshape", by_head, constant([-1, heads, width // heads]))
    scores = op("FusedMatMul", op("Transpose", by_head, perm=[1, 0, 2]), distances, transB=1)
    # Dropping the first n scores and reading the rest as rows of 2n - 1 moves each row one further
    # than the row before it. That turns a column for each distance into a column for each key.
    flat = op("Slice", op("Flatten", scores), frames, constant([2**62]), constant([1]))
    shifted = op(
        "Reshape", flat, op("Concat", constant([1, heads]), frames, constant([-1]), axis=0)
    )
    by_key = op("Slice", shifted, constant([0]), frames, constant([3]))

    mixed = op("MultiHeadAttention", query, key, value, "", "", by_key, num_heads=heads)
    return graph.linear(op("Squeeze", mixed, constant([0])), f"{at}.o_proj")


def _convolution(graph: "_Graph", x: str, at: str) -> str:
    op, constant, width = graph.op, graph.constant, graph.config.width
    weight, bias = graph.weights(f"{at}.pointwise_conv1")
    value = graph.multiply(x, weight[:width], bias[:width])
    x = op("Mul", value, op("Sigmoid", graph.multiply(x, weight[width:], bias[width:])))

    # The batch norm is folded into the depthwise convolution. That is given two dimensions, because
    # ONNX Runtime's fast kernel is only for images.
    weight, bias = graph.weights(f"{at}.depthwise_conv")
    gain, shift = graph.weights(f"{at}.norm")
    gain = gain / np.sqrt(graph.floats(f"{at}.norm.running_var") + _BATCH_NORM_EPSILON)
    bias = (bias - graph.floats(f"{at}.norm.running_mean")) * gain + shift
    kernel, pads = (weight * gain[:, None, None])[:, None], [0, weight.shape[-1] // 2] * 2
    x = op("Transpose", op("Reshape", x, constant([1, 1, -1, width])), perm=[0, 3, 1, 2])
    x = op("Conv", x, constant(kernel), constant(bias), group=width, pads=pads)
    x = op("Reshape", op("Transpose", x, perm=[0, 2, 3, 1]), constant([-1, width]))
    return graph.linear(graph.silu(x), f"{at}.pointwise_conv2")


def _decoder(graph: "_Graph") -> "_Graph":
    config = graph.config
    frames = graph.input("frames", np.float32, ["rows", config.decoder_width])
    tokens = graph.input("tokens", np.int64, ["rows"])
    size = 2 * config.decoder_layers * config.decoder_width
    states = graph.input("states", np.float32, ["rows", size])
    outputs = _decoder_pass(graph, frames, tokens, states)
    for name, value in zip(("logprobs", "durations", "next_states"), outputs, strict=True):
        graph.output(name, value)
    return graph


def _greedy(graph: Graph, body: "_Graph") -> Graph:
    """`Network.greedy` for one clip, as a loop that runs without Python."""
    op, constant, config = body.op, body.constant, body.config

    def number(value: Any) -> str:
        return constant(np.array(value, np.float32))

    body.input("number", np.int64, [])
    body.input("going", np.bool_, [])
    sizes = constant([1] * POSITION + [2 * config.decoder_layers * config.decoder_width])
    frame, last, count, state = body.ops("Split", [body.input("at", np.float32, [None]), sizes], 4)
    logprobs, durations, after = _decoder_pass(
        body,
        op("Gather", "frames", op("Cast", frame, to=_INT64)),
        op("Cast", last, to=_INT64),
        op("Unsqueeze", state, constant([0])),
    )
    token = op("Cast", op("ArgMax", logprobs, axis=1, keepdims=0), to=_FLOAT)
    duration = op("Gather", number(config.durations), op("ArgMax", durations, axis=1, keepdims=0))
    is_blank, count = op("Equal", token, number(config.blank)), op("Add", count, number(1))
    must_move = op("Or", is_blank, op("GreaterOrEqual", count, number(config.max_tokens_per_frame)))
    advance = op("Max", duration, op("Cast", must_move, to=_FLOAT))
    moved = op("Add", frame, advance)
    cursor = (
        moved,
        op("Where", is_blank, last, token),
        op("Where", op("Equal", advance, number(0)), count, number(0)),
        op("Where", is_blank, state, op("Squeeze", after, constant([0]))),
    )
    length = op("Cast", op("Shape", "frames", end=1), to=_FLOAT)
    logprob = op("ReduceMax", logprobs, constant([1]), keepdims=0)
    body.output("goes_on", op("Squeeze", op("Less", moved, length)), np.bool_)
    body.output("next", op("Concat", *cursor, axis=0))
    body.output("pass", op("Concat", token, logprob, frame, duration, moved, axis=0))

    graph.input("frames", np.float32, ["frames", config.decoder_width])
    inputs = [*map(graph.constant, (PASSES, True)), graph.input("cursor", np.float32, [None])]
    next_cursor, passes = graph.ops("Loop", inputs, 2, body=body.proto)
    graph.output("passes", passes)
    graph.output("next_cursor", next_cursor)
    return graph


def _decoder_pass(graph: "_Graph", frames: str, tokens: str, states: str) -> list[str]:
    """The log-probabilities of the tokens and of the durations, and the LSTM's next states."""
    op, constant, config = graph.op, graph.constant, graph.config
    layers = config.decoder_layers
    state = graph.ops("Split", [states], 2 * layers, axis=1, num_outputs=2 * layers)
    table = constant(graph.floats("decoder.embedding.weight").astype(np.float16))
    x = op("Cast", op("Gather", table, tokens), to=_FLOAT)
    for layer in range(layers):
        products = [
            graph.multiply(
                values,
                graph.floats(f"decoder.lstm.weight_{name}_l{layer}"),
                graph.floats(f"decoder.lstm.bias_{name}_l{layer}"),
            )
            for name, values in (("ih", x), ("hh", state[layer]))
        ]
        write, keep, new, read = graph.ops(
            "Split", [op("Add", *products)], 4, axis=1, num_outputs=4
        )
        kept = op("Mul", op("Sigmoid", keep), state[layers + layer])
        cell = op("Add", kept, op("Mul", op("Sigmoid", write), op("Tanh", new)))
        x = op("Mul", op("Sigmoid", read), op("Tanh", cell))
        state[layer], state[layers + layer] = x, cell
    joined = op("Relu", op("Add", frames, graph.linear(x, "decoder.decoder_projector")))
    sizes = constant([config.vocabulary_size, len(config.durations)])
    logits = graph.ops("Split", [graph.linear(joined, "joint.head"), sizes], 2, axis=1)
    return [*(op("LogSoftmax", each) for each in logits), op("Concat", *state, axis=1)]


class _Graph(Graph):
    """Adds layers to a graph, with their weights from the checkpoint."""

    def __init__(self, checkpoint: Checkpoint, config: Config) -> None:
        super().__init__("parakeet")
        self._checkpoint, self.config = checkpoint, config

    def floats(self, name: str) -> Floats:
        return self._checkpoint[name].astype(np.float32, copy=False)

    def weights(self, layer: str) -> tuple[Floats, Floats]:
        """The layer's weight and bias."""
        weight, bias = self._checkpoint.linear(layer)
        return weight.astype(np.float32, copy=False), bias.astype(np.float32, copy=False)

    def multiply(self, x: str, weight: Floats, bias: Floats) -> str:
        """A linear layer in int8. `x` is quantized as it runs, with one scale for all of it."""
        values, scales = int8_rows(weight.reshape(len(weight), -1))
        inputs = [x, self.constant(values.T), self.constant(scales)]
        added = ["", self.constant(bias)] if bias.any() else []
        return self.op("DynamicQuantizeMatMul", *inputs, *added)

    def linear(self, x: str, layer: str, scale: float = 1) -> str:
        weight, bias = self.weights(layer)
        return self.multiply(x, weight * scale, bias * scale)

    def norm(self, x: str, layer: str) -> str:
        return self.op("LayerNormalization", x, *map(self.constant, self.weights(layer)))

    def silu(self, x: str) -> str:
        return self.op("QuickGelu", x, alpha=1.0)
