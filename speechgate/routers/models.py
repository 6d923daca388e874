"""OpenAI's model listing."""

from typing import Any

from fastapi import APIRouter

from speechgate.core.catalog import Served, Task, find
from speechgate.core.engine import Synthesizer
from speechgate.routers.common import TheGateway

router = APIRouter(tags=["Models"])


@router.get("/v1/models")
async def list_models(gateway: TheGateway) -> dict[str, Any]:
    """The loaded models, each with the device and precision that it really runs in."""
    gateway.require_ready()
    return {"object": "list", "data": [_describe(model) for model in gateway.models]}


@router.get("/v1/models/{name:path}")
async def get_model(name: str, gateway: TheGateway) -> dict[str, Any]:
    """The model that answers to a name or an alias."""
    gateway.require_ready()
    return _describe(find(gateway.models, name, *Task))


def _describe(model: Served[Any]) -> dict[str, Any]:
    voices = {"voices": model.engine.voices} if isinstance(model.engine, Synthesizer) else {}
    return {
        "id": model.name,
        "object": "model",
        "created": model.created,
        "owned_by": "speechgate",
        "task": model.task,
        "device": model.engine.device,
        "precision": model.engine.precision,
        "aliases": model.aliases,
        **voices,
    }
