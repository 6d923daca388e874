"""The interface of an embedding or rerank engine."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from speechgate.audio import Floats
from speechgate.core.engine import Model


@dataclass(frozen=True)
class TokenizerOptions:
    prompt: str = ""
    query: str | None = None
    """For a reranker: the query that each text is paired with."""
    truncate: bool | None = None
    """For a text that does not fit the window: true cuts it, false refuses it, and None reads it
    in several windows."""
    max_tokens: int | None = None
    """Cut each text to this many tokens first."""
    keep_end: bool = False
    """Cut a text at its start instead of its end."""
    param: str = "input"
    """The name of the texts' field in the caller's API, for error messages."""


@dataclass(frozen=True)
class Window:
    """One input of the network: a text or a part of one, with any prompt or query."""

    index: int
    """Which text this is from."""
    weight: int
    """How many of the text's tokens it holds."""
    ids: Sequence[int]
    type_ids: Sequence[int]
    truncated: bool
    """Some of the text or of the query is in no window."""
    texts: Sequence[str]
    """The query, if there is one, and the text that the ids encode, without the prompt."""
    prompt: str


@dataclass
class Group:
    """A job: windows of similar length."""

    windows: Sequence[Window]
    steps: Iterator[Floats | None] | None = None
    """The rest of the forward pass, for an engine that takes it in several steps."""


class TextEncoder(Model[Group, Floats]):
    """Gives a row for each window of a group: an embedding, or a query and document's logit."""

    width: int
    capacity: int
    """The most tokens in a batch, with padding."""
    prompts: Mapping[str, str]
    """The prefix for each input type: "query", "document", and "" when the caller names none."""

    @abstractmethod
    def tokenize(self, texts: Iterable[str], options: TokenizerOptions) -> Iterator[Window | None]:
        """At least one window for each text, in order.

        Each item takes a short time to produce, and None is only a pause. This is safe to use from
        any thread, also while a batch runs.
        """
