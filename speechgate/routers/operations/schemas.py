"""The replies of the routes that list and cancel requests, and report usage."""

from typing import Literal

from pydantic import BaseModel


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
