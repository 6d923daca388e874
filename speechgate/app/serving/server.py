"""Runs the app under uvicorn. It listens first, so that /health answers while models download."""

import asyncio
import ipaddress
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from types import FrameType

import uvicorn
import websockets.http11

from speechgate.app.config.settings import Settings
from speechgate.app.loading import models
from speechgate.app.serving.asgi import create_app
from speechgate.app.serving.connections import KEEP_ALIVE, IdleReaper, address, listen
from speechgate.app.serving.core import Core
from speechgate.app.serving.memory import tune_allocator
from speechgate.app.serving.ports import other_ports
from speechgate.app.serving.protocol import MAX_HEADER_BYTES, LimitedHttp
from speechgate.app.serving.tls import TlsFiles, tls_files
from speechgate.engines.runtime.cores import usable_cores

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 2
"""How long shutdown waits for the last replies to be read, once every request has ended."""


class Server(uvicorn.Server):
    def __init__(self, settings: Settings, core: Core, tls: TlsFiles | None = None) -> None:
        # A handshake's headers are limited by `LimitedHttp`. The library's own limit, of 8 KB for
        # each, is too low for a client secret that carries long instructions.
        websockets.http11.MAX_LINE_LENGTH = MAX_HEADER_BYTES
        config = uvicorn.Config(
            create_app(settings, core),
            http=LimitedHttp,
            ssl_certfile=tls.cert if tls else None,
            ssl_keyfile=tls.key if tls else None,
            log_config=None,
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE,
            ws_max_size=settings.max_json_bytes,
            ws_ping_timeout=settings.stall_seconds,
            ws_per_message_deflate=False,  # it would compress audio on the event loop
            timeout_graceful_shutdown=_FLUSH_SECONDS,
        )
        super().__init__(config)
        self._settings, self._core, self._tls = settings, core, tls
        self.on_listening: Callable[[], None] = lambda: None
        self._reaper = IdleReaper(settings.stall_seconds)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        async with other_ports(self._settings, self._core, self._tls):
            self.on_listening()
            await super().serve(sockets)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:  # a tick is 0.1 s
            self._reaper.close_idle(self.server_state.connections)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drain open requests. The port stays open so that probes and new callers get a reply."""
        registry, grace = self._core.registry, self._settings.drain_seconds
        self._core.health.draining, deadline = True, time.monotonic() + grace
        if registry.active:
            log.info(
                "Stopping after %d open request(s), or in %g s; Ctrl-C quits now",
                *(len(registry.active), grace),
            )
        while registry.active:
            if time.monotonic() > deadline:
                registry.stop_all("The server shut down before this finished. Send it again.")
            await asyncio.sleep(0.05)
        if self._tls:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS - 0.5, self._abort_connections)
        await super().shutdown(sockets)

    def _abort_connections(self) -> None:
        """An idle client does not confirm a TLS close, and uvicorn would log a timeout error."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._core.registry.active and self.should_exit and sig == signal.SIGINT:
            # Exit directly, or uvicorn would give each open request a bare 500 and a traceback.
            os._exit(130)
        self._core.health.draining = True
        super().handle_exit(sig, frame)


def serve(settings: Settings) -> None:
    tls = tls_files(settings)
    listener = listen(settings.host, settings.port, "--port")
    url = f"{'https' if tls else 'http'}://{address(listener)}"
    cores = usable_cores()
    tune_allocator(cores)
    core = Core(settings, cores)
    server = Server(settings, core, tls)
    failures: list[Exception] = []

    def load() -> None:
        try:
            models.load(core.catalog, settings, cores)
            log.info("Ready on %s (OpenAI base URL: %s/v1)", url, url)
        except Exception as error:
            failures.append(error)
            server.should_exit = True

    log.info("Listening on %s; loading the models", url)
    exposed = not ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    if exposed and not core.keys.required:
        log.warning("There is no API key, so anyone who can reach %s can use it", url)
    server.on_listening = threading.Thread(target=load, name="loader", daemon=True).start
    # After shutdown uvicorn restores these handlers and raises the signal again. Ours lets the
    # process exit normally.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener])
    if failures:
        raise failures[0]
    if not core.catalog.loaded or core.schedulers.running():
        # A download or a running batch cannot be interrupted, so exit without waiting for it. That
        # is safe: the caches tolerate interrupted writes, and spooled uploads are unlinked files.
        os._exit(0)
