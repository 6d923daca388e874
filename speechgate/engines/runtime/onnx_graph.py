"""Builds ONNX graphs node by node, so that a checkpoint can be converted without torch."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

INT8_VARIANT = "onnx-int8-pairs"
"""Names the cache's entries that hold `int8_rows`. It has to change when that function does."""

_FUSED = "com.microsoft"
_FUSED_OPS = {
    "DynamicQuantizeMatMul",
    "FusedMatMul",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "QuickGelu",
}


class Graph:
    """An ONNX graph under construction. Values are passed by name."""

    def __init__(self, name: str, opset: int = 20) -> None:
        import onnx

        self._onnx, self._opset = onnx, opset
        opsets = [onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid(_FUSED, 1)]
        self._model = onnx.ModelProto(ir_version=10, opset_import=opsets)
        self.proto = self._model.graph
        """The graph as the body of a loop. Its name keeps its values apart from the outer ones."""
        self.proto.name = name

    def save(self, path: Path) -> None:
        # Weights go beside the graph: a protobuf cannot pass 2 GB.
        self._onnx.save(self._model, path, save_as_external_data=True, location=f"{path.stem}.data")

    def serialized(self) -> bytes:
        return bytes(self._model.SerializeToString())

    def input(self, name: str, dtype: type, shape: list[Any]) -> str:
        kind = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.proto.input.append(self._onnx.helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str, dtype: type = np.float32) -> str:
        kind = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.proto.node.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self.proto.output.append(self._onnx.helper.make_tensor_value_info(name, kind, None))
        return name

    def declare(self, value: str, shape: list[Any]) -> str:
        """State a float value's shape. Sizes with the same name are equal."""
        self.proto.value_info.append(self._onnx.helper.make_tensor_value_info(value, 1, shape))
        return value

    def constant(self, value: Any) -> str:
        name = f"{self.proto.name}/constant_{len(self.proto.initializer)}"
        self.proto.initializer.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def ops(self, kind: str, inputs: list[str], count: int, **attributes: Any) -> list[str]:
        node_name = f"{self.proto.name}/{kind}_{len(self.proto.node)}"
        outputs = [f"{node_name}_{index}" for index in range(count)]
        is_fused = kind in _FUSED_OPS or (kind == "Gelu" and self._opset < 20)
        domain = _FUSED if is_fused else ""
        node = self._onnx.helper.make_node(kind, inputs, outputs, domain=domain, **attributes)
        self.proto.node.append(node)
        return outputs

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(kind, list(inputs), 1, **attributes)[0]


def int8_rows(weight: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """A matrix in int8, and the scale of each row. Its products are exact on every CPU.

    An x86 CPU without VNNI adds two neighbouring products in 16 bits, and saturates. An activation
    is at most 255, so the sum fits if the two weights add up to no more than 128. Each row's scale
    therefore covers the sums of its pairs too. Large weights are seldom neighbours, so that costs
    far less than the whole bit that a limit of 63 would.
    """
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    peaks = np.maximum(np.abs(weight).max(axis=1), np.abs(pairs).max(axis=1, initial=0))
    scales = (peaks / 127).clip(1e-30)  # rounding can add 1 to a pair
    return np.rint(weight / scales[:, None]).astype(np.int8), scales
