"""The inverse rational-quadratic spline of VITS's duration predictor, as a few ONNX nodes.

The export has some 300 for each. The formulas are from "Neural Spline Flows" (Durkan et al. 2019).
"""

import numpy as np

from speechgate.engines.runtime.onnx_graph import Graph

BINS = 10
_BOUND = 5.0
"""Beyond this, the spline is the identity."""
_LEAST = 1e-3
"""The least slope, and the least share of a bin."""


def inverse_spline(graph: Graph, y: str, parameters: str, channels: int) -> str:
    """`y` is a column. Each row of `parameters` has the bins' widths and heights, and the slopes
    between them. `channels` is the width of the layer that they were projected from.
    """
    op = graph.op

    def floats(value: object) -> str:
        return graph.constant(np.asarray(value, np.float32))

    def knots(sizes: str) -> str:
        shares = op("Softmax", op("Mul", sizes, floats(channels**-0.5)), axis=1)
        sums = np.tri(BINS + 1, BINS, -1).T * (1 - _LEAST * BINS) * 2 * _BOUND
        least = (_LEAST * np.arange(BINS + 1) * 2 - 1) * _BOUND
        return op("Gemm", shares, floats(sums), floats(least))

    parts = graph.constant([BINS, BINS, BINS - 1])
    widths, heights, slopes = graph.ops("Split", [parameters, parts], 3, axis=1)
    slopes = op("Add", op("Softplus", slopes), floats(_LEAST))
    slopes = op("Pad", slopes, graph.constant([0, 1, 0, 1]), floats(1))
    xs, ys = knots(widths), knots(heights)

    inside = op("Clip", y, floats(-_BOUND), floats(_BOUND))
    inner = op("Gather", ys, graph.constant(np.arange(1, BINS)), axis=1)
    passed = op("Where", op("Less", inside, inner), graph.constant(0), graph.constant(1))
    ends = op("Add", op("ReduceSum", passed, graph.constant([1])), graph.constant([0, 1]))
    (x0, x1), (y0, y1), (d0, d1) = (
        graph.ops(
            "Split", [op("GatherElements", each, ends, axis=1), graph.constant([1, 1])], 2, axis=1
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
