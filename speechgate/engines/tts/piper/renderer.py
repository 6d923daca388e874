"""A faster form of a Piper voice's vocoder. It computes the same in float32."""

from typing import Any

import numpy as np

from speechgate.engines.runtime.onnx_rewrite import Rewriter, attributes, polyphase

KEEP_FROM, KEEP_TO = "keep_from", "keep_to"
"""The renderer's inputs that select which of the flow's frames go on to the vocoder."""
ROWS = "rows"
"""The renderer's input that lists, for each row of its output, which of the kept frames it has."""


class Renderer(Rewriter):
    """Makes the vocoder two-dimensional. Its later stages take the frames in rows, one a thread.

    ONNX Runtime has direct convolutions only for images. It keeps their data in a blocked layout
    while the nodes are convolutions, or sums of values whose shapes are declared equal. So the
    other nodes become convolutions too, of one tap on each channel.
    """

    def __init__(self, published: Any) -> None:
        super().__init__(published)
        self._channels: dict[str, int] = {}
        """The values that have become images, each with its number of channels."""
        self._scaled: dict[str, str] = {}
        self._strides: list[int] = []

    def rewrite(self, node: Any) -> str | None:
        op, kind = self.op, node.op_type
        if "dec.conv_pre.weight" in node.input:
            time = self.constant([2])
            kept = op("Slice", node.input[0], KEEP_FROM, KEEP_TO, time)
            return self._convolve(op("Unsqueeze", kept, time), node)
        if not (images := [name for name in node.input if name in self._channels]):
            return None
        x = images[0]
        if kind == "Conv":
            return self._convolve(x, node)
        if kind == "ConvTranspose":
            return self._upsample(x, node)
        if kind not in ("Add", "Div", "LeakyRelu"):
            return None
        channels = self._channels[x]
        ones = self.constant(np.ones((channels, 1, 1, 1), np.float32))
        if kind == "Add":  # an input that is not an image is the speaker's conditioning
            others = (op("Unsqueeze", n, self.constant([2])) for n in node.input if n not in images)
            result = op("Add", *images, *others)
        elif kind == "Div":
            result = op("Conv", x, op("Div", ones, node.input[1]), group=channels)
            self._scaled[node.output[0]] = result
        else:
            scaled = self._scaled.setdefault(x, op("Conv", x, ones, group=channels))
            result = op(kind, scaled, **attributes(node))
        return self._image(result, node, channels)

    def _image(self, value: str, node: Any, channels: int) -> str:
        """Each upsampling changes the channels, so their number also tells the shape."""
        self._channels[node.output[0]] = channels
        shape = [1, channels, f"rows_{channels}", f"steps_{channels}"]
        self.declare(node.output[0], shape)
        return self.declare(value, shape)

    def _convolve(self, x: str, node: Any) -> str:
        weight, given = self.floats(node.input[1]), attributes(node)
        pads, dilations = [0, given["pads"][0], 0, given["pads"][1]], [1, *given["dilations"]]
        inputs = [x, self.constant(weight[:, :, None]), *node.input[2:]]
        return self._image(
            self.op("Conv", *inputs, pads=pads, dilations=dilations), node, len(weight)
        )

    def _upsample(self, x: str, node: Any) -> str:
        op, constant = self.op, self.constant
        weight, bias = map(self.floats, node.input[1:])
        [stride], [pad, _] = attributes(node)["strides"], attributes(node)["pads"]
        if len(self._strides) == 1:
            frames = op("Reshape", x, constant([1, len(weight), -1, self._strides[0]]))
            x = op("Reshape", op("Gather", frames, ROWS, axis=2), constant([0, 0, 0, -1]))
        self._strides.append(stride)
        weight, biases = polyphase(weight, stride, pad)[:, :, None], np.tile(bias, stride)
        x = op("Conv", x, constant(weight), constant(biases), pads=[0, 1, 0, 1])
        x = op("Reshape", op("Transpose", x, perm=[0, 2, 3, 1]), constant([0, 0, -1, len(bias)]))
        x = op("Transpose", x, perm=[0, 3, 1, 2])
        ones = constant(np.ones((len(bias), 1, 1, 1), np.float32))
        return self._image(op("Conv", x, ones, group=len(bias)), node, len(bias))
