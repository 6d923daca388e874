"""Tokenizes texts, or a query and its documents, and cuts them into windows that fit a model."""

import math
import re
import sys
from array import array
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import Any, cast

from speechgate.core.errors import InvalidRequestError
from speechgate.core.retrieval.encoder import TokenizerOptions, Window

_MULTILINGUAL_EMBEDDER = "--embedding ibm-granite/granite-embedding-97m-multilingual-r2"
_MULTILINGUAL_RERANKER = "--rerank cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
# A long text is tokenized a section at a time. A section has room for far more than a window.
_SECTION_CHARS_PER_TOKEN = 128
_MAX_SECTION_CHARS = 2**18
_SENTENCE_END = re.compile(r"(?<=[.!?।\n])\s|(?<=[。！？])")
_BREAKS = _SENTENCE_END, re.compile(r"\s")
"""Where to cut a text, best first."""


class _Tokens:
    """The tokens of a prompt and the text after it."""

    def __init__(self, tokenizer: Any, prompt: str, text: str) -> None:
        self._text, self._start = prompt + text, len(prompt)
        # Unlike `encode`, this releases the GIL.
        [self._encoding] = tokenizer.encode_batch([self._text], add_special_tokens=False)
        self._ids = array("i", self._encoding.ids)
        self.span = range(self._token_at(len(prompt)) if prompt else 0, len(self._ids))
        """The text's own tokens. The other methods take parts of this."""

    def ids(self, *spans: range) -> "array[int]":
        """The spans' ids, after those of the prompt."""
        runs = (self._ids[span.start : span.stop] for span in spans)
        return sum(runs, self._ids[: self.span.start])

    def text(self, span: range) -> str:
        start = self._chars(span.start)[0] if span.start > self.span.start else self._start
        end = self._chars(span.stop - 1)[1] if 0 < span.stop < self.span.stop else None
        return self._text[start:end]

    def split(self, span: range, size: int, overlap: int) -> Iterator[range]:
        """Parts of about equal length and at most `size`, cut between sentences or else words."""
        start = span.start
        while (left := span.stop - start) > size:
            length = overlap + (left - overlap) // math.ceil((left - overlap) / (size - overlap))
            end = self._break_before(start + length, (size - overlap) // 4)
            yield range(start, end)
            start = self._break_before(end - overlap, overlap // 2) if overlap else end
        yield range(start, span.stop)

    def sentences(self, span: range) -> list[range]:
        start, end = self._chars(span.start)[1], self._chars(span.stop - 1)[0] + 1
        cuts = {
            self._token_at(each.start()) for each in _SENTENCE_END.finditer(self._text, start, end)
        }
        return [range(*ends) for ends in pairwise(sorted({span.start, *cuts, span.stop}))]

    def is_mostly_unknown(self, span: range, unknown_id: int | None, signs: bool = True) -> bool:
        """Whether the vocabulary lacks so much of the span that its meaning is lost.

        With `signs`, so it is if the span has only unknown signs, such as emoji.
        """
        if unknown_id not in self._ids:
            return False
        unknown = [at for at in span if self._ids[at] == unknown_id]
        lost = Counter("".join(self._text[slice(*self._chars(at))] for at in unknown))
        read = Counter(self.text(span)) - lost
        if signs and not any(map(str.isalnum, read)):
            return bool(unknown)
        # Only letters count, so emoji do not, and nor does a hash that is too long for a word.
        # An English vocabulary has some letters of other scripts but none of their words, so
        # those count for less.
        missing = sum(
            count for each, count in lost.items() if each.isalpha() and not each.isascii()
        )
        known = (n if each.isascii() else n / 10 for each, n in read.items() if each.isalpha())
        return missing > sum(known)

    def _break_before(self, token: int, reach: int) -> int:
        """The start of a sentence or a word within `reach` tokens, or else `token` itself."""
        start, end = self._chars(token - reach)[1], self._chars(token)[0] + 1
        for pattern in _BREAKS:
            if found := [*pattern.finditer(self._text, start, end)]:
                return min(token, max(token - reach, self._token_at(found[-1].start())))
        return token

    def _token_at(self, position: int) -> int:
        """The first token that ends after a position in the text."""
        return bisect(range(len(self._ids)), position, key=lambda token: self._chars(token)[1])

    def _chars(self, token: int) -> tuple[int, int]:
        return cast(tuple[int, int], self._encoding.token_to_chars(token))


class WindowTokenizer:
    def __init__(self, tokenizer: Any, window: int, lower_case: bool) -> None:
        """`window` is the most tokens in one input of the network."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self._tokenizer, self.window, self._lower_case = tokenizer, window, lower_case
        self._single, self._pair = self._template("a"), self._template("a", "b")
        unknown = getattr(tokenizer.model, "unk_token", None) or "<unk>"
        self._unknown_id = tokenizer.token_to_id(unknown)
        self._section = min(window * _SECTION_CHARS_PER_TOKEN, _MAX_SECTION_CHARS)

    def _template(self, *texts: str) -> list[tuple[int | None, "array[int]", int]]:
        """The layout of a model input, as runs of (text index, ids, token type id).

        The text index is None for a run of special tokens.
        """
        sample = self._tokenizer.encode(*texts)
        rows = zip(sample.sequence_ids, sample.type_ids, sample.ids, strict=True)
        runs = groupby(rows, lambda row: row[:2])
        return [(slot, array("i", [row[2] for row in run]), type) for (slot, type), run in runs]

    def windows(self, texts: Iterable[str], options: TokenizerOptions) -> Iterator[Window | None]:
        query = None
        if options.query is not None:
            query = self._tokenize(options.prompt, options.query[: self._section])
            if query.is_mostly_unknown(query.span, self._unknown_id):
                raise _unknown_text("query", options)
        for index, text in enumerate(texts):
            yield from self._windows_of(index, text, query, options)

    def _windows_of(
        self, index: int, text: str, query: _Tokens | None, options: TokenizerOptions
    ) -> Iterator[Window | None]:
        name, budget = f"{options.param}[{index}]", self._budget(query)
        wanted = options.max_tokens or sys.maxsize
        unknown = known = 0  # counts of sections
        sections = _sections(text, self._section)[:: -1 if options.keep_end else 1]
        for section in sections:
            tokens = self._tokenize("" if query else options.prompt, text[section])
            free = budget - (query.span.stop if query else tokens.span.start)
            room = max(free, budget // 8)  # a very long query is cut to leave this much
            wanted = min(wanted, room) if options.truncate else wanted
            span = tokens.span[-wanted:] if options.keep_end else tokens.span[:wanted]
            wanted -= len(span)
            is_last = section is sections[-1]
            goes_on = bool(wanted and not is_last and not options.truncate)
            # A document of only emoji answers no query, and its low score says so.
            if tokens.is_mostly_unknown(span, self._unknown_id, signs=not query):
                unknown += 1
            elif span:
                known += 1
            if not goes_on and unknown > known:
                raise _unknown_text(name, options)
            if options.truncate is False and (len(span) > free or goes_on):
                raise InvalidRequestError(
                    f"'{name}' does not fit the model's window of {self.window:,} tokens, and "
                    "'truncate' is false. Leave 'truncate' out to have all of it read.",
                    param=options.param,
                )
            if goes_on and not span:
                yield None
                continue
            truncated = span != tokens.span or not (is_last or goes_on)
            for spans in self._parts(tokens, span, room, query, is_last):
                yield self._window(index, tokens, spans, query, truncated, options)
            if not goes_on:
                return

    def _parts(
        self, tokens: _Tokens, span: range, room: int, query: _Tokens | None, is_last: bool
    ) -> list[list[range]]:
        """The spans that make up each window. Models give most weight to a window's opening."""
        if len(span) <= room:
            return [[span]]
        if query:
            # Short passages that overlap put every sentence near the opening of one.
            size = min(room, self.window // 4)
            return [[part] for part in tokens.split(span, size, size // 4)]
        *parts, last = tokens.split(span, room, 0)
        # The last window has its sentences in reverse, so a text's end counts as much as its start.
        return [*([part] for part in parts), tokens.sentences(last)[::-1] if is_last else [last]]

    def _window(
        self,
        index: int,
        tokens: _Tokens,
        spans: list[range],
        query: _Tokens | None,
        truncated: bool,
        options: TokenizerOptions,
    ) -> Window:
        parts, weight = [(tokens, spans)], sum(map(len, spans))
        if query:
            kept = query.span[: max(0, self._budget(query) - query.span.start - weight)]
            parts.insert(0, (query, [kept]))
            truncated |= kept != query.span or len(options.query or "") > self._section
        # A request keeps its windows for a while, and lists would be ten times the size of arrays.
        ids, types = array("i"), array("b")
        for slot, special, type in self._pair if query else self._single:
            run = special if slot is None else parts[slot][0].ids(*parts[slot][1])
            ids += run
            types += array("b", [type]) * len(run)
        texts = [" ".join(map(each.text, part)) for each, part in parts]
        return Window(index, weight, ids, types, truncated, texts, options.prompt)

    def _budget(self, query: _Tokens | None) -> int:
        """The window, less its special tokens."""
        template = self._pair if query else self._single
        return self.window - sum(len(ids) for slot, ids, _ in template if slot is None)

    def _tokenize(self, prompt: str, text: str) -> _Tokens:
        if self._lower_case:
            prompt, text = prompt.lower(), text.lower()
        return _Tokens(self._tokenizer, prompt, text)


def _sections(text: str, size: int) -> list[slice]:
    """Equal parts of about `size` characters at most, each moved on to the next break."""

    def next_break(position: int) -> int:
        found = (pattern.search(text, position, position + 500) for pattern in _BREAKS)
        return next((each.start() for each in found if each), position)

    count = math.ceil(len(text) / size)
    cuts = [next_break(len(text) * number // count) for number in range(1, count)]
    return [slice(*ends) for ends in pairwise([0, *cuts, len(text)])]


def _unknown_text(name: str, options: TokenizerOptions) -> InvalidRequestError:
    fix = _MULTILINGUAL_EMBEDDER if options.query is None else _MULTILINGUAL_RERANKER
    return InvalidRequestError(
        f"Most of '{name}' is not in the model's vocabulary, so the model cannot tell it from "
        f"other such text. Use a multilingual model: start the server with {fix}.",
        param=name.partition("[")[0],
    )
