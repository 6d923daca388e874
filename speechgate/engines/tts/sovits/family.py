"""GPT-SoVITS, through the `api_v2` server that the operator runs."""

import io
import wave
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from speechgate.audio.level import normalized_loudness
from speechgate.core.errors import StartupError, UpstreamError
from speechgate.core.tts.synthesizer import AudioChunk, Sentence, Synthesizer
from speechgate.engines.family import Load, ModelSettings
from speechgate.engines.runtime.devices import Device
from speechgate.engines.tables import Name, Url
from speechgate.engines.tts.shared.references import Reference
from speechgate.text.languages import language_code

_TIMEOUT = httpx.Timeout(120, connect=5)


class SovitsSettings(ModelSettings):
    url: Url | None = None
    language: Name = "en"
    references: dict[Name, Reference] = {}

    @classmethod
    def recognizes(cls, table: Mapping[str, Any]) -> bool:
        return "url" in table or "sovits" in Path(table["model"]).name.lower()

    def prepare(self, device: Device) -> Load:
        if not self.url:
            raise StartupError("GPT-SoVITS needs a [[tts]] table with the url of its api_v2 server")
        return partial(Sovits, self.url, self.references, self.language)


class Sovits(Synthesizer):
    """Sends one request at a time: the server has one current reference clip for all callers."""

    framework, device, precision = "gpt-sovits", "remote", "unknown"
    languages = ("en", "zh", "ja", "ko", "yue")

    def __init__(self, url: str, references: Mapping[str, Reference], language: str) -> None:
        """`language` is the default for references that do not name one."""
        if not references:
            raise StartupError("it needs a voice: a [tts.references.NAME] with its audio and text")
        self.voices = {name: each.language or language for name, each in references.items()}
        for tag in self.voices.values():
            if language_code(tag) not in self.languages:
                raise StartupError(f"it does not speak {tag}; use {', '.join(self.languages)}")
        self._references = references
        self._url = url.rstrip("/").removesuffix("/tts") + "/tts"
        self._http = httpx.Client(timeout=_TIMEOUT)

    def check(self) -> None:
        """Try every voice, since only the server can check that its reference clip exists."""
        for voice in self.voices:
            list(self.synthesize(Sentence("Ready.", voice, "en")))

    def synthesize(self, sentence: Sentence) -> Iterator[AudioChunk]:
        reference = self._references[sentence.voice]
        body = {
            "text": sentence.text,
            "text_lang": language_code(sentence.language),
            "ref_audio_path": reference.audio,
            "prompt_text": reference.text,
            "prompt_lang": language_code(self.voices[sentence.voice]),
            "text_split_method": "cut0",
            "media_type": "wav",
            "streaming_mode": False,
        }
        try:
            audio = _read_wav(self._http.post(self._url, json=body))
        except httpx.HTTPError as error:
            raise UpstreamError(
                f"The GPT-SoVITS server did not answer ({type(error).__name__}). "
                "Check that api_v2.py runs at the configured url."
            ) from error
        yield AudioChunk(normalized_loudness(audio.samples, audio.rate), audio.rate)


def _read_wav(reply: httpx.Response) -> AudioChunk:
    if not reply.is_success:
        try:
            reason = ": ".join(map(str, reply.json().values()))
        except (ValueError, AttributeError):
            reason = reply.reason_phrase
        raise UpstreamError(f"The GPT-SoVITS server answered {reply.status_code}: {reason[:200]}")
    try:
        with wave.open(io.BytesIO(reply.content)) as file:
            channels, width, rate, count, *_ = file.getparams()
            data = file.readframes(count)
    except (wave.Error, EOFError):
        channels = width = rate = count = 0
        data = b""
    if (channels, width) != (1, 2) or len(data) != 2 * count or rate < 8000:
        raise UpstreamError("The GPT-SoVITS server's reply is not a whole mono 16-bit WAV file.")
    samples = np.frombuffer(data, "<i2")
    if not samples.any():  # a failed inference is a 200 with a second of silence at 16 kHz
        raise UpstreamError(
            "The GPT-SoVITS server failed, and sent silence. Its log has the cause."
        )
    return AudioChunk(samples / np.float32(32768), rate)
