"""Judges the words of a model that cannot tell when it hears a language that it lacks.

Such a model, like Parakeet, then writes nothing, or nonsense with a low confidence, or the nearest
language that it has: Swedish for Norwegian, or Spanish for Catalan.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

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


def excerpt(hypothesis: Hypothesis, part: Window) -> Hypothesis | None:
    """The hypothesis of the words that start in a part of its window, or None if there are none."""
    end = np.inf if np.isclose(part.end, hypothesis.end, rtol=0) else part.end
    if not (words := [word for word in hypothesis.words if part.start <= word.start < end]):
        return None
    found = Hypothesis.from_words(words, part, [*hypothesis.languages])
    return replace(found, model=hypothesis.model)


def languages_by_text(
    written: Hypothesis, stretch: Window, candidates: Collection[str], heard: Collection[str]
) -> dict[str, float]:
    """The candidates that the text shows well enough to need no listening.

    No other language is close to English, so its text needs only to be confident. So does a short
    stretch that fits a language already heard. Any other text has to be nearly certain.
    """
    if not is_confident(written) or _is_faulty(written, stretch):
        return {}
    trusted, language = {"en", *heard}, written.language
    if stretch.seconds >= SHORT_SECONDS and language != "en" and _reads_clearly(written):
        is_certain = _logprob(written.words) >= _CERTAIN_LOGPROB
        if not is_certain or language in _HAS_TWINS - trusted:
            return {}
        trusted.add(language)
    fitting = (code for code in candidates if code in trusted and not _contradicts(written, code))
    return {code: written.languages[code] for code in fitting}


def combined(
    by_sound: Mapping[str, float], written: Hypothesis, stretch: Window
) -> dict[str, float]:
    """Each language's probability from both sound and text. A doubtful text counts for less."""
    doubt = np.clip(_logprob(written.words) / _CONFIDENT_LOGPROB, _MIN_DOUBT, 1)
    doubt = 1 if _is_faulty(written, stretch) else doubt
    weighted = {
        code: probability * float(doubt + (1 - doubt) * written.languages.get(code, 0))
        for code, probability in by_sound.items()
    }
    total = sum(weighted.values())
    return {code: each / total for code, each in weighted.items()}


def is_sound(written: Hypothesis, stretch: Window, language: str, allowed: Collection[str]) -> bool:
    """Whether the words can stand for a stretch that seems to be in `language`."""
    if _is_faulty(written, stretch):
        return False
    if is_confident(written):
        return is_plainly_in(written, allowed) or not _contradicts(written, language)
    # Music can fool the voice detector, and this model cannot say that nobody speaks.
    return stretch.speech_probability > 1 / 2 and not _contradicts(written, language)


def is_plainly_in(hypothesis: Hypothesis, languages: Collection[str]) -> bool:
    is_plain = is_confident(hypothesis) and _reads_clearly(hypothesis)
    return is_plain and hypothesis.language in languages


def is_confident(hypothesis: Hypothesis) -> bool:
    return _logprob(hypothesis.words) >= _CONFIDENT_LOGPROB


def is_guess(hypothesis: Hypothesis) -> bool:
    """Whether the text is a doubtful word or two."""
    return len(hypothesis.words) <= _FEW_WORDS and not is_confident(hypothesis)


def opens_well(draft: Hypothesis) -> bool:
    """Whether a draft is confident up to its last word, which the end of the audio may have cut."""
    return _logprob(draft.words[:-1]) >= _DRAFT_LOGPROB and not draft.confidence.repeats


def _logprob(words: Sequence[Word]) -> float:
    """The mean over the tokens with a sound. Punctuation is doubtful even in clear speech."""
    tokens = [token for word in words for token in word.tokens]
    voiced = [each.logprob for each in tokens if any(map(str.isalnum, each.text.decode()))]
    return sum(voiced) / max(1, len(voiced))


def _is_faulty(hypothesis: Hypothesis, window: Window) -> bool:
    return hypothesis.confidence.repeats or _has_gap(hypothesis, window)


def _has_gap(hypothesis: Hypothesis, window: Window) -> bool:
    written = np.zeros(len(window.speech), bool)
    for word in hypothesis.words:
        first, end = map(window.frame_at, (word.start - _WORD_MARGIN, word.end + _WORD_MARGIN))
        written[first:end] = True
    # The skipped frames of one gap all have the same number of written frames before them.
    gaps = np.cumsum(written)[(window.speech >= 0.5) & ~written]
    return bool(np.bincount(gaps).max(initial=0) > frames(_MAX_GAP_SECONDS))


def _reads_clearly(hypothesis: Hypothesis) -> bool:
    """Whether the text is long enough to tell its language by."""
    return max(hypothesis.languages.values()) > 0.8


def _contradicts(hypothesis: Hypothesis, language: str) -> bool:
    probabilities = hypothesis.languages
    return max(probabilities.values()) > _CONTRADICTION_ODDS * probabilities.get(language, 0)
