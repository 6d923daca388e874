"""The settings of a session's responses, and what they ask of the LLM and the voice."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import orjson
from pydantic import BaseModel

from speechgate.core.conversation.options import ResponseOptions
from speechgate.core.conversation.response import OPERATION
from speechgate.core.errors import InvalidRequestError
from speechgate.core.gateway import Gateway
from speechgate.core.requests.record import Record
from speechgate.core.tts.speech import SpeechRequest
from speechgate.core.tts.text_stream import TextStream
from speechgate.routers.realtime.client_events import (
    Output,
    ResponseFields,
    ResponseRequest,
    ToolChoice,
    Update,
)

M = TypeVar("M", bound=BaseModel)

HOSTED_MODELS = re.compile(r"gpt-(4o-(mini-)?)?realtime(?!-whisper).*")
"""OpenAI's names for conversation models. Each stands for the default LLM."""
_READ_ALOUD = re.compile(r"\s*Read the user text aloud verbatim\b", re.I)
"""The Agents SDK's instructions start with this when it uses a session as a voice."""
_MAX_SETTINGS_BYTES = 2**19


@dataclass(frozen=True)
class ResponseConfig:
    model: str = "gpt-realtime"
    fields: ResponseFields = field(default_factory=ResponseFields)
    output: Output = field(default_factory=Output)

    def updated(self, given: Update | ResponseRequest) -> Self:
        if given.prompt:
            raise InvalidRequestError(
                "Stored prompts are not served. Send the text as 'instructions'.", param="prompt"
            )
        fields = _merged(self.fields, given)
        try:
            size = len(orjson.dumps(dict(fields), BaseModel.model_dump))
        except orjson.JSONEncodeError as error:
            raise InvalidRequestError(f"'tools' cannot be used: {error}.", param="tools") from None
        if size > _MAX_SETTINGS_BYTES:
            raise InvalidRequestError(
                f"'instructions' and 'tools' are over the limit of {_MAX_SETTINGS_BYTES:,} bytes.",
                param="instructions",
            )
        model = given.model if isinstance(given, Update) else None
        output = _merged(self.output, given.audio.output)
        return replace(self, model=model or self.model, fields=fields, output=output)

    def options(self) -> ResponseOptions:
        fields, output = self.fields, self.output
        return ResponseOptions(
            model=None if HOSTED_MODELS.fullmatch(self.model) else self.model,
            instructions=fields.instructions,
            chat_fields=self._chat_fields(),
            voice=output.voice,
            audio=output.format.output(output.speed)
            if "audio" in fields.output_modalities
            else None,
            read_aloud=bool(_READ_ALOUD.match(fields.instructions)),
        )

    async def described(self, gateway: Gateway) -> dict[str, Any]:
        """The fields of a `session`. Raises if the model or the voice that it names is not here."""
        options, record = self.options(), Record(OPERATION)
        if options.model:
            await gateway.chat(record, options.model)
        if options.audio and self.output.model_fields_set:
            request = SpeechRequest(TextStream(0), options.voice, output=options.audio)
            gateway.speak(record, None, request)
        output = self.output.model_dump() | {"format": self.output.format.describe()}
        described = {"model": self.model, "audio": {"output": output}}
        return described | self.fields.model_dump(exclude_none=True)

    def _chat_fields(self) -> dict[str, Any]:
        fields, choice = self.fields, self.fields.tool_choice
        chat: dict[str, Any] = {}
        if fields.max_output_tokens != "inf":
            chat["max_tokens"] = fields.max_output_tokens
        if fields.tools:
            chat["tools"] = [_nested(each) for each in fields.tools]
            if choice != "auto":
                chat["tool_choice"] = _nested(choice) if isinstance(choice, ToolChoice) else choice
            if fields.parallel_tool_calls is not None:
                chat["parallel_tool_calls"] = fields.parallel_tool_calls
        return chat


def _nested(tool: BaseModel) -> dict[str, Any]:
    """A tool or a choice of one, as chat completions have it."""
    return {"type": "function", "function": tool.model_dump(exclude={"type"}, exclude_none=True)}


def _merged(current: M, given: BaseModel) -> M:
    """`current` with those of its fields that `given` sets."""
    names = given.model_fields_set & type(current).model_fields.keys()
    return current.model_copy(update={name: getattr(given, name) for name in names})
