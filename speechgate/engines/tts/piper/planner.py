"""Faster forms of the layers that plan a Piper sentence. They compute the same in float32.

The export spends much of its time on thousands of small nodes. These have time as their first
axis, and no masks, because a sentence is never padded.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from speechgate.engines.runtime.onnx_rewrite import Rewriter
from speechgate.engines.tts.piper.spline import BINS, inverse_spline

_ENCODER = "enc_p.encoder."
_FLOAT, _INT64 = 1, 7  # ONNX's numbers for these types
_FIRST_SEPARABLE = "convs.convs_sep.0.weight"


class Planner(Rewriter):
    def __init__(self, published: Any, durations: str, expansions: list[str]) -> None:
        """`expansions` are the matrix products that repeat each phoneme for its duration."""
        super().__init__(published)
        self._durations, self._expansions = durations, expansions
        nodes = published.graph.node
        inputs = {node.input[1]: node.input[0] for node in nodes if node.op_type == "Conv"}
        stacks: dict[tuple[str, str], Callable[[str, str], str]] = {
            (f"{_ENCODER}attn_layers.0.conv_q.weight", "enc_p.proj.weight"): self._encoder
        }
        for first in inputs:
            if (owner := first.removesuffix(_FIRST_SEPARABLE)) != first:
                stacks[first, f"{owner}proj.weight"] = partial(self._separable, f"{owner}convs.")
        self._stacks = {
            inputs[after]: (inputs[first], build)
            for (first, after), build in stacks.items()
            if first in inputs and after in inputs
        }
        """By the output of each stack of layers: its input, and the method that rebuilds it."""
        self._halves = {
            node.output[0]: node.output[-1] for node in nodes if node.op_type == "Split"
        }
        self._splines = {
            inputs[pre]: (inputs[f"{flow}proj.weight"], f"{flow}proj")
            for pre in inputs
            if (flow := pre.removesuffix("pre.weight")).startswith("dp.flows.") and flow != pre
            if inputs[pre] in self._halves
            and self.tensors[f"{flow}proj.bias"].dims == [3 * BINS - 1]
        }
        """By the half that a flow keeps: the input and the name of the layer for its spline."""

    def rewrite(self, node: Any) -> str | None:
        op, constant = self.op, self.constant
        if node.output[0] in self._expansions:
            return op("Gather", node.input[1], self._phoneme_of_each_frame(), axis=1)
        if node.op_type == "Concat" and (kept := node.input[0]) in self._splines:
            hidden, layer = self._splines[kept]
            parameters = self._convolve(self.time_first(hidden), layer, "")
            y, channels = (
                self.time_first(self._halves[kept]),
                self.tensors[f"{layer}.weight"].dims[1],
            )
            x = inverse_spline(self, y, parameters, channels)
            return op("Concat", kept, self.channels_first(x), axis=1)
        if node.output[0] not in self._stacks:
            return None
        source, build = self._stacks[node.output[0]]
        x = self.time_first(source)
        steps = self._column(op("Gather", op("Shape", x), constant(0)))
        return self.channels_first(build(x, steps))

    def _phoneme_of_each_frame(self) -> str:
        op, constant = self.op, self.constant
        durations = op("Cast", op("Reshape", self._durations, constant([-1])), to=_INT64)
        ends = op("CumSum", durations, constant(0))
        frames = self._column(op("Gather", ends, constant(-1)))
        return op("ArgMax", op("Cast", op("Less", frames, ends), to=_FLOAT), axis=1, keepdims=0)

    def _column(self, length: str) -> str:
        steps = self.op("Range", self.constant(0), length, self.constant(1))
        return self.op("Unsqueeze", steps, self.constant([1]))

    def _encoder(self, x: str, steps: str) -> str:
        op = self.op
        for at in range(self._count(f"{_ENCODER}attn_layers.", ".emb_rel_k")):
            attended = self._attention(x, f"{_ENCODER}attn_layers.{at}", steps)
            x = self._norm(op("Add", x, attended), f"{_ENCODER}norm_layers_1.{at}")
            hidden = op("Relu", self._convolve(x, f"{_ENCODER}ffn_layers.{at}.conv_1", steps))
            fed = self._convolve(hidden, f"{_ENCODER}ffn_layers.{at}.conv_2", steps)
            x = self._norm(op("Add", x, fed), f"{_ENCODER}norm_layers_2.{at}")
        return x

    def _separable(self, stack: str, x: str, steps: str) -> str:
        """The duration predictor's dilated, depthwise separable convolutions."""
        op, constant = self.op, self.constant
        for at in range(self._count(f"{stack}convs_sep.", ".weight")):
            weight = self.floats(f"{stack}convs_sep.{at}.weight")[:, 0].T
            y = op("Mul", self._taps(x, len(weight), steps, len(weight) ** at), constant(weight))
            y = op("ReduceSum", y, constant([1]), keepdims=0)
            y = op("Add", y, f"{stack}convs_sep.{at}.bias")
            y = op("Gelu", self._norm(y, f"{stack}norms_1.{at}"))
            y = self._convolve(y, f"{stack}convs_1x1.{at}", steps)
            x = op("Add", x, op("Gelu", self._norm(y, f"{stack}norms_2.{at}")))
        return x

    def _attention(self, x: str, layer: str, steps: str) -> str:
        """Its relative positions reach only a few steps each way, so just that band is computed.

        The keys are padded by that reach, and the padding is masked.
        """
        op, constant = self.op, self.constant
        [keys], [values] = (self.floats(f"{layer}.emb_rel_{each}") for each in "kv")
        band, width = keys.shape
        heads = len(self.floats(f"{layer}.conv_q.bias")) // width
        reach = band // 2

        def by_head(name: str, perm: list[int], pad: int = reach) -> str:
            y = op("Pad", self._convolve(x, f"{layer}.{name}", steps), constant([pad, 0] * 2))
            return op("Transpose", op("Reshape", y, constant([-1, heads, width])), perm=perm)

        query = op("Mul", by_head("conv_q", [1, 0, 2], 0), constant(np.float32(width**-0.5)))
        scores = op("MatMul", query, by_head("conv_k", [1, 2, 0]))
        near = op("Add", steps, constant(np.tile(np.arange(band), (heads, 1, 1))))
        by_position = op("MatMul", query, constant(keys.T))
        nearby = op("Add", op("GatherElements", scores, near, axis=2), by_position)
        scores = op("ScatterElements", scores, near, nearby, axis=2)
        unmasked = op("ConstantOfShape", op("Gather", op("Shape", x), constant([0])))
        mask = op("Pad", unmasked, constant([reach] * 2), constant(np.float32(-1e4)))
        weights = op("Softmax", op("Add", scores, mask), axis=2)
        mixed = op("MatMul", weights, by_head("conv_v", [1, 0, 2]))
        by_position = op("MatMul", op("GatherElements", weights, near, axis=2), constant(values))
        mixed = op("Transpose", op("Add", mixed, by_position), perm=[1, 0, 2])
        return self._convolve(op("Flatten", mixed, axis=1), f"{layer}.conv_o", steps)

    def _convolve(self, x: str, layer: str, steps: str) -> str:
        """The taps are lined up on whichever side of the matrix product has fewer channels."""
        op, constant = self.op, self.constant
        weight, bias = self.floats(f"{layer}.weight"), f"{layer}.bias"
        outputs, inputs, taps = weight.shape
        if taps == 1 or inputs <= outputs:
            x = x if taps == 1 else op("Flatten", self._taps(x, taps, steps), axis=1)
            return op("Gemm", x, constant(weight.transpose(2, 1, 0).reshape(-1, outputs)), bias)
        x = op("MatMul", x, constant(weight.transpose(1, 2, 0).reshape(inputs, -1)))
        x = op("Reshape", op("Pad", x, constant([taps // 2, 0] * 2)), constant([-1, outputs]))
        rows = op("Add", op("Mul", steps, constant(taps)), constant((taps + 1) * np.arange(taps)))
        return op("Add", op("ReduceSum", op("Gather", x, rows), constant([1]), keepdims=0), bias)

    def _taps(self, x: str, taps: int, steps: str, dilation: int = 1) -> str:
        """For each step, the steps that a convolution's taps read."""
        op, constant = self.op, self.constant
        x = op("Pad", x, constant([taps // 2 * dilation, 0] * 2))
        return op("Gather", x, op("Add", steps, constant(dilation * np.arange(taps))))

    def _norm(self, x: str, layer: str) -> str:
        return self.op("LayerNormalization", x, f"{layer}.gamma", f"{layer}.beta")

    def _count(self, start: str, end: str) -> int:
        return sum(name.startswith(start) and name.endswith(end) for name in self.tensors)
