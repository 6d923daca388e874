"""The interface of a speech token model, and the steps that the scheduler runs it in."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from speechgate.audio import Floats
from speechgate.core.engine import CPU_STEP, Model, Step
from speechgate.core.tts.synthesizer import AudioChunk

Result = AudioChunk | list[int]


@dataclass(eq=False)
class CodecJob:
    work: Iterator[Result | Step]
    """Each advance is one step. It gives a result, or says what kind of step comes next."""
    next_step: Step = CPU_STEP


class Codec(Model[CodecJob, Any]):
    rate: int
    """Tokens per second of audio."""
    size: int
    """The number of token ids in the codebook."""
    decodes: bool
    """The model can also turn tokens back into audio."""

    @abstractmethod
    def tokenize(self, read: Callable[[], Iterable[Floats]]) -> Iterator[list[int] | Step]:
        """A job's work, which ends with all the ids. `read` gives the recording from its start."""

    @abstractmethod
    def render(self, ids: Sequence[int], voice: Floats | None) -> Iterator[AudioChunk]:
        """The audio, generated lazily a chunk at a time. All but the last chunk have `more`."""

    def plan(self, job: CodecJob) -> Step:
        return job.next_step

    def is_last(self, result: Result) -> bool:
        return not (isinstance(result, AudioChunk) and result.more)

    def step(self, jobs: Sequence[CodecJob]) -> list[Result | None]:
        [job] = jobs
        if isinstance(outcome := next(job.work), Step):
            job.next_step = outcome
            return [None]
        return [outcome]
