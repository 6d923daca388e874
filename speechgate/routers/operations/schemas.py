"""The replies of the routes that list and cancel requests, report usage and reload."""

from typing import Literal

from pydantic import BaseModel, Field


class RequestSummary(BaseModel):
    id: str
    key: str
    operation: str
    model: str | None
    models: dict[str, float]
    state: Literal["receiving", "queued", "running", "waiting", "done"]
    outcome: Literal["ok", "refused", "overloaded", "timeout", "cancelled", "error"] | None
    error: str | None
    created: float
    deadline: float | None
    seconds: float
    latency_seconds: float
    first_output_seconds: float | None
    stages: dict[str, float]
    audio_seconds: float
    real_time_factor: float | None
    tokens: int
    replica: str | None = None


class Queue(BaseModel):
    model: str
    device: str
    waiting: int
    running: int
    replica: str | None = None


class Requests(BaseModel):
    active: list[RequestSummary]
    recent: list[RequestSummary]
    queues: list[Queue]


class ModelUsage(BaseModel):
    key: str
    model: str
    requests: int = 0
    audio_seconds: float = 0.0
    characters: int = 0
    tokens: int = 0


class Usage(BaseModel):
    data: list[ModelUsage]


class Cancelled(BaseModel):
    id: str
    cancelled: bool


class Reloaded(BaseModel):
    loaded: list[str] = Field(description="The models that are new or have changed.")
    unloaded: list[str] = Field(description="The models that are freed once their requests end.")
    restart_required: list[str] = Field(description="The changed settings that are not in force.")
