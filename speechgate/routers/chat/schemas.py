"""The replies' schemas, for the OpenAPI document."""

from typing import Any

from pydantic import BaseModel


class Completion(BaseModel):
    """With whatever else the LLM server sends."""

    model: str
    choices: list[dict[str, Any]]


class ModelResponse(BaseModel):
    """With whatever else the LLM server sends."""

    model: str
    output: list[Any]
