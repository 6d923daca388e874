"""What the core asks of an engine, for any task and for each one."""

import math
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from speechgate.audio import Floats
from speechgate.audio.windows import Window
from speechgate.text.words import Word

Item = TypeVar("Item")
Result = TypeVar("Result")


class Engine(ABC, Generic[Item, Result]):
    """Blocking code that runs one batch. All of a request's state travels with its items."""

    stage = "inference"
    """What the time spent here is called in a request's record."""
    threads = 1
    """How much of its device one batch occupies: cores on a CPU, 1 on a GPU."""
    lanes = 1
    """How many batches may be inside `run` at once."""
    capacity = 1.0
    """The most that a batch may cost. An item that costs more runs alone."""

    def batch_key(self, item: Item) -> Hashable:
        """Items may share a batch only when their keys are equal."""
        return None

    def cost(self, item: Item) -> float:
        """The item's work, in any unit that is roughly proportional to time."""
        return 1.0

    def inputs(self, item: Item) -> int:
        """How many inputs the item adds to a batch."""
        return 1

    @abstractmethod
    def run(self, items: Sequence[Item]) -> Sequence[Result]:
        """One result for each item, in order."""


class Backend:
    """What a model really runs on."""

    framework: str
    device: str
    precision: str
    aliases: Sequence[str] = ()
    """What clients of other servers call any model of this family."""


class Model(Engine[Item, Result], Backend):
    """An engine with weights."""

    @abstractmethod
    def warm_up(self) -> None:
        """Run real inference, so that what would fail the first request fails start-up."""


@dataclass(frozen=True)
class Listening:
    """How to listen to a recording."""

    languages: tuple[str, ...] = ()
    """The candidates. With more than one, the language is detected."""
    translate: bool = False
    prompt: str = ""
    keywords: tuple[str, ...] = ()
    temperature: float = 0.0
    timed: bool = False
    """Also find each word's time and each token's probability. The words stay the same."""


@dataclass(frozen=True)
class Clip:
    """At most 30 s of speech, and how to listen to it."""

    window: Window
    listening: Listening
    attempts: Sequence["Heard"] = ()
    """Earlier results that looked wrong."""


@dataclass(frozen=True)
class Heard:
    text: str
    language: str
    languages: Mapping[str, float]
    """The probability of each candidate."""
    tokens: Sequence[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    words: Sequence[Word] = ()
    retry: Clip | None = None
    """Set when the text looks wrong: run this clip and use its result instead."""
    split_near: float | None = None
    """Set when words are missing: cut the window near this time, and run its parts instead."""


class Recognizer(Model[Clip, Heard]):
    languages: Sequence[str]
    expected_languages: Sequence[str]
    """The candidates for a request that names none."""
    translates: bool


@dataclass(frozen=True)
class Sentence:
    text: str
    voice: str
    language: str
    lead: float = math.inf
    """Seconds of audio that a listener has been sent. With few, the next should come quickly."""


@dataclass(frozen=True)
class Sound:
    samples: Floats
    rate: int
    more: bool = False
    """Another piece follows."""

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


class Synthesizer(Model[Iterator[Sound], Sound]):
    """An item is a request's audio still to be made, and a slice of work is its next piece."""

    voices: Mapping[str, str]
    """Each voice's language, as a tag such as en-GB. The first voice is the default."""
    languages: Sequence[str] = ()
    """What any of the voices can speak besides its own."""

    def language_of(self, voice: str) -> str | None:
        """None if there is no such voice."""
        return self.voices.get(voice)

    @abstractmethod
    def say(self, sentence: Sentence) -> Iterator[Sound]:
        """One piece or several, of which all but the last have `more`. Each is made when asked."""

    def warm_up(self) -> None:
        voice, language = next(iter(self.voices.items()))
        list(self.say(Sentence("Ready to speak.", voice, language)))

    def run(self, items: Sequence[Iterator[Sound]]) -> list[Sound]:
        return [next(sounds) for sounds in items]


@dataclass(frozen=True)
class Reading:
    """How to read some texts."""

    prompt: str = ""
    query: str | None = None
    """For a reranker: what each text is paired with."""
    max_tokens: int | None = None
    """Of each text, if fewer than the window holds."""
    keep_end: bool = False


@dataclass(frozen=True)
class Tokens:
    """One text, or one pair of texts, as a text encoder reads it."""

    ids: list[int]
    type_ids: list[int]
    truncated: bool
    texts: Sequence[str]
    """What the ids spell."""
    prompt: str


class TextEncoder(Model[Sequence[Tokens], Floats]):
    """Gives a row for each input of a group: an embedding, or a query and document's logit."""

    width: int
    window: int
    """The most tokens in an input."""
    prompts: Mapping[str, str]
    """For "query", "document", and "" when the caller does not say."""

    @abstractmethod
    def tokenize(self, texts: Sequence[str], reading: Reading) -> list[Tokens]:
        """Safe to call from any thread, also while a batch runs."""


class Codec(Model[Iterator[Any], Any]):
    """Discrete speech tokens. An item is a request's work, and a slice is its next step."""

    rate: int
    """Tokens a second."""
    size: int
    decodes: bool

    @abstractmethod
    def tokenize(self, read: Callable[[], Iterable[Floats]]) -> Iterator[list[int]]:
        """The ids, some or none at each step. `read` gives the recording from its start."""

    @abstractmethod
    def render(self, ids: Sequence[int], voice: Floats | None) -> Iterator[Sound]:
        """Pieces, of which all but the last have `more`."""

    def run(self, items: Sequence[Iterator[Any]]) -> list[Any]:
        return [next(steps, None) for steps in items]


Json = dict[str, Any]


class ChatServer(ABC, Backend):
    """An LLM in another process. It has its own queue, so its calls are not scheduled here."""

    @abstractmethod
    async def models(self) -> list[str]: ...

    @abstractmethod
    async def complete(self, body: Json) -> Json: ...

    @abstractmethod
    def stream(self, body: Json) -> AsyncGenerator[Json]:
        """Chunks that each have a list of `choices`. It raises if they stop short of the end."""

    @abstractmethod
    async def close(self) -> None: ...
