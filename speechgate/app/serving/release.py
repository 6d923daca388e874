"""Gives back what a reload has replaced, once the requests that use it have ended.

An engine has no `close` method. It is freed with the last reference to it, so it cannot be closed
under a request or a running batch.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

from speechgate.app.serving.core import Core
from speechgate.app.serving.memory import freeze_heap
from speechgate.core.chat.relay import Upstream
from speechgate.core.engine import Model
from speechgate.core.requests.record import Record
from speechgate.engines.runtime.torch_device import empty_gpu_cache

log = logging.getLogger(__name__)

_POLL_SECONDS, _MAX_PAUSE_SECONDS = 0.1, 60


async def free_engines(core: Core, engines: WeakSet[Model[Any, Any]]) -> None:
    """Collect garbage until the engines have gone, as they may be in cycles that are frozen."""
    names, pause = {each.name for each in engines}, 1.0
    users = [
        record
        for record in core.registry.active
        if any(names & {each.model, *each.models} for each in (record, *record.parts))
    ]
    await _ended(core, users)
    while True:
        await asyncio.to_thread(_collect)
        # A later reload takes an engine back if it is wanted again before it has gone.
        if engines <= {each.engine for each in core.catalog}:
            break
        await asyncio.sleep(pause := min(2 * pause, _MAX_PAUSE_SECONDS))
    for name in sorted(names - {each.name for each in engines}):
        log.info("Freed the replaced %s", name)


async def close_chat_servers(core: Core, upstreams: Sequence[Upstream]) -> None:
    await _ended(core, [*core.registry.active])
    for each in upstreams:
        await each.close()


async def _ended(core: Core, records: Sequence[Record]) -> None:
    while True:
        await asyncio.sleep(_POLL_SECONDS)  # also lets the caller's own references go
        if core.registry.active.keys().isdisjoint(records):
            return


def _collect() -> None:
    freeze_heap()
    empty_gpu_cache()
