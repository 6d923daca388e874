"""Whisper on CTranslate2: one encoder pass, short windows with a guard, batched decoding."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.audio.vad import FRAME, VoiceDetector
from speechgate.audio.windows import Window
from speechgate.core.engine import Clip, Heard, Listening, Recognizer
from speechgate.core.errors import StartupError
from speechgate.engines.devices import Device, largest_batch
from speechgate.engines.whisper.alignment import timed_words, token_edges
from speechgate.engines.whisper.files import WhisperFiles
from speechgate.engines.whisper.guard import compression_ratio, find_skip, judge, may_skip
from speechgate.engines.whisper.vocabulary import MAX_OUTPUT, Vocabulary
from speechgate.text.languages import language_code

FULL_WINDOW = 30
_HOP = 160
_TOKENS_A_SECOND = 15
"""More than anyone speaks in languages that Whisper has whole-word tokens for."""


@dataclass(frozen=True)
class WhisperOptions:
    short_windows: bool | None = None
    """None: on a CPU, for the models that have been measured with them."""
    beam_size: int = 1
    batch_size: int | None = None
    languages: Sequence[str] = ()


class Whisper(Recognizer):
    def __init__(self, files: WhisperFiles, device: Device, options: WhisperOptions) -> None:
        import ctranslate2
        from faster_whisper.feature_extractor import FeatureExtractor

        placement = device.ctranslate2_options(files.precision)
        self._model = ctranslate2.models.Whisper(str(files.folder), **placement)
        self._features = FeatureExtractor(self._model.n_mels)
        self._vocabulary = Vocabulary(files.folder, self._model.is_multilingual)
        self._beam_size = options.beam_size
        self._on_gpu = device.gpu is not None
        self._short_windows = options.short_windows
        if self._short_windows is None:
            self._short_windows = files.measured and not self._on_gpu

        self.languages = ["en"] if files.english_only else self._vocabulary.languages
        self.translates = files.translates and len(self.languages) > 1
        expected = [language_code(each) or each for each in options.languages]
        if unknown := [each for each in expected if each not in self.languages]:
            raise StartupError(f"it does not know the language {unknown[0]!r}")
        self.expected_languages = expected or self.languages

        self.device, self.threads, self.lanes = device.name, device.threads, device.lanes
        self.precision = files.precision
        batch_size = options.batch_size
        if device.gpu and not batch_size:
            weights = (files.folder / "model.bin").stat().st_size
            batch_size = device.batch_that_fits(100e6 + weights / 8, most=32)
        self.capacity = (batch_size or 8) * FULL_WINDOW

    def warm_up(self) -> None:
        silence = np.zeros(32 * FRAME, np.float32)
        window = Window(0, silence, 1 - VoiceDetector()(silence))  # passed off as speech
        clip = Clip(window, Listening(tuple(self.languages), timed=True))
        if self._on_gpu:
            size = int(self.capacity // FULL_WINDOW)
            self.capacity = largest_batch(size, lambda n: self.run([clip] * n)) * FULL_WINDOW
        else:
            self.run([clip])

    def batch_key(self, item: Clip) -> Hashable:
        """Rows of one call need the same window, the same sampling, and prompts of one length."""
        asked = item.listening
        return self._padded(item), asked.temperature, asked.prompt, asked.keywords

    def cost(self, item: Clip) -> float:
        return self._padded(item)

    def _padded(self, clip: Clip) -> int:
        """Seconds to encode. It depends on the clip alone, never on what shares its batch."""
        if not self._short_windows or clip.attempts or clip.listening.translate:
            return FULL_WINDOW
        # Some silence must follow the speech, and steps of 5 s let clips share a batch.
        return min(FULL_WINDOW, max(10, 5 * math.ceil((clip.window.seconds + 2) / 5)))

    def run(self, items: Sequence[Clip]) -> list[Heard]:
        encoded = self._encode(items)
        odds = self._detect(encoded, items)
        languages = [max(each, key=each.__getitem__) for each in odds]
        limits = [_token_limit(item) for item in items]
        results = self._generate(encoded, items, languages, max(limits))
        judged = []
        for item, language, odd, limit, result in zip(
            items, languages, odds, limits, results, strict=True
        ):
            tokens = self._vocabulary.spoken(result.sequences_ids[0][:limit])
            text = self._vocabulary.text(tokens)
            heard = Heard(
                text=text,
                language=language,
                languages=odd,
                tokens=tokens,
                temperature=item.listening.temperature,
                avg_logprob=result.scores[0] * len(tokens) / (len(tokens) + 1),
                compression_ratio=compression_ratio(text),
                no_speech_prob=result.no_speech_prob,
            )
            ran_on = len(result.sequences_ids[0]) >= limit
            judged.append(judge(item, heard, self._padded(item) < FULL_WINDOW, ran_on))
        return self._align(encoded, items, judged)

    def _encode(self, clips: Sequence[Clip]) -> Any:
        from ctranslate2 import StorageView

        def mel(clip: Clip) -> Floats:
            padding = self._padded(clip) * SPEECH_RATE - len(clip.window.samples)
            return np.ascontiguousarray(self._features(clip.window.samples, padding=padding))

        features = np.stack([mel(clip) for clip in clips])
        return self._model.encode(StorageView.from_array(features))

    def _detect(self, encoded: Any, clips: Sequence[Clip]) -> list[dict[str, float]]:
        """For each clip, the probability of each of its candidate languages."""
        candidates = [clip.listening.languages for clip in clips]
        if all(len(each) == 1 for each in candidates):
            return [{each[0]: 1.0} for each in candidates]
        odds = []
        for wanted, found in zip(candidates, self._model.detect_language(encoded), strict=True):
            kept = {token[2:-2]: p + 1e-30 for token, p in found if token[2:-2] in wanted}
            total = sum(kept.values())
            odds.append({code: p / total for code, p in kept.items()})
        return odds

    def _generate(
        self, encoded: Any, clips: Sequence[Clip], languages: Sequence[str], limit: int
    ) -> Any:
        prompts = list(map(self._vocabulary.prompt, (clip.listening for clip in clips), languages))
        temperature = clips[0].listening.temperature
        return self._model.generate(
            encoded,
            prompts,
            beam_size=1 if temperature else self._beam_size,
            # CTranslate2 stops at half of max_length, or at what the prompt leaves of it.
            max_length=limit + max(limit, len(prompts[0])),
            return_scores=True,
            return_no_speech_prob=True,
            suppress_tokens=self._vocabulary.suppressed,
            sampling_topk=0 if temperature else 1,
            sampling_temperature=max(temperature, 0.01) if temperature else 1,
        )

    def _align(self, encoded: Any, clips: Sequence[Clip], results: list[Heard]) -> list[Heard]:
        """Lay the final results' tokens over the audio, for word times and to see any skip."""
        tasks = {
            row: tuple(self._vocabulary.task(heard.language, clip.listening.translate))
            for row, (clip, heard) in enumerate(zip(clips, results, strict=True))
            if heard.tokens and not heard.retry and heard.split_near is None
            if clip.listening.timed or may_skip(clip)
        }
        frames = [max(16, len(clip.window.samples) // _HOP) for clip in clips]
        for task in set(tasks.values()):  # a call takes one language and task for all its rows
            rows = [row for row in tasks if tasks[row] == task]
            tokens = [list(h.tokens) if row in rows else [0] for row, h in enumerate(results)]
            alignments = self._model.align(encoded, list(task), tokens, frames)
            for row in rows:
                results[row] = self._aligned(clips[row], results[row], alignments[row])
        return results

    def _aligned(self, clip: Clip, heard: Heard, alignment: Any) -> Heard:
        if may_skip(clip):
            heard = replace(heard, split_near=find_skip(clip.window, token_edges(alignment)))
        if clip.listening.timed:
            heard = replace(heard, words=timed_words(self._vocabulary, clip, heard, alignment))
        return heard


def _token_limit(clip: Clip) -> int:
    """Stops a loop early. A second attempt gets more, since some scripts take a token a byte."""
    rate = _TOKENS_A_SECOND * (3 if clip.attempts else 1)
    return min(MAX_OUTPUT, 16 + int(rate * clip.window.seconds))
