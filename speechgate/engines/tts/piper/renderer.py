"""A faster form of a Piper voice's flow and vocoder. It computes the same in float32."""

from typing import Any

import numpy as np

from speechgate.engines.runtime.onnx_rewrite import Rewriter, attributes

KEEP_FROM, KEEP_TO = "keep_from", "keep_to"
"""The renderer's inputs that select which of the flow's frames go on to the vocoder."""
ROWS = "rows"
"""The renderer's input that lists, for each row of its output, which of the kept frames it has."""
_FIRST_WEIGHT = "dec.conv_pre.weight"


class Renderer(Rewriter):
    """Makes the convolutions two-dimensional. The last take the frames in rows, one a thread.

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
        self._height = self.constant([2])  # the axis that an image has before time

    def rewrite(self, node: Any) -> str | None:
        op, kind = self.op, node.op_type
        images = [name for name in node.input if name in self._channels]
        if kind == "Conv" and node.input[1] in self.tensors:
            return self._convolve(node)
        if not images:
            return None
        x = images[0]
        if kind == "ConvTranspose":
            return self._upsample(x, node)
        if kind not in ("Add", "Div", "LeakyRelu"):
            return None
        channels = self._channels[x]
        ones = self.constant(np.ones((channels, 1, 1, 1), np.float32))
        if kind == "Add":  # an input that is not an image is the speaker's conditioning
            others = (op("Unsqueeze", n, self._height) for n in node.input if n not in images)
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
        shape = ["batch", channels, f"rows_{channels}", f"steps_{channels}"]
        self.declare(node.output[0], shape)
        return self.declare(value, shape)

    def _convolve(self, node: Any) -> str:
        """The vocoder's values stay images. Any other is one only within its convolution."""
        op, (x, name, *bias) = self.op, node.input
        in_vocoder = x in self._channels or name == _FIRST_WEIGHT
        if name == _FIRST_WEIGHT:
            x = op("Slice", x, KEEP_FROM, KEEP_TO, self.constant([2]))
        x = x if x in self._channels else op("Unsqueeze", x, self._height)
        weight, given = self.floats(name), attributes(node)
        pads, dilations = [0, given["pads"][0], 0, given["pads"][1]], [1, *given["dilations"]]
        x = op("Conv", x, self.constant(weight[:, :, None]), *bias, pads=pads, dilations=dilations)
        return self._image(x, node, len(weight)) if in_vocoder else op("Squeeze", x, self._height)

    def _upsample(self, x: str, node: Any) -> str:
        op, constant = self.op, self.constant
        weight, bias = map(self.floats, node.input[1:])
        [stride], [pad, _] = attributes(node)["strides"], attributes(node)["pads"]
        if len(self._strides) == 1:
            frames = op("Reshape", x, constant([0, len(weight), -1, self._strides[0]]))
            x = op("Reshape", op("Gather", frames, ROWS, axis=2), constant([0, 0, 0, -1]))
        self._strides.append(stride)
        inputs = x, constant(weight[:, :, None]), constant(bias)
        x = op("ConvTranspose", *inputs, strides=[1, stride], pads=[0, pad, 0, pad])
        ones = constant(np.ones((len(bias), 1, 1, 1), np.float32))
        return self._image(op("Conv", x, ones, group=len(bias)), node, len(bias))
