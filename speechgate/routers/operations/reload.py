"""The route that reloads the settings."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from speechgate.routers.http.dependencies import ADMIN_ONLY, from_app

router = APIRouter(tags=["Operations"])


class Reloaded(BaseModel):
    loaded: list[str] = Field(description="The models that are new or have changed.")
    unloaded: list[str] = Field(description="The models that are freed once their requests end.")
    restart_required: list[str] = Field(description="The changed settings that are not in force.")


Reload = Callable[[], Awaitable[Reloaded]]


@router.post("/v1/reload", dependencies=[ADMIN_ONLY])
async def reload(run: Annotated[Reload, from_app("reload")]) -> Reloaded:
    """Read the settings again, and answer once they are in force. A failure changes nothing."""
    return await run()
