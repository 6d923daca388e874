"""The interface between the Whisper engine and a runtime, which decodes one window at a time."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from speechgate.core.engine import Engine
from speechgate.core.stt.recognizer import Clip
from speechgate.engines.stt.whisper.vocabulary import MAX_OUTPUT

FULL_WINDOW = 30
STEP = 0.02
"""Seconds of audio for each encoder position."""
BEAMS = 3
_MAX_TOKENS_PER_SECOND = 15
"""Faster than anyone speaks, in the languages for which Whisper has whole-word tokens."""


class Aligned(NamedTuple):
    edges: list[int]
    """The encoder position at which each token starts, followed by the end of the last token."""
    logprobs: Sequence[float]


@dataclass(frozen=True)
class Generated:
    tokens: Sequence[int]
    """The text tokens, without special tokens or timestamps."""
    languages: Mapping[str, float]
    """The probability of each candidate language."""
    temperature: float = 0.0
    avg_logprob: float = 0.0
    no_speech_prob: float = 0.0
    ran_on: bool = False
    """Decoding hit the attempt's `token_limit`, which usually means that it was looping."""
    align: Callable[[], Aligned] | None = None
    """Computes token times, if the attempt `aligns`. It is CPU work, so call it in a CPU step."""
    prompted: "Generated | None" = None
    """A second decoding of the same audio, after the clip's prompt and keywords, if it has any."""


@dataclass(frozen=True)
class Attempt:
    clip: Clip
    short_windows: bool = False
    beam_size: int | None = None
    aligns: bool = False
    earlier: Sequence[Generated] = ()
    """The rejected results of earlier attempts at this clip."""

    @property
    def seconds(self) -> int:
        """The length that the audio is padded to. It depends only on the clip, not on its batch."""
        if not self.short_windows or self.earlier or self.clip.options.translate:
            return FULL_WINDOW
        if self.clip.options.language_only:
            return max(3, math.ceil(self.clip.window.seconds + 0.5))
        # Some silence must follow the speech, and steps of 5 s let clips share an encoder pass.
        return min(FULL_WINDOW, max(10, 5 * math.ceil((self.clip.window.seconds + 2) / 5)))

    @property
    def audio_steps(self) -> int:
        """How many of the encoder's positions hold audio."""
        return max(8, int(self.clip.window.seconds / STEP))

    @property
    def token_limit(self) -> int:
        """The most tokens to generate, which cuts a repetition loop short.

        A retry gets a higher limit, since some scripts need one token for each byte.
        """
        rate = _MAX_TOKENS_PER_SECOND * (3 if self.earlier else 1)
        return min(MAX_OUTPUT, 16 + int(rate * self.clip.window.seconds))

    def beams(self, language: str) -> int:
        """The beam width. English defaults to greedy, since a beam gains nothing measurable."""
        if self.clip.options.temperature:
            return 1
        return self.beam_size or (1 if language == "en" else BEAMS)


class Runtime(Engine[Any, Generated]):
    batch_size: int
    """How many full windows fill the device."""

    @abstractmethod
    def prepare(self, attempt: Attempt) -> Any:
        """Build the attempt's job. This runs on the CPU, and the job's steps run on the device."""

    @abstractmethod
    def warm_up(self, attempt: Attempt) -> None:
        """Find the largest batch of this attempt that fits on the GPU."""


def most_likely(languages: Mapping[str, float]) -> str:
    return max(languages, key=languages.__getitem__)


def renormalized(candidates: Sequence[str], languages: Mapping[str, float]) -> dict[str, float]:
    """Each candidate's probability, given that one of them is spoken."""
    kept = {code: languages[code] + 1e-30 for code in candidates}
    total = sum(kept.values())
    return {code: probability / total for code, probability in kept.items()}
