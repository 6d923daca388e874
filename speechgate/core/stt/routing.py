"""Gives each stretch of speech to the model that hears it best, in the language that it is in.

One model reads the whole window first, and that is usually the answer. If the reading leaves doubt,
the window is split at its pauses, and the language of each stretch is found. Where the language
changes, or calls for the other model, those stretches are read again.
"""

import asyncio
import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

from speechgate.audio.windows import Window, frames
from speechgate.core.models import LoadedModel
from speechgate.core.requests.record import Record
from speechgate.core.stt import checks
from speechgate.core.stt.languages import becomes_known, is_decisive, likeliest
from speechgate.core.stt.recognizer import Clip, Hypothesis, RecognitionOptions, Recognizer

_CERTAIN_PROBABILITY = 0.995
"""A window whose detected language is less likely than this may hold a second language."""
_DETECTION_SECONDS = 4.5
"""How much of a stretch is used to detect its language."""

Label = TypeVar("Label")
_Model = LoadedModel[Recognizer]
_Earlier = asyncio.Future[Any] | None


class Router:
    """Recognizes the windows of one file or one live turn."""

    def __init__(
        self,
        model: _Model,
        record: Record,
        options: RecognitionOptions,
        known: set[str],
        live: bool = False,
    ) -> None:
        """`known` holds the languages that have clearly been spoken. The router adds to it."""
        if model.fallback and (options.translate or options.prompt.strip()):
            model = model.fallback
        self._model, self._fallback = model, model.fallback
        self._detector = model if model.engine.detects_language else model.fallback
        self._record, self._options, self.known = record, options, known
        self._live, self.draft = live, False
        self._jobs: set[asyncio.Future[Any]] = set()

    @property
    def reader(self) -> _Model:
        """The model that reads a window first: the one that suits the languages heard so far."""
        candidates = self._options.languages
        return self._model_for(self.known.intersection(candidates) or candidates)

    async def recognize(self, window: Window, earlier: _Earlier = None) -> list[Hypothesis]:
        """`earlier` is the previous window's task, which is awaited if the language is in doubt."""
        candidates = self._options.languages
        if self._options.rough:
            return await self._run(self.reader, window)
        if len(candidates) == 1:
            return await self._in_language(window, candidates[0])
        reader, only = self.reader, None
        hypotheses = await self._run(reader, window)
        if self._fallback and reader is not self._fallback and self._is_lost(hypotheses):
            hypotheses = await self._run(only := self._fallback, window)
        return await self._followed(window, hypotheses, earlier, only)

    async def preview(self, window: Window) -> list[Hypothesis]:
        """A quick reading of a phrase that has just begun. It is empty if it may be nonsense."""
        if self.reader.engine.detects_language or not self._fallback:
            return await self._run(self.reader, window)
        if window.seconds > _DETECTION_SECONDS and not self.known:
            return await self.recognize(window)
        return [each for each in await self._run(self.reader, window) if checks.opens_well(each)]

    def promote(self) -> None:
        """Make a draft urgent, because it has turned out to be the final result."""
        self.draft = False
        for model in filter(None, (self._model, self._fallback)):
            for job in self._jobs:
                model.scheduler.promote(job)

    def account(self, hypothesis: Hypothesis) -> None:
        """Count a part of the transcript. The record names the model that has written the most."""
        record = self._record
        record.tokens += hypothesis.token_count
        record.models[hypothesis.model] += hypothesis.end - hypothesis.start
        models = filter(None, (self._model, self._fallback))
        max(models, key=lambda model: record.models.get(model.name, 0)).label(record)

    def _is_lost(self, hypotheses: Sequence[Hypothesis]) -> bool:
        """Whether the model wrote nothing, or guessed at a lone word in no known language."""
        return not hypotheses or (checks.is_guess(hypotheses[0]) and not self.known)

    async def _followed(
        self,
        window: Window,
        hypotheses: Sequence[Hypothesis],
        earlier: _Earlier,
        only: _Model | None,
    ) -> list[Hypothesis]:
        """The hypotheses, with those read again whose language changes or was mistaken."""
        results = []
        for each in hypotheses:
            runs = await self._languages(window.between(each.start, each.end), each, earlier)
            for run, (language, probabilities) in runs:
                first = each if len(runs) == 1 else None
                found = await self._in_language(run, language, first, only)
                results += [replace(one, languages=probabilities) for one in found]
                if found and becomes_known(probabilities[language], run.seconds):
                    self.known.add(language)
        return results

    async def _languages(
        self, window: Window, hypothesis: Hypothesis, earlier: _Earlier
    ) -> list[tuple[Window, tuple[str, Mapping[str, float]]]]:
        """The window's runs of one language, each with the probabilities of its longest stretch."""
        heard: dict[str, Mapping[str, float]] = {}

        async def decide(probabilities: Mapping[str, float], seconds: float) -> str:
            if earlier and not is_decisive(probabilities, seconds):
                await asyncio.wait([earlier])
            language = likeliest(probabilities, seconds, self.known.union(heard))
            if probabilities[language] > heard.get(language, {}).get(language, -1):
                heard[language] = probabilities
            return language

        stretches = window.stretches()
        by_sound = bool(self._detector and hypothesis.model == self._detector.name)
        if by_sound:
            probabilities = hypothesis.languages or {hypothesis.language: 1.0}
            language = await decide(probabilities, window.seconds)
            if len(stretches) == 1 or probabilities[language] >= _CERTAIN_PROBABILITY:
                return [(window, (language, probabilities))]
        languages = {}
        # The longest stretch is the best evidence, so the others are judged in its light.
        for stretch in sorted(stretches, key=lambda each: -each.seconds):
            written = None if by_sound else checks.excerpt(hypothesis, stretch)
            probabilities = await self._evidence(stretch, written, self.known.union(heard))
            languages[stretch.start] = await decide(probabilities, stretch.seconds)
        runs = _runs(window, stretches, [languages[each.start] for each in stretches])
        return [(run, (language, heard[language])) for run, language in runs]

    async def _evidence(
        self, stretch: Window, written: Hypothesis | None, heard: Collection[str]
    ) -> Mapping[str, float]:
        """The probability of each language, from the stretch's text if that is enough."""
        candidates = self._options.languages
        trusted = [code for code in candidates if code == "en" or code in heard]
        if written and (by_text := checks.languages_by_text(written, stretch, trusted)):
            return by_text
        if not self._detector:
            return {code: written.languages[code] if written else 0 for code in candidates}
        by_sound = await self._detect(self._detector, stretch)
        return checks.combined(by_sound, written, stretch) if written else by_sound

    async def _detect(self, model: _Model, stretch: Window) -> Mapping[str, float]:
        first = max(0, int((stretch.speech >= 0.5).argmax()) - frames(0.25))
        opening = stretch.part(first, first + frames(_DETECTION_SECONDS))
        options = RecognitionOptions(self._options.languages, language_only=True)
        [found] = await self._submit(model, Clip(opening, options))
        return found.languages

    async def _in_language(
        self,
        window: Window,
        language: str,
        first: Hypothesis | None = None,
        only: _Model | None = None,
    ) -> list[Hypothesis]:
        """The window's text, given its language. `first` is a reading of it that may be enough."""
        model = only or self._model_for([language])
        reads_alike = first and (first.language == language or not model.engine.detects_language)
        if first and reads_alike and first.model == model.name:
            hypotheses = [first]
        else:
            hypotheses = await self._run(model, window, language)
        if model.engine.detects_language:
            return hypotheses
        if not hypotheses:
            return await self._run(self._fallback, window, language) if self._fallback else []
        return await self._mended(window, hypotheses[0], language)

    async def _mended(
        self, window: Window, hypothesis: Hypothesis, language: str
    ) -> list[Hypothesis]:
        """The hypothesis, with the fallback's words for the stretches that it got wrong."""
        allowed, stretches, results = self._options.languages, window.stretches(), []

        def is_sound(stretch: Window) -> bool:
            written = checks.excerpt(hypothesis, stretch)
            return bool(written and checks.is_sound(written, stretch, language, allowed))

        for run, sound in _runs(window, stretches, [*map(is_sound, stretches)]):
            written = checks.excerpt(hypothesis, run)
            if self._fallback and not sound:
                results += (found := await self._run(self._fallback, run, language))
                if found or not (written and checks.is_confident(written)):
                    continue
            if written:
                is_plain = checks.is_plainly_in(written, allowed)
                results.append(written if is_plain else replace(written, language=language))
        return results

    def _model_for(self, languages: Iterable[str]) -> _Model:
        suits = any(code in self._model.engine.languages for code in languages)
        return self._model if suits else self._fallback or self._model

    async def _run(self, model: _Model, window: Window, language: str = "") -> list[Hypothesis]:
        options = replace(self._options, languages=(language,)) if language else self._options
        found = await self._submit(model, Clip(window, options))
        return [replace(each, model=model.name) for each in found]

    async def _submit(self, model: _Model, clip: Clip) -> list[Hypothesis]:
        needed_by = time.monotonic() if self._live and not self.draft else math.inf
        engine, record = model.engine, self._record
        job = model.scheduler.submit(engine, engine.start(clip), record, needed_by, self.draft)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.remove)
        return await job


def _runs(
    window: Window, stretches: Sequence[Window], labels: Sequence[Label]
) -> Iterator[tuple[Window, Label]]:
    """Join the neighbouring stretches that have the same label."""
    for label, group in groupby(zip(stretches, labels, strict=True), key=lambda pair: pair[1]):
        members = [stretch for stretch, _ in group]
        yield window.between(members[0].start, members[-1].end), label
