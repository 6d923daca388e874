"""Faster forms of Piper's text encoder and duration predictor. They compute the same in float32.

The export spends much of its time on their thousands of small nodes. These have time as their first
axis, and no masks, because a sentence is never padded.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from speechgate.engines.runtime.onnx_rewrite import Rewriter

_ENCODER = "enc_p.encoder."
_BINS = 10
_BOUND = 5.0
"""Beyond this, a spline is the identity."""
_LEAST = 1e-3
"""The least slope, and the least share of a bin."""


class Planner(Rewriter):
    def __init__(self, published: Any) -> None:
        super().__init__(published)
        nodes = published.graph.node
        self._convs = {
            node.input[1].removesuffix(".weight"): node for node in nodes if node.op_type == "Conv"
        }
        stacks: dict[tuple[str, str], Callable[[str, str], str]] = {
            (f"{_ENCODER}attn_layers.0.conv_q", "enc_p.proj"): self._encoder
        }
        for first in self._convs:
            if (owner := first.removesuffix("convs.convs_sep.0")) != first:
                stacks[first, f"{owner}proj"] = partial(self._separable, f"{owner}convs.")
        self._stacks = {
            self._convs[after].input[0]: (self._convs[first].input[0], build)
            for (first, after), build in stacks.items()
            if first in self._convs and after in self._convs
        }
        """By the output of each stack of layers: its input, and the method that rebuilds it."""
        halves = {node.output[0]: node.output[-1] for node in nodes if node.op_type == "Split"}
        self._splines = {
            pre.input[0]: (halves[pre.input[0]], f"{flow}.proj")
            for name, pre in self._convs.items()
            if (flow := name.removesuffix(".pre")).startswith("dp.flows.") and flow != name
            if pre.input[0] in halves and self.tensors[f"{flow}.proj.bias"].dims == [3 * _BINS - 1]
        }
        """By the half that a flow keeps: the other half, and the layer that shapes its spline."""

    def rewrite(self, node: Any) -> str | None:
        if node.output[0] in self._stacks:
            op, constant, (source, build) = self.op, self.constant, self._stacks[node.output[0]]
            length = op("Gather", op("Shape", x := self.time_first(source)), constant(0))
            steps = op("Unsqueeze", op("Range", constant(0), length, constant(1)), constant([1]))
            return self.channels_first(build(x, steps))
        if node.op_type == "Concat" and (kept := node.input[0]) in self._splines:
            other, layer = self._splines[kept]
            parameters = self.time_first(self._convs[layer].output[0])
            channels = self.tensors[f"{layer}.weight"].dims[1]
            x = self._inverse_spline(self.time_first(other), parameters, channels)
            return self.op("Concat", kept, self.channels_first(x), axis=1)
        return None

    def _encoder(self, x: str, steps: str) -> str:
        op = self.op
        for at in range(sum(name.endswith(".conv_q") for name in self._convs)):
            attended = self._attention(x, f"{_ENCODER}attn_layers.{at}", steps)
            x = self._norm(op("Add", x, attended), f"{_ENCODER}norm_layers_1.{at}")
            hidden = op("Relu", self._convolve(x, f"{_ENCODER}ffn_layers.{at}.conv_1", steps))
            fed = self._convolve(hidden, f"{_ENCODER}ffn_layers.{at}.conv_2", steps)
            x = self._norm(op("Add", x, fed), f"{_ENCODER}norm_layers_2.{at}")
        return x

    def _separable(self, stack: str, x: str, steps: str) -> str:
        """The duration predictor's dilated, depthwise separable convolutions."""
        op, constant = self.op, self.constant
        for at in range(sum(name.startswith(f"{stack}convs_sep.") for name in self._convs)):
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

    def _inverse_spline(self, y: str, parameters: str, channels: int) -> str:
        """The duration predictor's rational-quadratic spline, for which the export has some 300
        nodes. The formulas are from "Neural Spline Flows" (Durkan et al. 2019).

        `y` is a column. Each row of `parameters` has the bins' widths and heights, and the slopes
        between them. `channels` is the width of the layer that they were projected from.
        """
        op, constant = self.op, self.constant

        def floats(value: object) -> str:
            return constant(np.asarray(value, np.float32))

        def knots(sizes: str) -> str:
            shares = op("Softmax", op("Mul", sizes, floats(channels**-0.5)), axis=1)
            sums = np.tri(_BINS + 1, _BINS, -1).T * (1 - _LEAST * _BINS) * 2 * _BOUND
            least = (_LEAST * np.arange(_BINS + 1) * 2 - 1) * _BOUND
            return op("Gemm", shares, floats(sums), floats(least))

        parts = constant([_BINS, _BINS, _BINS - 1])
        widths, heights, slopes = self.ops("Split", [parameters, parts], 3, axis=1)
        slopes = op("Add", op("Softplus", slopes), floats(_LEAST))
        slopes = op("Pad", slopes, constant([0, 1, 0, 1]), floats(1))
        xs, ys = knots(widths), knots(heights)

        inside = op("Clip", y, floats(-_BOUND), floats(_BOUND))
        inner = op("Gather", ys, constant(np.arange(1, _BINS)), axis=1)
        passed = op("Where", op("Less", inside, inner), constant(0), constant(1))
        ends = op("Add", op("ReduceSum", passed, constant([1])), constant([0, 1]))
        (x0, x1), (y0, y1), (d0, d1) = (
            self.ops(
                "Split", [op("GatherElements", each, ends, axis=1), constant([1, 1])], 2, axis=1
            )
            for each in (xs, ys, slopes)
        )

        width, height, rise = op("Sub", x1, x0), op("Sub", y1, y0), op("Sub", inside, y0)
        slope = op("Div", height, width)
        bend = op("Mul", rise, op("Sub", op("Add", d0, d1), op("Add", slope, slope)))
        a = op("Add", bend, op("Mul", height, op("Sub", slope, d0)))
        b = op("Sub", op("Mul", height, d0), bend)
        c = op("Mul", op("Add", slope, slope), rise)  # the usual c, times -2
        root = op("Sqrt", op("Add", op("Mul", b, b), op("Mul", op("Add", a, a), c)))
        x = op("Add", x0, op("Mul", width, op("Div", c, op("Add", b, root))))
        return op("Add", x, op("Sub", y, inside))
