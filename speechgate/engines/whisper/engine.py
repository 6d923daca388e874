"""Whisper on CTranslate2: one encoder pass, short windows with a guard, batched decoding."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from speechgate.audio import SPEECH_RATE, Floats
from speechgate.audio.vad import FRAME, VoiceDetector
from speechgate.core.engine import Clip, Heard, Recognizer
from speechgate.engines.devices import Device, largest_batch
from speechgate.engines.whisper.files import WhisperFiles

FULL_WINDOW = 30
MEASURED_WITH_SHORT_WINDOWS = {
    *("openai/whisper-base", "Systran/faster-whisper-base"),
    *("openai/whisper-small", "Systran/faster-whisper-small"),
}
_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_MAX_TOKENS = 224
_MAX_PROMPT_TOKENS = 219


class Whisper(Recognizer):
    def __init__(
        self, files: WhisperFiles, device: Device, short_windows: bool, batch_size: int | None
    ) -> None:
        import ctranslate2
        from faster_whisper.feature_extractor import FeatureExtractor
        from faster_whisper.tokenizer import Tokenizer as WhisperTokenizer

        options = device.ctranslate2_options(files.precision)
        self._model = ctranslate2.models.Whisper(str(files.folder), **options)
        self._features = FeatureExtractor(self._model.n_mels)
        self._tokenizer = Tokenizer.from_file(str(files.folder / "tokenizer.json"))
        self._tokens = tokens = WhisperTokenizer(self._tokenizer, multilingual=False)
        special = range(tokens.sot, tokens.no_timestamps + 1)
        self._suppress = [*tokens.non_speech_tokens, *special]
        self._short_windows = short_windows
        self._on_gpu = device.gpu is not None
        self.languages = ["en"]
        if self._model.is_multilingual:
            ids = range(tokens.sot + 1, tokens.translate)
            self.languages = [self._tokenizer.id_to_token(each)[2:-2] for each in ids]
        self.device, self.threads, self.lanes = device.name, device.threads, device.lanes
        self.precision = files.precision
        if device.gpu and not batch_size:
            weights = (files.folder / "model.bin").stat().st_size
            batch_size = device.batch_that_fits(100e6 + weights / 8, most=32)
        self.capacity = (batch_size or 8) * FULL_WINDOW

    def warm_up(self) -> None:
        VoiceDetector()(np.zeros(FRAME, np.float32))
        clip = Clip(np.zeros(SPEECH_RATE, np.float32))
        if self._on_gpu:
            size = int(self.capacity // FULL_WINDOW)
            self.capacity = largest_batch(size, lambda n: self.run([clip] * n)) * FULL_WINDOW
        else:
            self.run([clip])

    def batch_key(self, item: Clip) -> Hashable:
        return self._window(item), item.prompt, item.temperature

    def cost(self, item: Clip) -> float:
        return self._window(item)

    def _window(self, clip: Clip) -> int:
        if not self._short_windows or clip.attempt:
            return FULL_WINDOW
        return min(FULL_WINDOW, max(10, 5 * math.ceil((len(clip.samples) / SPEECH_RATE + 2) / 5)))

    def run(self, items: Sequence[Clip]) -> list[Heard]:
        encoded = self._encode(items)
        languages = [item.language or "en" for item in items]
        if self._model.is_multilingual and not all(item.language for item in items):
            found = self._model.detect_language(encoded)
            languages = [i.language or f[0][0][2:-2] for i, f in zip(items, found, strict=True)]
        prompts = [self._prompt(i, language) for i, language in zip(items, languages, strict=True)]
        limits = [min(_MAX_TOKENS, 16 + 15 * len(item.samples) // SPEECH_RATE) for item in items]
        temperature = items[0].temperature
        results = self._model.generate(
            encoded,
            prompts,
            beam_size=1,
            max_length=max(2 * max(limits), len(prompts[0]) + max(limits)),
            return_scores=True,
            suppress_tokens=self._suppress,
            sampling_topk=0 if temperature else 1,
            sampling_temperature=temperature or 1,
        )
        heard = []
        for item, language, result in zip(items, languages, results, strict=True):
            ids = result.sequences_ids[0]
            trigrams = list(zip(ids, ids[1:], ids[2:], strict=False))
            repeats = 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0
            retry = None
            if self._window(item) < FULL_WINDOW and (repeats > 0.1 or result.scores[0] < -1):
                retry = replace(item, attempt=1)
            heard.append(Heard(self._tokens.decode(ids), language, ids, retry))
        return heard

    def _encode(self, clips: Sequence[Clip]) -> Any:
        from ctranslate2 import StorageView

        def mel(clip: Clip) -> Floats:
            padding = self._window(clip) * SPEECH_RATE - len(clip.samples)
            return np.ascontiguousarray(self._features(clip.samples, padding=padding))

        return self._model.encode(StorageView.from_array(np.stack([mel(clip) for clip in clips])))

    def _prompt(self, clip: Clip, language: str) -> list[int]:
        tokens, prompt = self._tokens, []
        if clip.prompt:
            prompt = [tokens.sot_prev, *tokens.encode(" " + clip.prompt)[-_MAX_PROMPT_TOKENS:]]
        prompt.append(tokens.sot)
        if self._model.is_multilingual:
            prompt += [self._tokenizer.token_to_id(f"<|{language}|>"), tokens.transcribe]
        return [*prompt, tokens.no_timestamps]
