"""Pairs the letters of a written text with those of a transcript of the same speech.

Runs of words that agree become anchors, and an edit distance pairs the letters between anchors.
Memory therefore grows with the texts' length, and not with its square.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CONTEXT_BYTES = 12
"""A word is recognized by this much UTF-8 from its start: about three words in any script."""
_MAX_CANDIDATES = 32
"""How many occurrences of a repeated phrase are tried as its anchor."""
_MAX_LETTERS = 2000
"""The most letters of each text in one edit distance. A longer stretch loses its middle."""

# Scores. Unrelated texts score below zero, so a long disagreement is cheaper to jump than to pair.
_SAME, _DIFFERENT, _UNPAIRED, _SAME_EDGE, _JUMP = 4, -2, -3, 1, -24
# What each end of a jump adds in each text. A passage that is left out is mostly whole sentences.
_AT_BREAK, _BETWEEN_WORDS, _INSIDE_WORD = 0, -8, -16


class Letters:
    """A text's normalized words, as one array of letters."""

    def __init__(self, words: Sequence[str], breaks: Sequence[bool]) -> None:
        """`breaks` tells which words are followed by punctuation or a pause."""
        self.text = "".join(words)
        self.codes = np.frombuffer(self.text.encode("utf-32-le"), np.uint32)
        self.starts = [*accumulate(map(len, words), initial=0)]
        """Each word's first letter, and then the number of letters."""
        self.owners = np.repeat(np.arange(len(words)), np.diff(self.starts))
        """Each letter's word."""
        self.jump_scores = np.full(len(self.text) + 1, _INSIDE_WORD, np.int16)
        self.jump_scores[self.starts] = _BETWEEN_WORDS
        self.jump_scores[[0, -1, *np.compress(breaks, self.starts[1:])]] = _AT_BREAK

    def contexts(self) -> Iterator[bytes]:
        for start in self.starts[:-1]:
            yield self.text[start : start + _CONTEXT_BYTES].encode()[:_CONTEXT_BYTES]


def pair_words(written: Letters, heard: Letters) -> tuple[dict[int, Counter[int]], Counter[int]]:
    """For each heard word that has paired letters, how many of them belong to each written word.
    And for each written word, how many of its letters were heard unchanged.
    """
    shares: dict[int, Counter[int]] = {}
    same = Counter[int]()
    for i, j in _pair_letters(written, heard):
        shares.setdefault(int(heard.owners[j]), Counter())[word := int(written.owners[i])] += 1
        same[word] += written.text[i] == heard.text[j]
    return shares, same


def _pair_letters(written: Letters, heard: Letters) -> Iterator[tuple[int, int]]:
    """The indices of letters that stand for the same sound, in order. The letters may differ."""
    i = j = 0
    end = len(written.text), len(heard.text), 0
    for next_i, next_j, size in [*_anchors(written, heard), end]:
        if i < next_i and j < next_j:
            yield from _edit_pairs(written, _bounded(i, next_i), heard, _bounded(j, next_j))
        i, j = next_i + size, next_j + size
        yield from zip(range(next_i, i), range(next_j, j), strict=True)


def _anchors(written: Letters, heard: Letters) -> Iterator[tuple[int, int, int]]:
    """Where the texts surely agree: the first letter in each, and the number of letters."""
    common = _common_subsequence([*written.contexts()], [*heard.contexts()])
    starts = [(written.starts[a], heard.starts[b]) for a, b in common]
    for shift, group in groupby(starts, lambda pair: pair[1] - pair[0]):
        # A run's first word may equally be the end of a passage that one text lacks, and a run
        # of one or two words may be chance.
        run = [i for i, _ in group]
        if len(run) > 3:
            yield run[1], run[1] + shift, run[-1] - run[1]


def _common_subsequence(a: Sequence[bytes], b: Sequence[bytes]) -> list[tuple[int, int]]:
    """The indices of a longest common subsequence, by Hunt and Szymanski's algorithm."""
    places = defaultdict(list)
    for j, item in enumerate(b):
        places[item].append(j)
    counts, seen = Counter(a), Counter[bytes]()
    # For each length, the earliest end in `b` of a subsequence, and that one as a linked list.
    ends: list[int] = []
    chains: list[Any] = [None]
    for i, item in enumerate(a):
        candidates = places.get(item, [])
        first = max(0, seen[item] * len(candidates) // counts[item] - _MAX_CANDIDATES // 2)
        seen[item] += 1
        for j in reversed(candidates[first : first + _MAX_CANDIDATES]):
            length = bisect_left(ends, j)
            if ends[length : length + 1] != [j]:
                ends[length : length + 1] = [j]
                chains[length + 1 : length + 2] = [(i, j, chains[length])]
    pairs, chain = [], chains[-1]
    while chain:
        i, j, chain = chain
        pairs.append((i, j))
    return pairs[::-1]


def _bounded(start: int, end: int) -> NDArray[np.intp]:
    """The positions from `start` to `end` inclusive, without the middle if they are too many."""
    positions, half = np.arange(start, end + 1), _MAX_LETTERS // 2
    return np.delete(positions, slice(half, -half))


def _edit_pairs(
    written: Letters, rows: NDArray[np.intp], heard: Letters, columns: NDArray[np.intp]
) -> list[tuple[int, int]]:
    """Needleman-Wunsch with one more move: a jump over any length of both texts at one price."""
    row_ends, column_ends = written.jump_scores[rows], heard.jump_scores[columns]
    same = written.codes[rows[:-1], None] == heard.codes[columns[:-1]]
    paired = np.where(same, np.int16(_SAME), np.int16(_DIFFERENT))
    for side in slice(-1), slice(1, None):  # two letters that both start, or both end, a word
        at_edge = np.ix_(row_ends[side] > _INSIDE_WORD, column_ends[side] > _INSIDE_WORD)
        paired[at_edge] += _SAME_EDGE
    # With this subtracted, a running maximum finds the best run of unpaired letters in a row.
    ramp = _UNPAIRED * np.arange(len(columns))
    scores = np.empty((len(rows), len(columns)), np.int16)
    row, takeoff = ramp, ramp + column_ends + row_ends[0]
    for i, row_end in enumerate(row_ends):
        if i:
            diagonal, row = row[:-1] + paired[i - 1], row + _UNPAIRED
            np.maximum(row[1:], diagonal, out=row[1:])
            row = np.maximum.accumulate(row - ramp) + ramp
        # `takeoff` is the best score from which a jump reaches each column of this row.
        ends = column_ends + row_end
        takeoff = np.maximum.accumulate(np.maximum(takeoff, row + ends))
        row = np.maximum(row, takeoff + ends + _JUMP)
        scores[i] = row = np.maximum.accumulate(row - ramp) + ramp

    pairs, i, j = [], len(rows) - 1, len(columns) - 1
    while i and j:
        if scores[i, j] == scores[i - 1, j - 1] + paired[i - 1, j - 1]:
            i, j = i - 1, j - 1
            pairs.append((int(rows[i]), int(columns[j])))
        elif scores[i, j] == scores[i - 1, j] + _UNPAIRED:
            i -= 1
        elif scores[i, j] == scores[i, j - 1] + _UNPAIRED:
            j -= 1
        else:
            takeoffs = scores[: i + 1, : j + 1] + row_ends[: i + 1, None] + column_ends[: j + 1]
            i, j = divmod(int(takeoffs.argmax()), j + 1)
    return pairs[::-1]
