"""The interface that the engine needs from Parakeet's network, in any library.

Values of the type `Any` are the library's own arrays, which stay on its device.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from speechgate.audio import Floats
from speechgate.engines.stt.parakeet.config import Config

POSITION = 3
"""A cursor starts with this many numbers, and the LSTM's state follows."""
PASSES = 32
"""How many decoder passes one call of `Network.greedy` makes, at most."""


@dataclass(eq=False)
class Encoding:
    """One clip on its way through the encoder."""

    values: Any
    """The samples, then the output of each part of the encoder, and at last the frames."""
    hop: int
    """The samples for each row of the spectrogram."""
    parts_done: int = 0
    done: bool = False


class Scores(NamedTuple):
    """The decoder's output. Each array has a row for each row of its input."""

    tokens: NDArray[np.int64]
    """The most likely next tokens, best first. One of them may be the blank."""
    logprobs: Floats
    durations: Floats
    """The log-probability of each of `Config.durations`."""
    states: Any
    """The LSTM's state after it has read the input token."""


class Network(Protocol):
    start: Any
    """The `first_cursor`."""

    def encode(self, clips: Sequence[Encoding]) -> None:
        """Run all of the encoder, or its next part. The clips have the same `hop`."""

    def greedy(
        self, frames: Sequence[Any], cursors: Sequence[Any]
    ) -> tuple[Sequence[Floats], Sequence[Any]]:
        """Search on from each clip's cursor, and return each clip's passes and its next cursor.

        A pass is a row of: the token or blank, its log-probability, its frame, its duration, and
        the next frame. There may be passes beyond the clip's end, which mean nothing.
        """

    def decode(
        self, frames: Sequence[Any], tokens: Sequence[int], states: Sequence[Any], candidates: int
    ) -> Scores:
        """One pass: give each row's token to the LSTM, and join its output with the row's frame."""


def first_cursor(config: Config) -> Floats:
    """A cursor is where a greedy search stands. It holds the frame, the last token, how many tokens
    the frame has given, and the LSTM's state before that token: each layer's hidden state, and then
    each one's cell.
    """
    state = np.zeros(2 * config.decoder_layers * config.decoder_width)
    return np.array([0, config.blank, 0, *state], np.float32)
