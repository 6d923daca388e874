"""Groups pieces into speakers by agglomerative clustering, and matches speakers to known voices.

Embedding models differ in how far apart they put voices, and so do rooms and telephone lines. So
no distance is fixed. The segmentation's links show how much one voice varies here, and how much two
differ, and the threshold lies between those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechgate.audio import Floats
from speechgate.core.scheduling.host import Steps
from speechgate.core.speakers.encoder import EMBEDDED_SECONDS, Pieces

Labels = NDArray[np.intp]

MAX_SPEAKERS = 32
"""The largest count that a request may ask for."""
_BLOCK, _CARRIED = 256, 128
"""Pieces join a block at a time, and are merged down to this many groups before the next block.
So memory does not grow with the square of the recording's length.
"""
_MIN_SECONDS = 1.0
"""Less speech than this is too little to make a speaker."""
_THRESHOLD = 0.35
"""Groups are one speaker up to this share of the usual separation between two speakers."""
_NOISE_MARGIN = 0.15
"""How much further apart they may be for each unit of standard error in their means."""
_LINK_WEIGHT = 0.25
"""How far unanimous links between two groups move the threshold, either way."""
_STEADY_VOICE = 1.15
"""A voice may vary this many times less than the usual one before it seems to repeat itself."""
_PRIOR_SEPARATION, _PRIOR_SHARE = 1.0, 0.1
"""Until links show otherwise, voices are taken to differ by as much as one varies. This counts as
one pair, plus a share of the same-speaker pairs, which outweighs a monologue's false changes.
"""


@dataclass
class Groups:
    """What scoring needs to know of each group of pieces. Every field is a sum over the pieces."""

    embeddings: Floats
    weights: Floats
    counts: Floats
    seconds: Floats
    links: Floats
    """Between each two groups: the sum of their pieces' links, and of those links' sizes."""

    def absorb(self, group: int, other: int) -> None:
        for sums in (self.embeddings, self.weights, self.counts, self.seconds, self.links):
            sums[group] += sums[other]
        self.links[:, group] += self.links[:, other]


def cluster(windows: Sequence[Pieces], fewest: int, most: int | None) -> Steps[Labels]:
    """Each piece's speaker."""
    scorer, count = Scorer(windows), sum(len(each.times) for each in windows)
    labels: Labels = np.zeros(0, np.intp)
    while len(labels) < count:
        yield
        added = np.arange(min(_BLOCK, count - len(labels)))
        labels = np.append(labels, labels.max(initial=-1) + 1 + added)
        last, groups = len(labels) == count, scorer.groups(labels)
        scores, alive = scorer.scores(groups), np.ones(len(groups.weights), bool)
        np.fill_diagonal(scores, -np.inf)
        while alive.sum() > (fewest if last else _CARRIED):
            pair = _next_pair(scores, groups, alive, fewest, most) if last else _best(scores)
            if not pair:
                break
            kept, gone = pair
            groups.absorb(kept, gone)
            labels[labels == gone], alive[gone] = kept, False
            row = np.where(alive, scorer.scores(groups, slice(kept, kept + 1))[0], -np.inf)
            scores[kept] = scores[:, kept] = row
            scores[gone] = scores[:, gone] = scores[kept, kept] = -np.inf
        labels = np.unique(labels, return_inverse=True)[1]
    # Early merges rested on little speech, so each piece chooses again among the speakers.
    chosen = scorer.likeliest_groups(labels)
    return chosen if len(np.unique(chosen)) == alive.sum() else labels


def _next_pair(
    scores: np.ndarray, groups: Groups, alive: np.ndarray, fewest: int, most: int | None
) -> tuple[int, int] | None:
    """The two groups to merge, or None if those that are left are the speakers."""
    large = alive & (groups.seconds >= _MIN_SECONDS)
    if large.sum() <= fewest:
        scores = np.where(np.outer(large, large), -np.inf, scores)
    if scores.max() > 0:
        return _best(scores)
    if (small := alive & ~large).any():
        return _best(np.where(small[:, None], scores, -np.inf))
    if alive.sum() > (most or _CARRIED):
        # As in Ward's method, merging costs more the more speech it puts in the wrong place.
        return _best(scores / (1 / groups.weights[:, None] + 1 / groups.weights))
    return None


def match(
    windows: Sequence[Pieces], speakers: Labels, references: Sequence[Pieces]
) -> dict[int, int]:
    """The reference that each speaker's voice matches, if any. None is used twice."""
    present, numbers = np.unique(speakers, return_inverse=True)
    count, sizes = len(present), [len(each.times) for each in references]
    labels = np.append(numbers, count + np.repeat(range(len(references)), sizes))
    scorer = Scorer([*windows, *references])
    # A wrong name misleads more than a letter does, so matching is stricter than clustering.
    scores = scorer.scores(scorer.groups(labels), slice(count), doubt=0.5)[:, count:]
    matches = {}
    while scores.max() > 0:
        speaker, reference = _best(scores)
        matches[int(present[speaker])] = reference
        scores[speaker] = scores[:, reference] = -np.inf
    return matches


def _best(scores: np.ndarray) -> tuple[int, int]:
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    return int(row), int(column)


class Scorer:
    """Holds the pieces of all the windows, numbered in order."""

    def __init__(self, windows: Sequence[Pieces]) -> None:
        self._embeddings = np.array([row for each in windows for row in each.embeddings])
        self._seconds = np.concatenate([np.diff(each.times)[:, 0] for each in windows], dtype="f")
        # The variance of an embedding falls roughly with the square root of the speech in it.
        self._weights = np.sqrt(np.minimum(self._seconds / EMBEDDED_SECONDS, 1), dtype=np.float32)
        pairs, links, distances, first = [], [], [], 0
        for each in filter(lambda each: len(each.times), windows):
            rows = np.array(each.embeddings)
            linked = np.nonzero(each.links)
            pairs.append(first + np.array(linked))
            links.append(each.links[linked])
            distances.append(_squared_distances(rows, rows)[linked])
            first += len(rows)
        self._pairs, values = np.concatenate(pairs, axis=1), np.concatenate(links)
        self._votes = np.c_[values, np.abs(values)]
        self._calibrate(values, np.concatenate(distances))

    def _calibrate(self, links: Floats, distances: Floats) -> None:
        """Set the variance of one voice, and the threshold, from the linked pairs."""
        noise = (1 / self._weights[self._pairs]).sum(axis=0)
        same, variances = links > 0.5, distances / noise
        variance = np.median(variances[same]) if same.any() else variances.min(initial=1)
        self._variance = max(float(variance), 1e-6)  # a recording may repeat itself exactly
        # Each pair is listed in both orders.
        prior = 1 + _PRIOR_SHARE * same.sum() / 2
        self._threshold = _THRESHOLD * np.average(
            np.append(self._separation(distances, noise), _PRIOR_SEPARATION),
            weights=np.append(np.maximum(-links, 0) / noise, prior),
        )

    def groups(self, labels: Labels) -> Groups:
        """Group the first pieces by their `labels`, which count from 0."""
        count, taken = labels.max() + 1, slice(len(labels))
        weights, inside = self._weights[taken], self._pairs.max(axis=0) < len(labels)
        return Groups(
            _sums(self._embeddings[taken] * weights[:, None], labels, count),
            _sums(weights, labels, count),
            _sums(np.ones_like(weights), labels, count),
            _sums(self._seconds[taken], labels, count),
            _sums(self._votes[inside], tuple(labels[self._pairs[:, inside]]), count, count),
        )

    def scores(self, groups: Groups, rows: slice = slice(None), doubt: float = 1) -> Floats:
        """How alike the groups in `rows` are to every group. Above 0, they are one speaker.

        `doubt` scales the benefit of the doubt that groups with little speech get.
        """
        means, noise = self._means(groups)
        distances = _squared_distances(means[rows], means)
        return self._scores(distances, noise[rows, None] + noise, groups.links[rows], doubt)

    def likeliest_groups(self, labels: Labels) -> Labels:
        """For each piece, the group that it is most like."""
        groups, (piece, other) = self.groups(labels), self._pairs
        links = _sums(self._votes, (piece, labels[other]), len(labels), len(groups.weights))
        means, noise = self._means(groups)
        distances = _squared_distances(self._embeddings, means)
        scores = self._scores(distances, 1 / self._weights[:, None] + noise, links, doubt=0)
        return np.asarray(scores.argmax(axis=1))

    def _means(self, groups: Groups) -> tuple[Floats, Floats]:
        """Each group's mean, and the noise that is left in it, in units of one voice's variance.

        Averaging removes only the noise that shows as scatter among the pieces. So a sound that
        recurs, such as a jingle or a stock phrase, is known no better than if it had come once.
        """
        means = groups.embeddings / groups.weights[:, None]
        scatter = 1 - (means**2).sum(axis=1)
        left = groups.counts / groups.weights - _STEADY_VOICE * scatter / self._variance
        return means, np.maximum(left, 1 / groups.weights)

    def _scores(self, distances: Floats, noise: np.ndarray, links: Floats, doubt: float) -> Floats:
        vote = links[..., 0] / (links[..., 1] + 1)
        limit = self._threshold + doubt * _NOISE_MARGIN * np.sqrt(noise) + _LINK_WEIGHT * vote
        return np.asarray(limit - self._separation(distances, noise), np.float32)

    def _separation(self, distances: Floats, noise: np.ndarray) -> np.ndarray:
        """The distance beyond what noise explains, over that between two pieces of one voice."""
        return np.asarray((distances / self._variance - noise) / 2)


def _squared_distances(rows: Floats, columns: Floats) -> Floats:
    return np.asarray((rows**2).sum(1)[:, None] + (columns**2).sum(1) - 2 * rows @ columns.T)


def _sums(values: Floats, index: Any, *shape: int) -> Floats:
    sums = np.zeros((*shape, *values.shape[1:]), np.float32)
    np.add.at(sums, index, values)
    return sums
