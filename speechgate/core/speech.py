"""The speech pipeline: split into sentences, synthesize each, encode them as one stream."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from speechgate.audio.encode import AudioFormat, Encoder
from speechgate.core.catalog import Served
from speechgate.core.engine import Sentence, Synthesizer
from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.registry import Record
from speechgate.text.sentences import split_sentences

# Dealt out to the loaded voices in turn. Higher and lower voices alternate, as the defaults do.
OPENAI_VOICES = (
    *("alloy", "ash", "coral", "echo", "nova", "onyx", "sage"),
    *("fable", "shimmer", "ballad", "marin", "cedar", "verse"),
)


@dataclass(frozen=True)
class SpeechRequest:
    text: str
    voice: str | None
    format: AudioFormat
    speed: float


async def speak(
    model: Served[Synthesizer], record: Record, request: SpeechRequest, max_characters: int
) -> AsyncGenerator[bytes]:
    """The bytes of one audio file, a sentence at a time."""
    voice = _voice(model.engine.voices, request.voice)
    if len(request.text) > max_characters:
        raise InvalidRequestError(
            f"'input' has {len(request.text):,} characters and the limit is {max_characters:,}. "
            "Split the text, or raise max_speech_characters.",
            param="input",
        )
    sentences = [Sentence(text, voice) for text in split_sentences(request.text)]
    if not sentences:
        raise InvalidRequestError("'input' is empty; send the text to speak.", param="input")

    encoder = Encoder(request.format, request.speed)
    left = len(sentences)
    async with aclosing(model.scheduler.map(model.engine, sentences, record, ahead=2)) as sounds:
        async for sound in sounds:
            left -= 1
            with record.stage("encode"):
                # Too light to queue for: finished audio should not wait behind another's batch.
                data = await asyncio.to_thread(encoder.encode, sound.samples, sound.rate, not left)
            record.audio_seconds = encoder.seconds
            if data:
                record.mark_output()
                yield data


def _voice(voices: Sequence[str], name: str | None) -> str:
    if not name:
        return voices[0]
    if name in voices:
        return name
    if name.lower() in OPENAI_VOICES:
        return voices[OPENAI_VOICES.index(name.lower()) % len(voices)]
    raise InvalidRequestError(
        f"The voice {quoted(name)} is not loaded. Use one of {', '.join(voices)}, "
        f"or an OpenAI voice: {', '.join(sorted(OPENAI_VOICES))}.",
        param="voice",
    )
