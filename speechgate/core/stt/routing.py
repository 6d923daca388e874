"""Gives each stretch of speech to the model that hears it best, in the language that it is in.

One model reads the whole window first, and that is usually the answer. If the reading leaves doubt,
the window is split at its pauses, and the language of each stretch is found. Where the language
changes, or calls for the other model, those stretches are read again.
"""

import asyncio
import math
import time
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from speechgate.audio.windows import Window
from speechgate.core.models import LoadedModel
from speechgate.core.requests.record import Record
from speechgate.core.stt import checks
from speechgate.core.stt.greek import may_lack_sigmas, with_final_sigmas
from speechgate.core.stt.language_tracker import DETECTION_SECONDS, Earlier, LanguageTracker
from speechgate.core.stt.recognizer import Clip, Hypothesis, RecognitionOptions, Recognizer
from speechgate.core.stt.spelling import UNKNOWN, filled_in, without_unknowns
from speechgate.text.words import join

_Model = LoadedModel[Recognizer]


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
        detector = model if model.engine.detects_language else model.fallback
        detect = partial(self._detect, detector) if detector else None
        self._tracker = LanguageTracker(options.languages, known, detect)
        self._record, self._options, self.known = record, options, known
        self._live, self.draft = live, False
        self._jobs: set[asyncio.Future[Any]] = set()

    @property
    def reader(self) -> _Model:
        """The model that reads a window first: the one that suits the languages heard so far."""
        candidates = self._options.languages
        return self._model_for(self.known.intersection(candidates) or candidates)

    async def recognize(self, window: Window, earlier: Earlier = None) -> list[Hypothesis]:
        found = await self._routed(window, earlier)
        return self._known_text([await self._completed(window, each) for each in found])

    async def _routed(self, window: Window, earlier: Earlier) -> list[Hypothesis]:
        candidates = self._options.languages
        if self._options.rough:
            return await self._run(self.reader, window)
        if len(candidates) == 1:
            return await self._in_language(window, candidates[0])
        reader, only = self.reader, None
        hypotheses = await self._run(reader, window)
        if self._fallback and reader is not self._fallback and self._is_lost(hypotheses):
            reader = only = self._fallback
            hypotheses = await self._run(reader, window)
        results = []
        for each in hypotheses:
            part, reading = window.between(each.start, each.end), checks.Reading(each)
            runs = await self._tracker.runs(part, reading, reader.engine.detects_language, earlier)
            for run in runs:
                first = reading if len(runs) == 1 else None
                if found := await self._in_language(run.window, run.language, first, only):
                    results += [replace(one, languages=run.probabilities) for one in found]
                    self._tracker.note(run)
        return results

    async def preview(self, window: Window) -> list[Hypothesis]:
        """A quick reading of a phrase that has just begun. It is empty if it may be nonsense."""
        if self.reader.engine.detects_language:
            return await self._run(self.reader, window)
        if self._fallback and window.seconds > DETECTION_SECONDS and not self.known:
            return await self.recognize(window)
        # Where the audio stops in mid-speech, Parakeet invents an ending or writes nothing at all.
        found = await self._run(self.reader, window.with_quiet_end())
        return self._known_text(filter(checks.opens_well, found))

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

    async def _detect(self, model: _Model, window: Window) -> Mapping[str, float]:
        options = RecognitionOptions(self._options.languages, language_only=True)
        [found] = await self._submit(model, Clip(window, options))
        return found.languages

    async def _in_language(
        self,
        window: Window,
        language: str,
        first: checks.Reading | None = None,
        only: _Model | None = None,
    ) -> list[Hypothesis]:
        """The window's text, given its language.

        `first` is a reading of it that may be enough, and `only` is the model to use in any case.
        """
        model = only or self._model_for([language])
        by_sound, found = model.engine.detects_language, first and first.hypothesis
        if first and found and found.model == model.name:
            if not by_sound:
                return await self._mended(window, first, language)
            if found.language == language:
                return [found]
        hypotheses = await self._run(model, window, language)
        if by_sound:
            return hypotheses
        if not hypotheses:
            return await self._run(self._fallback, window, language) if self._fallback else []
        return await self._mended(window, checks.Reading(hypotheses[0]), language)

    async def _mended(
        self, window: Window, reading: checks.Reading, language: str
    ) -> list[Hypothesis]:
        """The reading, with the fallback's words for the stretches that it got wrong."""
        allowed, results = self._options.languages, []

        def is_sound(stretch: Window) -> bool:
            excerpt = reading.excerpt(stretch)
            return bool(excerpt and excerpt.is_sound(language, allowed))

        for run, sound in window.joined(window.stretches(), is_sound):
            excerpt = reading.excerpt(run)
            # A moment of music can get a confident "Yeah", so the fallback has to hear speech too.
            may_be_invented = run.is_brief and run.may_be_music
            if self._fallback and (may_be_invented or not sound):
                found = await self._run(self._fallback, run, language)
                if found and not sound:
                    results += found
                    continue
                if not found and (may_be_invented or not (excerpt and excerpt.is_confident)):
                    continue
            if excerpt:
                written, is_plain = excerpt.written, excerpt.is_plainly_in(allowed)
                results.append(written if is_plain else replace(written, language=language))
        return results

    async def _completed(self, window: Window, written: Hypothesis) -> Hypothesis:
        """Ask the fallback for the characters that the first model could not write."""
        fallback = self._fallback
        if not fallback or written.model == fallback.name or self._options.rough:
            return written

        async def heard(part: Window, language: str) -> str:
            if language not in fallback.engine.languages:
                return ""
            return " ".join(each.text for each in await self._run(fallback, part, language))

        window, words = window.between(written.start, written.end), []
        if may_lack_sigmas(written.text):
            other = await heard(window, "el")
            words = with_final_sigmas(filled_in(written.words, other), other)
        elif UNKNOWN in written.text:
            stretches = window.stretches()
            starts = [each.start for each in stretches[1:]]
            for at, run in groupby(written.words, lambda word: bisect_right(starts, word.start)):
                if UNKNOWN in join(own := [*run]):
                    own = filled_in(own, await heard(stretches[at], written.language))
                words += own
        return replace(written, text=join(words), words=words) if words else written

    def _known_text(self, found: Iterable[Hypothesis]) -> list[Hypothesis]:
        keywords = () if self._fallback else self._options.keywords  # a fallback has had them
        return [one for each in found for one in without_unknowns(each, keywords)]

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
