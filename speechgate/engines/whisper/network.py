"""The four things that the engine asks of Whisper's network, whichever runtime computes them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from speechgate.audio import Floats

STEP = 0.02
"""Seconds to a position of the encoder."""


class Generated(NamedTuple):
    tokens: list[int]
    avg_logprob: float
    no_speech_prob: float


class Unaligned(NamedTuple):
    task: tuple[int, ...]
    tokens: Sequence[int]
    steps: int
    """How many of the encoder's positions hold audio."""


class Aligned(NamedTuple):
    edges: list[int]
    """The step at which each token starts, and then the one at which the last ends."""
    probabilities: Sequence[float]


class Network(Protocol):
    mel_bins: int

    def encode(self, features: Floats) -> Any:
        """The encoder's output for a batch of spectrograms, for the other methods to share."""

    def detect_language(self, encoded: Any) -> list[dict[str, float]]:
        """For each row, the probability of every language."""

    def generate(
        self, encoded: Any, prompts: Sequence[list[int]], limit: int, temperature: float, beams: int
    ) -> list[Generated]:
        """Up to `limit` tokens for each row. The prompts are of one length."""

    def align(self, encoded: Any, rows: Mapping[int, Unaligned]) -> dict[int, Aligned]:
        """Lay these rows' tokens over their audio, by the decoder's attention."""
