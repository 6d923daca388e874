"""Splits a Piper voice's graph in two, so that a sentence's audio can be streamed in chunks.

The planner reads the whole sentence and expands it to frames, which fixes its prosody. The renderer
(VITS's flow and vocoder) has only convolutions, so given enough frames of context, a chunk of its
output equals the same frames of an unchunked run.
"""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechgate.audio import Floats
from speechgate.engines.tts.piper.planner import Planner
from speechgate.engines.tts.piper.renderer import KEEP_FROM, KEEP_TO, ROWS, Renderer

VARIANT = "piper-halves"
"""The cache entry's name. It changes when the graphs do."""
PLANNER, RENDERER = "planner.onnx", "renderer.onnx"
_FLOW_CONTEXT, _ROW_CONTEXT = 32, 2
"""The receptive fields of the flow and of the vocoder's later stages, in frames on each side."""


def vocoder_context(quality: str | None) -> int:
    """The vocoder's receptive field, in frames on each side.

    It is wider in high-quality voices, which have deeper residual blocks.
    """
    return 10 if quality in ("x_low", "low", "medium") else 14


class Excerpt(NamedTuple):
    """What the renderer needs for some of a sentence's frames."""

    values: list[Floats]
    layout: dict[str, Any]
    """The renderer's other inputs, which all rows of a batch share."""
    wanted: tuple[Any, Any]
    """The row and the place in it of each frame, in the renderer's output."""

    def shape(self) -> Hashable:
        return self.values[0].shape, *(each.tobytes() for each in self.layout.values())


def excerpt(plan: Sequence[Floats], frames: range, context: int, rows: int) -> Excerpt:
    """`plan` is the planner's output without the durations."""
    total = plan[0].shape[2]
    low, high = max(0, frames.start - context), min(total, frames.stop + context)
    first = max(0, low - _FLOW_CONTEXT)
    values = [
        each[:, :, first : high + _FLOW_CONTEXT] if each.shape[2] == total else each
        for each in plan
    ]
    size = -(-len(frames) // rows)
    width = min(size + 2 * _ROW_CONTEXT, high - low)
    starts = (np.array(frames[::size]) - _ROW_CONTEXT).clip(low, high - width)
    layout = {
        KEEP_FROM: np.array([low - first]),
        KEEP_TO: np.array([high - first]),
        ROWS: starts[:, None] - low + np.arange(width),
    }
    row = np.arange(len(frames)) // size
    return Excerpt(values, layout, (row, np.array(frames) - starts[row]))


def render(renderer: Any, batch: Sequence[Excerpt]) -> list[Floats]:
    """The samples of each excerpt. They all have the same shape."""
    stacked = map(np.concatenate, zip(*(each.values for each in batch), strict=True))
    inputs = dict(zip((each.name for each in renderer.get_inputs()), stacked, strict=False))
    [output] = renderer.run(None, inputs | batch[0].layout)
    output = output.reshape(len(batch), *batch[0].layout[ROWS].shape, -1)
    return [samples[each.wanted].ravel() for samples, each in zip(output, batch, strict=True)]


def split(source: Path, target: Path) -> None:
    """Write both parts into `target`, or nothing if the graph is not laid out as Piper's are.

    The planner gives each input's duration in frames, and then the renderer's inputs in order.
    """
    import onnx

    model = onnx.load(source)
    graph, opset = model.graph, model.opset_import[0].version
    producers = {name: node for node in graph.node for name in node.output}
    # Older exports have no names on their nodes, but all keep the names of their weights.
    convs_by_weight = {node.input[1]: node for node in graph.node if node.op_type == "Conv"}
    flow, vocoder = (
        convs_by_weight.get("flow.flows.6.pre.weight"),
        convs_by_weight.get("dec.conv_pre.weight"),
    )
    durations = [node.output[0] for node in graph.node if node.op_type == "Ceil"]
    if flow is None or vocoder is None or len(durations) != 1 or opset < 13:
        return
    halves = producers[flow.input[0]]
    flipped = producers[halves.input[0]]
    if (halves.op_type, flipped.op_type) != ("Split", "Slice"):
        return

    inputs, frames = [each.name for each in graph.input], flipped.input[0]
    varying, rendered = _downstream(graph, inputs), _downstream(graph, [frames])
    used = {name for node in graph.node if rendered.intersection(node.input) for name in node.input}
    # The renderer takes the frames, and also the mask and the speaker conditioning.
    shared = [frames, *sorted(used & varying - rendered)]

    planner = Planner(model)
    for each in graph.input:
        kind = each.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        planner.input(each.name, dtype.type, [None] * len(kind.shape.dim))
    planner.copy()
    for at, name in enumerate([*durations, *shared]):
        planner.output(f"plan_{at}", name)

    renderer = Renderer(model)
    for name in shared:
        renderer.input(name, np.float32, [None] * 3)
    for name, shape in ((KEEP_FROM, [1]), (KEEP_TO, [1]), (ROWS, [None, None])):
        renderer.input(name, np.int64, shape)
    renderer.copy()
    renderer.output("samples", graph.output[0].name)
    planner.save(target / PLANNER)
    renderer.save(target / RENDERER)


def _downstream(graph: Any, names: list[str]) -> set[str]:
    reached = set(names)
    for node in graph.node:
        if reached.intersection(node.input):
            reached.update(node.output)
    return reached
