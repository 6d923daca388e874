"""Groups pieces into speakers by agglomerative clustering, and matches speakers to known voices."""

from collections.abc import Sequence

import numpy as np

from speechgate.core.scheduling.host import Steps
from speechgate.core.speakers.encoder import Pieces
from speechgate.core.speakers.scoring import Groups, Labels, Scorer

MAX_SPEAKERS = 32
"""The largest count that a request may ask for."""
_BLOCK, _CARRIED = 256, 128
"""Pieces join a block at a time, and are merged down to this many groups before the next block.
So memory does not grow with the square of the recording's length.
"""
_MIN_SECONDS = 1.0
"""Less speech than this is too little to make a speaker."""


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
