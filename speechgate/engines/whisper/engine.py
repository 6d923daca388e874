"""Whisper: one encoder pass, short windows with a guard, batched decoding."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.audio.vad import FRAME, VoiceDetector
from speechgate.audio.windows import Window
from speechgate.core.engine import Clip, Heard, Listening, Recognizer
from speechgate.core.errors import StartupError
from speechgate.engines.devices import Device, largest_batch
from speechgate.engines.whisper.alignment import timed_words
from speechgate.engines.whisper.ct2_network import Ct2Network
from speechgate.engines.whisper.files import WhisperFiles
from speechgate.engines.whisper.guard import compression_ratio, find_skip, judge, may_skip
from speechgate.engines.whisper.network import STEP, Aligned, Generated, Network, Unaligned
from speechgate.engines.whisper.onnx_network import OnnxNetwork
from speechgate.engines.whisper.vocabulary import MAX_OUTPUT, Vocabulary
from speechgate.text.languages import language_code

FULL_WINDOW = 30
_BEAMS = 3
_TOKENS_A_SECOND = 15
"""More than anyone speaks in languages that Whisper has whole-word tokens for."""


@dataclass(frozen=True)
class WhisperOptions:
    short_windows: bool | None = None
    """None: on a CPU, for the models that have been measured with them."""
    beam_size: int | None = None
    """None: greedy for English, where a beam gains nothing measurable, and a beam otherwise."""
    batch_size: int | None = None
    languages: Sequence[str] = ()


class Whisper(Recognizer):
    def __init__(self, files: WhisperFiles, device: Device, options: WhisperOptions) -> None:
        from faster_whisper.feature_extractor import FeatureExtractor

        self._vocabulary = vocabulary = Vocabulary(files.folder)
        self._network: Network
        if files.onnx:
            self._network = OnnxNetwork(files.onnx, vocabulary, device.threads)
        else:
            placement = device.ctranslate2_options(files.precision)
            self._network = Ct2Network(files.folder, vocabulary, placement)
        self._features = FeatureExtractor(self._network.mel_bins)
        self._on_gpu, self._beam_size = device.gpu is not None, options.beam_size
        self._short_windows = options.short_windows
        if self._short_windows is None:
            self._short_windows = files.measured and not self._on_gpu

        self.languages = (
            ["en"] if files.english_only else sorted(vocabulary.language_tokens) or ["en"]
        )
        self.translates = files.translates and len(self.languages) > 1
        expected = [language_code(each) or each for each in options.languages]
        if unknown := [each for each in expected if each not in self.languages]:
            raise StartupError(f"it does not know the language {unknown[0]!r}")
        self.expected_languages = expected or self.languages

        self.device, self.threads, self.lanes = device.name, device.threads, device.lanes
        self.framework = "onnxruntime" if files.onnx else "ctranslate2"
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
        encoded = self._network.encode(np.stack([self._mel(clip) for clip in items]))
        odds = self._detect(encoded, items)
        prompts = [
            self._vocabulary.prompt(clip.listening, _likeliest(languages))
            for clip, languages in zip(items, odds, strict=True)
        ]
        limit, temperature = max(map(_token_limit, items)), items[0].listening.temperature
        # A clip's search depends on the clip alone, so a mixed batch is decoded both ways.
        widths = [1 if temperature else self._beams(_likeliest(each)) for each in odds]
        generate = partial(self._network.generate, encoded, prompts, limit, temperature)
        by_width = {width: generate(width) for width in set(widths)}
        generated = [by_width[width][row] for row, width in enumerate(widths)]
        results = list(map(self._judged, items, odds, generated))
        unaligned = {
            row: Unaligned(
                self._vocabulary.task(heard.language, clip.listening.translate),
                heard.tokens,
                max(8, int(clip.window.seconds / STEP)),
            )
            for row, (clip, heard) in enumerate(zip(items, results, strict=True))
            if heard.tokens and not heard.retry and heard.split_near is None
            if clip.listening.timed or may_skip(clip)
        }
        for row, aligned in self._network.align(encoded, unaligned).items():
            results[row] = self._timed(items[row], results[row], aligned)
        return results

    def _beams(self, language: str) -> int:
        return self._beam_size or (1 if language == "en" else _BEAMS)

    def _mel(self, clip: Clip) -> Floats:
        padding = self._padded(clip) * SPEECH_RATE - len(clip.window.samples)
        return np.ascontiguousarray(self._features(clip.window.samples, padding=padding))

    def _detect(self, encoded: Any, clips: Sequence[Clip]) -> list[dict[str, float]]:
        """For each clip, the probability of each of its candidate languages."""
        candidates = [clip.listening.languages for clip in clips]
        if all(len(each) == 1 for each in candidates):
            return [{each[0]: 1.0} for each in candidates]
        odds = []
        for wanted, found in zip(candidates, self._network.detect_language(encoded), strict=True):
            kept = {code: found[code] + 1e-30 for code in wanted}
            total = sum(kept.values())
            odds.append({code: p / total for code, p in kept.items()})
        return odds

    def _judged(self, clip: Clip, languages: dict[str, float], generated: Generated) -> Heard:
        limit = _token_limit(clip)
        tokens = self._vocabulary.spoken(generated.tokens[:limit])
        text = self._vocabulary.text(tokens)
        heard = Heard(
            text=text,
            language=_likeliest(languages),
            languages=languages,
            tokens=tokens,
            temperature=clip.listening.temperature,
            avg_logprob=generated.avg_logprob,
            compression_ratio=compression_ratio(text),
            no_speech_prob=generated.no_speech_prob,
        )
        return judge(clip, heard, self._padded(clip) < FULL_WINDOW, len(generated.tokens) >= limit)

    def _timed(self, clip: Clip, heard: Heard, aligned: Aligned) -> Heard:
        if may_skip(clip):
            skip = find_skip(clip.window, [edge * STEP for edge in aligned.edges])
            heard = replace(heard, split_near=skip)
        if clip.listening.timed:
            heard = replace(heard, words=timed_words(self._vocabulary, clip, heard, aligned))
        return heard


def _likeliest(languages: dict[str, float]) -> str:
    return max(languages, key=languages.__getitem__)


def _token_limit(clip: Clip) -> int:
    """Stops a loop early. A second attempt gets more, since some scripts take a token a byte."""
    rate = _TOKENS_A_SECOND * (3 if clip.attempts else 1)
    return min(MAX_OUTPUT, 16 + int(rate * clip.window.seconds))
