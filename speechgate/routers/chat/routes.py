"""OpenAI's chat completions, with audio in and out, and its responses, from an LLM server."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Response
from pydantic import ConfigDict, Field

from speechgate.audio.encode import AudioFormat
from speechgate.core.chat.server import Json
from speechgate.core.errors import InvalidRequestError
from speechgate.core.tts.audio_stream import OutputFormat
from speechgate.core.tts.speech import SpeechRequest
from speechgate.core.tts.text_stream import TextStream
from speechgate.routers.chat import audio, schemas
from speechgate.routers.http.dependencies import GatewayDep, LimitsDep, MemoryDep, RecordDep
from speechgate.routers.http.fields import Voice
from speechgate.routers.http.json_body import JsonBody, JsonRoute
from speechgate.routers.http.replies import speech_headers
from speechgate.routers.http.schemas import ok_response
from speechgate.routers.http.streams import EVENT_STREAM, event_stream

router = APIRouter(tags=["Chat"], route_class=JsonRoute)

_TEXT_FIELDS = {
    "content",
    "refusal",
    "reasoning",
    "reasoning_content",
    "thinking",
    "summary",
    "text",
}
_JOINED_FIELDS = {*_TEXT_FIELDS, "arguments", "input", "transcript", "data"}
"""Strings that arrive in pieces. Any other string, such as an id, is repeated whole."""


class AudioOptions(JsonBody):
    voice: Voice = ""
    format: Literal["pcm16"] | AudioFormat | None = None


class ChatBody(JsonBody):
    """Every other field goes to the LLM server as it is."""

    model_config = ConfigDict(extra="allow")

    messages: Annotated[list[dict[str, Any]], Field(min_length=1, fail_fast=True)]
    model: str | None = None
    stream: bool = False
    stream_options: dict[str, Any] = Field({})
    modalities: Annotated[list[Literal["text", "audio"]], Field(max_length=2)] = Field(["text"])
    audio: AudioOptions = AudioOptions()


class ResponseBody(JsonBody):
    """Every other field goes to the LLM server as it is."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    stream: bool = False


@router.post("/v1/chat/completions", responses=ok_response(schemas.Completion, EVENT_STREAM))
async def chat(
    body: ChatBody, gateway: GatewayDep, limits: LimitsDep, memory: MemoryDep, record: RecordDep
) -> Response:
    """Ask the configured LLM server. Audio in the messages is transcribed first."""
    answer, speech = await gateway.chat(record, body.model), None
    forwarded, text_stream = dict(body.model_extra or {}), TextStream(limits.max_speech_characters)
    if "audio" in body.modalities:
        if forwarded.get("n", 1) != 1:
            raise InvalidRequestError("Only one answer can be spoken; leave 'n' out.", param="n")
        format = body.audio.format or ("pcm" if body.stream else "wav")
        output = OutputFormat("pcm" if format == "pcm16" else format)
        request = SpeechRequest(text_stream, body.audio.voice, output=output)
        speech = gateway.speak(record.part(), None, request)
    forwarded["messages"] = await audio.transcribe_messages(
        gateway, record, body.messages, limits.max_inputs
    )
    if not (body.stream or speech):
        return _json(await answer.whole(forwarded))

    chunks = answer.chunks(forwarded | {"stream_options": body.stream_options})
    if speech:
        chunks = audio.with_speech(chunks, text_stream, speech, body.stream, memory)
    if body.stream:
        return event_stream(_filter_usage(chunks, bool(body.stream_options.get("include_usage"))))
    reply = _json(await _collect(chunks))
    reply.headers.update(speech_headers(speech.notes) if speech else {})
    return reply


@router.post("/v1/responses", responses=ok_response(schemas.ModelResponse, EVENT_STREAM))
async def responses(body: ResponseBody, gateway: GatewayDep, record: RecordDep) -> Response:
    """Ask the configured LLM server through its own Responses API."""
    answer, forwarded = await gateway.chat(record, body.model), body.model_extra or {}
    if forwarded.get("background"):
        raise InvalidRequestError(
            "A background response could not be fetched later; leave 'background' out.",
            param="background",
        )
    if body.stream:
        return event_stream(answer.response_events(forwarded), named=True)
    return _json(await answer.response(forwarded))


def _json(reply: Json) -> Response:
    return Response(orjson.dumps(reply), media_type="application/json")


async def _filter_usage(chunks: AsyncGenerator[Json], include_usage: bool) -> AsyncGenerator[Json]:
    """Drop the usage-only chunk unless the client asked for it.

    We always request usage from the LLM server, but clients may expect a choice in every chunk.
    """
    async with aclosing(chunks):
        async for chunk in chunks:
            if include_usage or chunk["choices"]:
                yield chunk


async def _collect(chunks: AsyncGenerator[Json]) -> Json:
    """Assemble streamed chunks into one non-streaming chat completion."""
    completion: Json = {}
    async with aclosing(chunks):
        async for chunk in chunks:
            _merge(completion, chunk)
    for choice in completion.setdefault("choices", []):
        choice["message"] = {"role": "assistant", "content": None} | choice.pop("delta", {})
        for call in choice["message"].get("tool_calls") or []:
            call.pop("index", None)
    return completion | {"object": "chat.completion"}


def _merge(completion: Json, update: Json) -> None:
    """Merge a streamed chunk into `completion`. List items are matched by their `index`."""
    for key, value in update.items():
        before = completion.get(key)
        if isinstance(value, dict) and isinstance(before, dict):
            _merge(before, value)
        elif isinstance(value, list) and isinstance(before, list):
            for item in value:
                index = item.get("index") if isinstance(item, dict) else None
                if same := index is not None and [e for e in before if e.get("index") == index]:
                    _merge(same[0], item)
                else:
                    before.append(item)
        elif isinstance(value, str) and isinstance(before, str) and key in _JOINED_FIELDS:
            completion[key] += value
        elif value is not None and not (value == "" and before):
            completion[key] = value
