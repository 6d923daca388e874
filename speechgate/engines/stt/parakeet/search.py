"""Beam search for a token-and-duration transducer. Greedy search runs inside the network.

At each frame the decoder gives a token or a blank, and how many frames to move on. The search is a
generator that yields the paths to extend and is sent their scores, so that its caller can run many
clips in one pass of the decoder.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from speechgate.engines.stt.parakeet.config import Config
from speechgate.engines.stt.parakeet.keywords import Keywords, Match
from speechgate.engines.stt.parakeet.network import Scores
from speechgate.engines.stt.parakeet.vocabulary import Emitted

CANDIDATES = 24
"""How many next tokens a beam search considers for each path."""
_BEAMS = 6
_MAX_DEFICIT = 12.0
"""A path that is this far behind the best in log-probability is dropped."""


class Path(NamedTuple):
    frame: int
    token: int
    """The last token, which the LSTM reads next. At the start it is the blank."""
    state: Any
    """The LSTM's state before `token`."""
    emitted: tuple[Emitted, ...] = ()
    score: float = 0.0
    match: Match = Match()


Search = Generator[Sequence[Path], Scores, Sequence[Emitted]]


def beam_search(
    config: Config, frames: int, keywords: Keywords, pieces: Sequence[str], first_state: Any
) -> Search:
    """Find the best path when those that spell a keyword get a bonus."""

    def score(path: Path) -> float:
        ended = path.frame >= frames
        return path.score + (keywords.final_bonus(path.match) if ended else path.match.bonus)

    paths = [Path(0, config.blank, first_state)]
    while (frame := min(path.frame for path in paths)) < frames:
        # Only the paths that are furthest behind move on, so that all have heard about as much.
        behind = [path for path in paths if path.frame == frame]
        paths = [path for path in paths if path.frame != frame]
        scores = yield behind
        for row, path in enumerate(behind):
            for rank, token in enumerate(scores.tokens[row].tolist()):
                match = keywords.extended(path.match, pieces[token])
                if not rank or match.partial.strip() or match.earned > path.match.earned:
                    paths.append(_extended(config, path, scores, row, rank)._replace(match=match))
        # Of the paths that differ only in what came before, only the best is worth a beam.
        best = {(path.frame, path.match.partial): path for path in sorted(paths, key=score)}
        paths = sorted(best.values(), key=score)[-_BEAMS:]
        paths = [path for path in paths if score(path) > score(paths[-1]) - _MAX_DEFICIT]
    return max(paths, key=score).emitted


def _extended(config: Config, path: Path, scores: Scores, row: int, rank: int) -> Path:
    token, logprob = int(scores.tokens[row, rank]), float(scores.logprobs[row, rank])
    duration, score = config.durations[scores.durations[row].argmax()], path.score + logprob
    if token == config.blank:
        return path._replace(frame=path.frame + max(1, duration), score=score)
    emitted, limit = (
        (*path.emitted, Emitted(token, logprob, path.frame, duration)),
        config.max_tokens_per_frame,
    )
    is_stuck = len(emitted) >= limit and emitted[-limit].frame == path.frame
    return Path(path.frame + max(duration, is_stuck), token, scores.states[row], emitted, score)
