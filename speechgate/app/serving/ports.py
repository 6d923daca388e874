"""Starts the protocols that listen on their own ports: Triton's gRPC and Wyoming."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from speechgate.app.serving.connections import address, listen
from speechgate.app.serving.core import Core
from speechgate.app.serving.reload import Reloader
from speechgate.engines.runtime.torch_device import import_extra
from speechgate.routers.wyoming import connection as wyoming

log = logging.getLogger(__name__)

Stop = Callable[[], Awaitable[None]]


async def start_grpc(core: Core, reloader: Reloader, port: int) -> Stop:
    settings = core.settings
    triton = import_extra("speechgate.routers.triton.service", "grpc", because="--grpc-port")
    server = triton.Service(core.gateway, core.admission, settings.open_listings).create_server()
    core.monitor.watch(triton.OPERATION)
    # Bind the port here first, because gRPC does not say why a bind fails.
    with listen(settings.host, port, "--grpc-port") as probe:
        endpoint = address(probe)
    if tls := reloader.certificate:
        import grpc  # an extra, which is known to be installed only now

        # gRPC asks for the certificate at each handshake.
        credentials = grpc.dynamic_ssl_server_credentials(
            tls.grpc, lambda: (reloader.certificate or tls).grpc
        )
        server.add_secure_port(endpoint, credentials)
    else:
        server.add_insecure_port(endpoint)
    await server.start()
    log.info("Triton's gRPC is on %s%s", endpoint, " with TLS" if tls else "")
    return lambda: server.stop(1)


async def start_wyoming(core: Core, port: int) -> Stop:
    tasks: set[asyncio.Task[None]] = set()

    def on_connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = wyoming.Connection(core.gateway, core.admission, reader, writer)
        tasks.add(task := asyncio.create_task(connection.run()))
        task.add_done_callback(tasks.discard)

    listener = listen(core.settings.host, port, "--wyoming-port")
    log.info("Wyoming is on %s", address(listener))
    if core.admission.keys.required:
        log.warning("Wyoming has no keys, so anyone who can reach its port can use it")
    if core.settings.tls_cert:
        log.warning("Wyoming has no TLS, so its port is not encrypted")
    for operation in (wyoming.TRANSCRIPTION, wyoming.SPEECH):
        core.monitor.watch(operation)
    server = await asyncio.start_server(on_connect, sock=listener)

    async def stop() -> None:
        server.close()
        # Give connections a second to send their last bytes, and then cancel those still open.
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*tasks), 1)

    return stop
