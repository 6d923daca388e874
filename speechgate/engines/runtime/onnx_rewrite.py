"""Copies a published ONNX graph, with some of its layers replaced by faster ones."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgate.engines.runtime.onnx_graph import Graph


class Rewriter(Graph):
    """Declare the inputs, call `copy`, and declare the outputs. Any value may be either."""

    def __init__(self, published: Any) -> None:
        [opset] = (each.version for each in published.opset_import if not each.domain)
        super().__init__(published.graph.name, opset)
        self._published = published.graph
        self.tensors = {each.name: each for each in published.graph.initializer}

    def rewrite(self, node: Any) -> str | None:
        """Add nodes that take this one's place and return their result, or keep it with None."""
        return None

    def copy(self) -> None:
        for node in self._published.node:
            if result := self.rewrite(node):
                node = self._onnx.helper.make_node("Identity", [result], node.output)
            self.proto.node.append(node)

    def floats(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._onnx.numpy_helper.to_array(self.tensors[name]))

    def time_first(self, x: str) -> str:
        """From [1, channels, time] to [time, channels]."""
        return self.op("Transpose", self.op("Squeeze", x, self.constant([0])))

    def channels_first(self, x: str) -> str:
        return self.op("Unsqueeze", self.op("Transpose", x), self.constant([0]))

    def save(self, path: Path) -> None:
        """Save only what leads from the inputs to the outputs."""
        graph = self.proto
        given, needed = ({each.name for each in values} for values in (graph.input, graph.output))
        for at, node in reversed([*enumerate(graph.node)]):
            if any(name in needed and name not in given for name in node.output):
                needed.update(node.input)
            else:
                del graph.node[at]
        for at, tensor in reversed([*enumerate(graph.initializer)]):
            if tensor.name not in needed:
                del graph.initializer[at]
        graph.initializer.extend(each for name, each in self.tensors.items() if name in needed)
        # The weights go inside the file. Beside it, they would stay mapped after being repacked.
        self._onnx.save(self._model, path)


def attributes(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    return {each.name: get_attribute_value(each) for each in node.attribute}
