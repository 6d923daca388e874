"""Puts the Gateway, the fronts and the middleware together as one ASGI app."""

from fastapi import FastAPI
from fastapi.routing import APIRoute

from speechgate import __version__
from speechgate.app.middleware import RequestMiddleware, Work
from speechgate.app.settings import Settings
from speechgate.core.gateway import Gateway, Limits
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


def create_gateway(settings: Settings, cores: int) -> Gateway:
    limits = Limits(
        requests=settings.max_requests,
        audio_seconds=settings.max_audio_seconds,
        speech_characters=settings.max_speech_characters,
        inputs=settings.max_inputs,
    )
    return Gateway(limits, cores)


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
