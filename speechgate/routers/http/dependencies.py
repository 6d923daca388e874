"""The FastAPI dependencies through which routes get the core's objects."""

from collections.abc import Awaitable, Callable
from operator import attrgetter, itemgetter
from typing import Annotated, Any

from fastapi import Depends
from starlette.requests import HTTPConnection

from speechgate.core.catalog import Catalog
from speechgate.core.gateway import Gateway
from speechgate.core.health import Health
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.budget import Hold
from speechgate.core.requests.keys import Keys
from speechgate.core.requests.limits import Limits
from speechgate.core.requests.record import Record, caller


def _provide(read: Callable[[HTTPConnection], Any]) -> Any:
    # This is async because FastAPI would run a plain function on a worker thread.
    async def get(connection: HTTPConnection) -> Any:
        return read(connection)

    return Depends(get)


def from_app(name: str) -> Any:
    """Return a dependency that provides an attribute of `app.state`, by its dotted name."""
    return _provide(attrgetter(f"app.state.{name}"))


async def _require_admin() -> None:
    caller().require_admin()


Broadcast = Callable[..., Awaitable[dict[str, Any]]]
"""Calls the named method of `Monitor` in every replica, and returns the results by replica name."""

ADMIN_ONLY = Depends(_require_admin)
BroadcastDep = Annotated[Broadcast, from_app("broadcast")]
GatewayDep = Annotated[Gateway, from_app("gateway")]
CatalogDep = Annotated[Catalog, from_app("gateway.catalog")]
HealthDep = Annotated[Health, from_app("health")]
AdmissionDep = Annotated[Admission, from_app("admission")]
KeysDep = Annotated[Keys, from_app("admission.keys")]
LimitsDep = Annotated[Limits, from_app("admission.limits")]
MemoryDep = Annotated[Hold, _provide(itemgetter("memory"))]
"""The request's part of `max_memory_bytes`, which is released when the request ends."""
RecordDep = Annotated[Record, _provide(itemgetter("record"))]
"""The request's record. The middleware opens one for each route that runs a model."""
