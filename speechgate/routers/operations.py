"""Probes and metrics, for operators."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from speechgate.routers.common import TheGateway

router = APIRouter(tags=["Operations"])


@router.get("/health")
async def health() -> dict[str, str]:
    """The process is alive, also while models download."""
    return {"status": "ok"}


@router.get("/ready")
async def ready(gateway: TheGateway) -> dict[str, str]:
    """Every model has loaded and run once."""
    gateway.require_ready()
    return {"status": "ready"}


@router.get("/metrics", response_class=Response)
async def metrics(gateway: TheGateway) -> Response:
    """Prometheus metrics."""
    return Response(gateway.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
