"""The interface of a speech token model, and the steps that the scheduler runs it in."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from speechgate.audio import Floats
from speechgate.core.engine import CPU_STEP, Model, Step
from speechgate.core.tts.synthesizer import AudioChunk


class Spectrogram(NamedTuple):
    mel: Floats
    kept: slice
    """The tokens to keep from this window. The others overlap a neighbouring window's."""


@dataclass(eq=False)
class TokenizeJob:
    """Tokenizes one recording. The result is all of its token ids."""

    spectrograms: Iterator[Spectrogram | None]
    """Each advance reads more of the file, and gives None if that completed no window."""
    current: Spectrogram | None = None
    ids: list[int] = field(default_factory=list)


@dataclass(eq=False)
class RenderJob:
    """Turns tokens into audio. Its results are the chunks."""

    pieces: Iterator[AudioChunk]


class Codec(Model[TokenizeJob | RenderJob, Any]):
    rate: int
    """Tokens per second of audio."""
    size: int
    """The number of token ids in the codebook."""
    decodes: bool
    """The model can also turn tokens back into audio."""

    @abstractmethod
    def spectrograms(self, read: Callable[[], Iterable[Floats]]) -> Iterator[Spectrogram | None]:
        """The windows to tokenize, made in CPU steps. `read` gives the recording from its start."""

    @abstractmethod
    def tokenize(self, mel: Floats) -> list[int]: ...

    @abstractmethod
    def render(self, ids: Sequence[int], voice: Floats | None) -> Iterator[AudioChunk]:
        """The audio, generated lazily a chunk at a time. All but the last chunk have `more`."""

    def plan(self, job: TokenizeJob | RenderJob) -> Step:
        return CPU_STEP if isinstance(job, TokenizeJob) and not job.current else Step()

    def is_last(self, result: AudioChunk | list[int]) -> bool:
        return not (isinstance(result, AudioChunk) and result.more)

    def step(self, jobs: Sequence[TokenizeJob | RenderJob]) -> list[AudioChunk | list[int] | None]:
        [job] = jobs
        if isinstance(job, RenderJob):
            return [next(job.pieces)]
        if job.current:
            job.ids += self.tokenize(job.current.mel)[job.current.kept]
            job.current = None
            return [None]
        try:
            job.current = next(job.spectrograms)
        except StopIteration:
            return [job.ids]
        return [None]
