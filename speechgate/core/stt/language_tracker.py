"""Follows the language through a recording or a call, and finds where it changes."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from speechgate.audio.windows import Window, frames
from speechgate.core.stt.checks import Excerpt, Reading
from speechgate.core.stt.languages import becomes_known, is_decisive, likeliest

DETECTION_SECONDS = 4.5
"""How much of a stretch is used to detect its language."""
_CERTAIN_PROBABILITY = 0.995
"""A window whose detected language is less likely than this may hold a second language."""

Earlier = asyncio.Future[Any] | None
"""The previous window's task. It is awaited only if this window's language is in doubt."""


class Run(NamedTuple):
    """A part of a window that is in one language."""

    window: Window
    language: str
    probabilities: Mapping[str, float]


class LanguageTracker:
    def __init__(
        self,
        candidates: Sequence[str],
        known: set[str],
        detect: Callable[[Window], Awaitable[Mapping[str, float]]] | None,
    ) -> None:
        """`detect` gives the probability of each candidate by the sound, if a model can tell it."""
        self._candidates, self._known, self._detect = candidates, known, detect

    async def runs(
        self, window: Window, reading: Reading, by_sound: bool, earlier: Earlier
    ) -> list[Run]:
        """`by_sound` says that the reading's language was detected, and not told from its text."""
        heard: dict[str, Mapping[str, float]] = {}  # the best evidence for each language here

        async def decide(probabilities: Mapping[str, float], seconds: float) -> str:
            if earlier and not is_decisive(probabilities, seconds):
                await asyncio.wait([earlier])
            language = likeliest(probabilities, seconds, self._known.union(heard))
            if language not in heard or probabilities[language] > heard[language][language]:
                heard[language] = probabilities
            return language

        stretches, languages = window.stretches(), {}
        if by_sound:
            probabilities = reading.hypothesis.languages or {reading.hypothesis.language: 1.0}
            language = await decide(probabilities, window.seconds)
            if len(stretches) == 1 or probabilities[language] >= _CERTAIN_PROBABILITY:
                return [Run(window, language, probabilities)]
        # The longest stretch is the best evidence, so the others are judged in its light.
        for stretch in sorted(stretches, key=lambda each: -each.seconds):
            excerpt = None if by_sound else reading.excerpt(stretch)
            probabilities = await self._evidence(stretch, excerpt, self._known.union(heard))
            languages[stretch.start] = await decide(probabilities, stretch.seconds)
        joined = window.joined(stretches, lambda stretch: languages[stretch.start])
        return [Run(part, language, heard[language]) for part, language in joined]

    def note(self, run: Run) -> None:
        """Count a run in which words were spoken."""
        if becomes_known(run.probabilities[run.language], run.window.seconds):
            self._known.add(run.language)

    async def _evidence(
        self, stretch: Window, excerpt: Excerpt | None, heard: Collection[str]
    ) -> Mapping[str, float]:
        """The probability of each language, from the stretch's text if that is enough."""
        if excerpt and (by_text := excerpt.languages(self._candidates, heard)):
            return by_text
        if not self._detect:
            by_text = {**excerpt.written.languages} if excerpt else {}
            return {code: by_text.get(code, 0) for code in self._candidates}
        first = max(0, int((stretch.speech >= 0.5).argmax()) - frames(0.25))
        by_sound = await self._detect(stretch.part(first, first + frames(DETECTION_SECONDS)))
        return excerpt.combined(by_sound) if excerpt else by_sound
