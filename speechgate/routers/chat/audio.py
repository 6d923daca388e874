"""Transcribes the audio in a chat's messages, and synthesizes the audio of its answer."""

import base64
import io
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count

from speechgate.audio.recording import Recording
from speechgate.core.chat.server import Json
from speechgate.core.concurrency import merged
from speechgate.core.errors import InvalidRequestError
from speechgate.core.gateway import Gateway
from speechgate.core.requests.budget import Hold
from speechgate.core.requests.record import Record
from speechgate.core.requests.spool import wait_for_disk
from speechgate.core.scheduling import host
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.core.tts.speech import Speech
from speechgate.core.tts.text_stream import TextStream
from speechgate.routers.http.fields import decode_base64
from speechgate.routers.http.reply_file import ReplyFile

_ID_PREFIX = "audio_t"
"""The rest of an audio id is the transcript in base64, so any replica can serve the next turn."""
_EXPIRY_SECONDS = 365 * 86_400
_MAX_DELTA_BYTES = 24_000
_ALIGNMENT = 6
"""Deltas are a multiple of this size, which holds whole 16-bit samples and needs no base64 padding.

Padding would corrupt the audio, because SDKs concatenate the base64 strings before decoding them.
"""


async def transcribe_messages(
    gateway: Gateway, record: Record, messages: list[Json], max_inputs: int
) -> list[Json]:
    """Return the messages with each audio part replaced by its transcript."""
    converted, clips = [], count(1)

    async def as_text_part(part: Json, name: str) -> Json:
        if next(clips) > max_inputs:
            raise InvalidRequestError("There are more pieces of audio than max_inputs.", param=name)
        return {"type": "text", "text": await _transcribe(gateway, record, part, name)}

    for index, message in enumerate(messages):
        where, content = f"messages[{index}]", message.get("content")
        if isinstance(content, list) and any(map(_is_audio, content)):
            parts = [
                await as_text_part(part, f"{where}.content[{position}].input_audio.data")
                if _is_audio(part)
                else part
                for position, part in enumerate(content)
            ]
            plain = all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in parts)
            # Text parts are joined, because many chat templates accept only a string.
            content = "\n".join(part["text"] for part in parts) if plain else parts
            message = message | {"content": content}
        if "audio" in message:
            message = dict(message)
            if (audio := message.pop("audio")) and not content:
                message["content"] = _transcript_of(audio, f"{where}.audio.id")
        converted.append(message)
    return converted


def _is_audio(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "input_audio"


async def _transcribe(gateway: Gateway, record: Record, part: Json, name: str) -> str:
    audio = part.get("input_audio")
    data = await decode_base64(audio.get("data") if isinstance(audio, dict) else None, name)
    job = gateway.transcribe(
        record.part(), None, Recording(io.BytesIO(data), name=name), RecognitionOptions()
    )
    async with aclosing(job.segments()) as segments:
        return "".join([each.text async for each in segments]).strip()


def _transcript_of(audio: object, name: str) -> str:
    """Return the text of an earlier spoken answer, from its `transcript` or its `id`."""
    given = audio if isinstance(audio, dict) else {}
    if isinstance(transcript := given.get("transcript"), str):
        return transcript
    try:
        if isinstance(id := given.get("id"), str) and id.startswith(_ID_PREFIX):
            return base64.b64decode(id.removeprefix(_ID_PREFIX), b"-_", validate=True).decode()
    except ValueError:
        pass
    raise InvalidRequestError(
        f"'{name}' is not an id that this gateway gave. Send what was said as 'content'.",
        param=name,
    )


async def with_speech(
    chunks: AsyncGenerator[Json],
    text_stream: TextStream,
    speech: Speech,
    streaming: bool,
    memory: Hold,
) -> AsyncGenerator[Json]:
    """Yield the LLM's chunks with their text as an audio transcript, along with the audio itself.

    Synthesis runs while the LLM writes. Unless `streaming` is set, the audio is one whole file,
    which counts against `memory` as it grows.
    """
    common_fields: Json = {}
    transcript: list[str] = []
    # Clients stop reading at the finish reason or the usage, so those chunks are sent last.
    final_chunks: list[Json] = []

    def audio(**fields: object) -> Json:
        choice = {"index": 0, "delta": {"audio": fields}, "finish_reason": None}
        return common_fields | {"choices": [choice]}

    async def text_chunks() -> AsyncGenerator[Json]:
        async with aclosing(chunks):
            async for chunk in chunks:
                common_fields.update(
                    {key: chunk.get(key) for key in ("id", "object", "created", "model")}
                )
                choice = chunk["choices"][0] if chunk["choices"] else {}
                delta = dict(choice.get("delta") or {})
                if text := delta.pop("content", None):
                    text_stream.write(text)
                    transcript.append(text)
                    delta["audio"] = {"transcript": text}
                if choice.get("finish_reason") or not choice:
                    final_chunks.append(
                        chunk | {"choices": [choice | {"delta": {}}] if choice else []}
                    )
                    chunk = chunk | {"usage": None}
                if delta:
                    yield chunk | {"choices": [choice | {"delta": delta, "finish_reason": None}]}
        text_stream.close()

    async def audio_chunks() -> AsyncGenerator[Json]:
        pending = b""
        if streaming:
            async with aclosing(speech.stream()) as pieces:
                async for piece in pieces:
                    pending += piece
                    while transcript and len(pending) >= _ALIGNMENT:
                        size = min(_MAX_DELTA_BYTES, len(pending) // _ALIGNMENT * _ALIGNMENT)
                        data, pending = pending[:size], pending[size:]
                        yield audio(data=base64.b64encode(data).decode())
        else:
            held = memory.size
            with ReplyFile(lambda size: memory.resize(held + size)) as file:
                await file.fill(speech)
                pending = await wait_for_disk(file.read)
        if transcript and pending:  # an answer with only tool calls has no audio
            yield audio(data=await host.run(lambda: base64.b64encode(pending).decode()))

    async with aclosing(merged(text_chunks(), audio_chunks())) as both:
        async for chunk in both:
            yield chunk
    if transcript:
        yield audio(id=_ID_PREFIX + base64.urlsafe_b64encode("".join(transcript).encode()).decode())
        yield audio(expires_at=int(time.time()) + _EXPIRY_SECONDS)
    for chunk in final_chunks:
        yield chunk
