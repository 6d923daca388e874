"""Puts the Gateway, the fronts and the middleware together as one ASGI app."""

from fastapi import FastAPI
from fastapi.routing import APIRoute

from speechgate import __version__
from speechgate.app.middleware import RequestMiddleware, Work
from speechgate.app.settings import Settings
from speechgate.core.gateway import Gateway, Limits
from speechgate.core.speech import SpeechOptions
from speechgate.engines.retrieval import cl100k
from speechgate.routers import (
    bazarr,
    embeddings,
    errors,
    models,
    operations,
    rerank,
    speech,
    transcriptions,
)
from speechgate.text.speakable import Dictionary


def create_gateway(settings: Settings, cores: int) -> Gateway:
    limits = Limits(
        requests=settings.max_requests,
        audio_seconds=settings.max_audio_seconds,
        inputs=settings.max_inputs,
    )
    speech_options = SpeechOptions(
        max_characters=settings.max_speech_characters,
        normalize=settings.normalize_text,
        dictionary=Dictionary(settings.pronunciations),
        voice_aliases=settings.voice_aliases,
    )
    return Gateway(limits, speech_options, cl100k.decode, cores)


def create_app(settings: Settings, gateway: Gateway) -> FastAPI:
    app = FastAPI(
        title="speechgate",
        version=__version__,
        redoc_url=None,
        responses=errors.DOCUMENTED,
        exception_handlers=errors.HANDLERS,
    )
    app.state.gateway = gateway
    app.include_router(operations.router)
    app.include_router(models.router)

    work: dict[str, Work] = {}
    for router, limit in (
        (transcriptions.router, "max_upload_bytes"),
        (bazarr.router, "max_upload_bytes"),
        (speech.router, "max_json_bytes"),
        (embeddings.router, "max_json_bytes"),
        (rerank.router, "max_json_bytes"),
    ):
        app.include_router(router)
        for route in router.routes:
            assert isinstance(route, APIRoute)
            # A route's name is its operation in metrics and logs.
            work[route.path] = Work(route.name, getattr(settings, limit), limit)
            gateway.watch(route.name)

    key = settings.api_key.get_secret_value() if settings.api_key else None
    app.add_middleware(RequestMiddleware, gateway=gateway, work=work, api_key=key)
    return app
