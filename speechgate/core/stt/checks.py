"""Judges the words of a model that cannot tell when it hears a language that it lacks.

Such a model, like Parakeet, then writes nothing, or nonsense with a low confidence, or the nearest
language that it has: Swedish for Norwegian, or Spanish for Catalan.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

from speechgate.audio.windows import Window, frames
from speechgate.core.stt.languages import SHORT_SECONDS
from speechgate.core.stt.recognizer import Hypothesis
from speechgate.text.words import Word

_CONFIDENT_LOGPROB = -0.15
"""Parakeet's mean is seldom lower on clear speech in its languages, and under -0.3 in others."""
_CERTAIN_LOGPROB = -0.01
_HAS_TWINS = {"hr"}
"""Serbian and Bosnian are so close to Croatian that even a certain reading may be of them."""
_DRAFT_LOGPROB = -0.3
_MIN_DOUBT = 0.1
_MAX_GAP_SECONDS = 1.5
"""More speech than this in a row, with no word written for it, has been skipped."""
_WORD_MARGIN = 0.25
_CONTRADICTION_ODDS = 5
"""A text contradicts a language if another is this many times as likely."""
_FEW_WORDS = 2


class Excerpt:
    """The words that start in a part of a window. Several checks ask the same things of them."""

    def __init__(self, written: Hypothesis, part: Window) -> None:
        self.written, self._part = written, part

    @cached_property
    def _logprob(self) -> float:
        return _logprob(self.written.words)

    @property
    def is_confident(self) -> bool:
        return self._logprob >= _CONFIDENT_LOGPROB

    @cached_property
    def _is_faulty(self) -> bool:
        return self.written.confidence.repeats or _has_gap(self.written, self._part)

    @cached_property
    def _best(self) -> float:
        return max(self.written.languages.values())

    @property
    def _reads_clearly(self) -> bool:
        """Whether the text is long enough to tell its language by."""
        return self._best > 0.8

    def _contradicts(self, language: str) -> bool:
        return self._best > _CONTRADICTION_ODDS * self.written.languages.get(language, 0)

    def languages(self, candidates: Collection[str], heard: Collection[str]) -> dict[str, float]:
        """The candidates that the text shows well enough to need no listening.

        No other language is close to English, so its text needs only to be confident. So does a
        Greek one, and a short stretch that fits a language already heard. Any other text has to be
        nearly certain.
        """
        if not self.is_confident or self._is_faulty:
            return {}
        trusted, language = {"en", *heard}, self.written.language
        if language == "el" and self._reads_clearly:
            trusted.add(language)
        elif self._part.seconds >= SHORT_SECONDS and language != "en" and self._reads_clearly:
            if self._logprob < _CERTAIN_LOGPROB or language in _HAS_TWINS - trusted:
                return {}
            trusted.add(language)
        fitting = (c for c in sorted(trusted) if c in candidates and not self._contradicts(c))
        return {code: self.written.languages[code] for code in fitting}

    def combined(self, by_sound: Mapping[str, float]) -> dict[str, float]:
        """Each language's probability from both sound and text. A doubtful text counts for less."""
        doubt = min(max(self._logprob / _CONFIDENT_LOGPROB, _MIN_DOUBT), 1)
        doubt = 1 if self._is_faulty else doubt
        weighted = {
            code: probability * (doubt + (1 - doubt) * self.written.languages.get(code, 0))
            for code, probability in by_sound.items()
        }
        total = sum(weighted.values())
        return {code: each / total for code, each in weighted.items()}

    def is_sound(self, language: str, allowed: Collection[str]) -> bool:
        """Whether the words can stand for a stretch that seems to be in `language`."""
        if self._is_faulty:
            return False
        if self.is_confident:
            return self.is_plainly_in(allowed) or not self._contradicts(language)
        # Music can fool the voice detector, and this model cannot say that nobody speaks.
        return not (self._part.may_be_music or self._contradicts(language))

    def is_plainly_in(self, languages: Collection[str]) -> bool:
        return self.is_confident and self._reads_clearly and self.written.language in languages


class Reading:
    """A hypothesis, and the excerpts that have been taken from it."""

    def __init__(self, hypothesis: Hypothesis) -> None:
        self.hypothesis = hypothesis
        self._excerpts: dict[tuple[float, float], Excerpt | None] = {}

    def excerpt(self, part: Window) -> Excerpt | None:
        """None if no word starts in this part of the window."""
        if (span := (part.start, part.end)) not in self._excerpts:
            self._excerpts[span] = self._taken(part)
        return self._excerpts[span]

    def _taken(self, part: Window) -> Excerpt | None:
        whole = self.hypothesis
        end = math.inf if math.isclose(part.end, whole.end, abs_tol=1e-8) else part.end
        if not (words := [word for word in whole.words if part.start <= word.start < end]):
            return None
        if len(words) < len(whole.words):
            return Excerpt(Hypothesis.from_words(words, part, whole.languages, whole.model), part)
        return Excerpt(replace(whole, start=part.start, end=part.end), part)


def is_guess(hypothesis: Hypothesis) -> bool:
    """Whether the text is a doubtful word or two."""
    return len(hypothesis.words) <= _FEW_WORDS and _logprob(hypothesis.words) < _CONFIDENT_LOGPROB


def opens_well(draft: Hypothesis) -> bool:
    """Whether a draft is confident up to its last word, which the end of the audio may have cut."""
    return _logprob(draft.words[:-1]) >= _DRAFT_LOGPROB and not draft.confidence.repeats


def _logprob(words: Sequence[Word]) -> float:
    """The mean over the tokens with a sound. Punctuation is doubtful even in clear speech."""
    voiced = [each.logprob for word in words for each in word.tokens if _has_sound(each.text)]
    return sum(voiced) / max(1, len(voiced))


@cache
def _has_sound(token: bytes) -> bool:
    return any(map(str.isalnum, token.decode()))


def _has_gap(hypothesis: Hypothesis, window: Window) -> bool:
    covered, gaps = window.start, []
    for word in hypothesis.words:
        if word.start - covered > _MAX_GAP_SECONDS:
            gaps.append((window.frame_at(covered), window.frame_at(word.start - _WORD_MARGIN)))
        covered = max(covered, word.end + _WORD_MARGIN)
    gaps.append((window.frame_at(covered), len(window.speech)))
    longest = frames(_MAX_GAP_SECONDS)
    wide = (window.speech[first:end] for first, end in gaps if end - first > longest)
    return any((speech >= 0.5).sum() > longest for speech in wide)
