"""Runs the app under uvicorn. It listens first, so that /health answers while models download."""

import logging
import os
import signal
import socket
import threading
from types import FrameType

import uvicorn

from speechgate.app import models
from speechgate.app.asgi import create_app, create_gateway
from speechgate.app.memory import collect_cycles, settle, tune_allocator
from speechgate.app.settings import Settings
from speechgate.core.errors import StartupError
from speechgate.core.gateway import Gateway
from speechgate.engines.cores import usable_cores

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway) -> None:
        super().__init__(config)
        self._gateway, self._open = gateway, gateway.registry.active

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0 and self._gateway.ready:  # a tick is 0.1 s
            collect_cycles()
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._open and self.should_exit and sig == signal.SIGINT:
            os._exit(130)  # uvicorn would answer each open request with a bare 500 and a traceback
        if self._open:
            log.info("Stopping after %d open request(s); Ctrl-C quits now", len(self._open))
        super().handle_exit(sig, frame)


def serve(settings: Settings) -> None:
    listener = _listen(settings.host, settings.port)
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    cores = usable_cores()
    tune_allocator(cores)
    gateway = create_gateway(settings, cores)
    config = uvicorn.Config(
        create_app(settings, gateway),
        log_config=None,
        access_log=False,
        timeout_keep_alive=75,  # longer than clients and proxies keep an idle connection
    )
    server = _Server(config, gateway)
    failures: list[Exception] = []

    def load() -> None:
        try:
            models.load(gateway, models.pull(settings, cores))
            settle()
            log.info("Ready on %s (OpenAI base URL: %s/v1)", url, url)
        except Exception as error:
            failures.append(error)
            server.should_exit = True

    log.info("Listening on %s; loading the models", url)
    threading.Thread(target=load, name="loader", daemon=True).start()
    # uvicorn raises the signal again once it has finished the open requests.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener])
    if failures:
        raise failures[0]
    if not gateway.ready:
        os._exit(0)  # a download cannot be interrupted; the caches are made to survive this


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise StartupError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port."
        ) from error
