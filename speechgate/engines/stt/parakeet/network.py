"""The interface that the engine needs from Parakeet's network, in any library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from speechgate.audio import Floats


@dataclass(eq=False)
class Encoding:
    """One clip on its way through the encoder."""

    values: Floats
    """The features, then the output of each part of the encoder, and at last the frames."""
    parts_done: int = 0
    done: bool = False


class Scores(NamedTuple):
    """The decoder's output. Each array has a row for each row of its input."""

    tokens: NDArray[np.int64]
    """The most likely next tokens, best first. One of them may be the blank."""
    logprobs: Floats
    durations: Floats
    """The log-probability of each of `Config.durations`."""
    states: Floats
    """The LSTM's state after it has read the input token."""


class Network(Protocol):
    def encode(self, clips: Sequence[Encoding]) -> None:
        """Run all of the encoder, or its next part."""

    def decode(
        self, frames: Floats, tokens: NDArray[np.int64], states: Floats, candidates: int
    ) -> Scores:
        """Give each row's token to the LSTM, and join its output with the row's frame.

        A row's state is the hidden state of each of the LSTM's layers, and then each one's cell.
        """
