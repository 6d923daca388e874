"""The transcription pipeline: decode, find the speech, and recognize it a window at a time."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from speechgate.audio.decode import AudioError
from speechgate.audio.windows import Window, WindowReader
from speechgate.core.catalog import Served
from speechgate.core.engine import Clip, Heard, Recognizer
from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.registry import Record
from speechgate.core.scheduler import RunChore, abandon


@dataclass(frozen=True)
class TranscriptionRequest:
    file: BinaryIO
    language: str | None = None
    prompt: str = ""
    temperature: float = 0.0


@dataclass(frozen=True)
class Passage:
    text: str
    language: str


async def transcribe(
    model: Served[Recognizer],
    chore: RunChore[list[Window]],
    record: Record,
    request: TranscriptionRequest,
    max_seconds: float,
) -> AsyncGenerator[Passage]:
    """The text of each window of speech, in order."""
    language = _language(model.name, model.engine.languages, request.language)
    reader = WindowReader(request.file, max_seconds)
    pending: deque[asyncio.Future[Heard]] = deque()

    def submit(clip: Clip) -> asyncio.Future[Heard]:
        return model.scheduler.submit(model.engine, clip, record)

    try:
        while not reader.finished:
            for window in await chore(reader.read, record):
                clip = Clip(window.samples, language, request.prompt, request.temperature)
                pending.append(submit(clip))
            record.audio_seconds = reader.seconds
            while len(pending) > (0 if reader.finished else 8):
                heard = await pending.popleft()
                while heard.retry:
                    heard = await submit(heard.retry)
                record.tokens += len(heard.tokens)
                yield Passage(heard.text, heard.language)
    except AudioError as error:
        raise InvalidRequestError(f"'file' {error}", param="file") from error
    finally:
        abandon(pending)


def _language(model: str, known: Sequence[str], given: str | None) -> str | None:
    """The model's code for a tag such as `en-US`, or None to detect the language."""
    code = re.split("[-_]", (given or "").strip().lower())[0]
    if code in ("", "auto"):
        return None
    if code not in known:
        raise InvalidRequestError(
            f"{model} does not know the language {quoted(given or '')}. "
            f"Leave 'language' out to detect it, or use one of: {', '.join(sorted(known))}.",
            param="language",
        )
    return code
