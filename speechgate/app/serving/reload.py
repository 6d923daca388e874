"""Reads the settings again, and puts all of their changes in force or none.

`prepare` does whatever is slow or can fail, and changes nothing. `commit` cannot fail, and takes
one turn of the event loop. Ray Serve runs each of the two on all replicas before the next.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from itertools import takewhile
from weakref import WeakSet

from speechgate.app.config.settings import Settings
from speechgate.app.loading.models import Loader
from speechgate.app.serving import release
from speechgate.app.serving.configuration import Configuration
from speechgate.app.serving.core import Core
from speechgate.app.serving.tls import Certificate, load_certificate
from speechgate.core.catalog import Catalog
from speechgate.core.errors import GatewayError, InvalidRequestError, StartupError
from speechgate.core.requests.record import new_id
from speechgate.core.requests.registry import log_fault
from speechgate.routers.operations.reload import Reloaded

log = logging.getLogger(__name__)

_FIXED = (
    *("host", "port", "grpc_port", "wyoming_port", "spool_folder", "log_format"),
    *("cors_origins", "open_metrics", "open_listings"),
)


@dataclass(frozen=True)
class _Prepared:
    configuration: Configuration
    catalog: Catalog
    certificate: Certificate | None


class Reloader:
    def __init__(self, core: Core, loader: Loader, read_settings: Callable[[], Settings]) -> None:
        self.certificate = load_certificate(core.settings, core.settings.grpc_port is not None)
        """The certificate for new connections."""
        self._core, self._read_settings, self._first = core, read_settings, core.settings
        self._loader = loader
        self._lock = asyncio.Lock()
        self._prepared: dict[str, _Prepared] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    async def reload(self) -> Reloaded:
        await self.prepare(id := new_id("reload"))
        return self.commit(id)

    async def prepare(self, id: str) -> None:
        """Reloads are prepared one after another, and each reads the files when its turn comes."""
        async with self._lock:
            self._core.health.require_ready()
            log.info("Reloading")
            try:
                self._prepared[id] = await asyncio.to_thread(self._prepare)
                return
            except (StartupError, GatewayError) as error:
                reason = str(error)
            except Exception as error:
                log_fault(id, error)
                reason = f"The log has the cause, at {id}."
        # This is outside the handlers, whose traceback would hold on to the models that did load.
        self.discard(id)
        log.error("%s", message := f"The reload failed, and nothing has changed. {reason}")
        raise InvalidRequestError(message, code="reload_failed")

    def commit(self, id: str) -> Reloaded:
        core = self._core
        before, upstreams = [each.engine for each in core.catalog], core.chat_models.upstreams
        if prepared := self._prepared.get(id):
            # Those that were prepared earlier are dropped, or they could undo this one.
            for older in [*takewhile(lambda each: each != id, self._prepared), id]:
                del self._prepared[older]
            core.reconfigure(prepared.configuration, prepared.catalog)
            self.certificate = prepared.certificate
        after = [each.engine for each in core.catalog]
        unloaded = [engine for engine in before if engine not in after]
        if before != after:
            self._in_background(release.free_engines(core, WeakSet(unloaded)))
        if upstreams is not core.chat_models.upstreams:
            self._in_background(release.close_chat_servers(core, upstreams))
        if pending := self._restart_required():
            log.warning("A restart is needed to change %s", ", ".join(pending))
        log.info("Reloaded")
        return Reloaded(
            loaded=[engine.name for engine in after if engine not in before],
            unloaded=[engine.name for engine in unloaded],
            restart_required=pending,
        )

    def discard(self, id: str) -> None:
        """Give back the memory of a reload that will not be committed."""
        self._prepared.pop(id, None)
        self._in_background(release.free_engines(self._core, WeakSet()))

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _prepare(self) -> _Prepared:
        """The quick checks come first, so that a typo is not reported after a download."""
        configuration = Configuration.of(settings := self._read_settings())
        if self._core.keys.required and not configuration.keys:
            raise StartupError(
                "No API key would be left, so anyone could use the server. "
                "Add a key, or restart the server if that is meant."
            )
        certificate = load_certificate(settings, self._first.grpc_port is not None)
        if not (certificate and self.certificate):  # only a restart turns TLS on or off
            certificate = self.certificate
        catalog = self._loader.reload(self._core.catalog, settings)
        return _Prepared(configuration, catalog, certificate)

    def _restart_required(self) -> list[str]:
        """The settings that differ from those that the ports and the app were set up with."""
        first, now, fixed = self._first, self._core.settings, [*_FIXED]
        if bool(first.tls_cert) != bool(now.tls_cert):
            fixed += ["tls_cert", "tls_key"]
        if first.grpc_port is not None and now.max_upload_bytes > first.max_upload_bytes:
            fixed.append("max_upload_bytes")  # gRPC's limit on a message cannot grow
        return [name for name in fixed if getattr(first, name) != getattr(now, name)]
