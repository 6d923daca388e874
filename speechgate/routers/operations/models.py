"""OpenAI's model listing, and the listings of speech models and voices that Open WebUI reads."""

from typing import Any

from fastapi import APIRouter

from speechgate.core.allowed import allowed, find_allowed
from speechgate.core.models import ModelTask, NamedModel
from speechgate.core.requests.record import caller
from speechgate.core.tts.synthesizer import Synthesizer
from speechgate.routers.http.dependencies import CatalogDep, GatewayDep

router = APIRouter(tags=["Models"])


@router.get("/v1/models")
async def list_models(gateway: GatewayDep) -> dict[str, Any]:
    """The models that your key may use, each with the device and precision that it runs in."""
    models = allowed(caller(), await gateway.listing())
    return {"object": "list", "data": [_describe(model) for model in models]}


@router.get("/v1/models/{name:path}")
async def get_model(name: str, gateway: GatewayDep) -> dict[str, Any]:
    """The model that answers to a name or an alias."""
    return _describe(find_allowed(caller(), await gateway.listing(), name, *ModelTask))


@router.get("/v1/audio/models")
async def list_speech_models(catalog: CatalogDep) -> dict[str, Any]:
    """The models that speak."""
    models = allowed(caller(), catalog.models(ModelTask.TTS))
    return {"models": [_describe(model) for model in models]}


@router.get("/v1/audio/voices")
async def list_voices(catalog: CatalogDep, model: str | None = None) -> dict[str, Any]:
    """The loaded voices and the configured aliases, of every speech model or of one."""
    key, loaded = caller(), catalog.models(ModelTask.TTS)
    models = [find_allowed(key, loaded, model, ModelTask.TTS)] if model else allowed(key, loaded)
    return {"voices": [{"id": voice.name, **voice._asdict()} for voice in catalog.voices(models)]}


def _describe(model: NamedModel[Any]) -> dict[str, Any]:
    voices = {"voices": [*model.engine.voices]} if isinstance(model.engine, Synthesizer) else {}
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
