"""Builds requests as bytes, and sends them as a careless client would."""

import json
import signal
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPResponse
from typing import Any

import grpc

from benchmarks.harness.server import Server

TRANSCRIBE, SPEECH = "/v1/audio/transcriptions", "/v1/audio/speech"
KEY, OTHER_KEY = "hostile", "neighbour"
MB = 10**6
WORKING_MEMORY = 64 * MB
"""Allowed beyond ten times a request's size, for the tensors of one batch on each core."""
FORM = "multipart/form-data; boundary=boundary"

Send = Callable[[], list[str]]


@dataclass
class Case:
    name: str
    size: int
    send: Send
    """Sends the case's requests, and returns their statuses."""
    allowed: str
    """The statuses that are right. The first must be among the replies."""
    working_memory: int = WORKING_MEMORY
    neighbour: bool = False
    """Another key asks for speech meanwhile."""


def post(path: str, body: bytes, media: str = "application/json", length: int = 0) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nhost: a\r\ncontent-type: {media}\r\n"
    head += f"authorization: Bearer {KEY}\r\nconnection: close\r\n"
    return f"{head}content-length: {length or len(body)}\r\n\r\n".encode() + body


def post_json(path: str, **fields: Any) -> bytes:
    return post(path, json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode())


def post_form(
    audio: bytes, fields: Sequence[tuple[str, bytes]] = (), length: int = 0, path: str = TRANSCRIBE
) -> bytes:
    parts = [(f'"{name}"', value) for name, value in fields] + [('"file"; filename="a"', audio)]
    head = b"--boundary\r\ncontent-disposition: form-data; name=%b\r\n\r\n%b\r\n"
    body = b"".join(head % (name.encode(), value) for name, value in parts)
    return post(path, body + b"--boundary--\r\n", FORM, length)


def trimmed_size(server: Server) -> int:
    """The server's resident bytes, once it has returned its free memory."""
    server.process.send_signal(signal.SIGUSR1)
    server.http.get("/health")  # answered once the signal has been handled
    return server.usage.memory_info().rss


class Client:
    def __init__(self, server: Server) -> None:
        self.address = server.http.base_url.host, server.http.base_url.port or 80
        self._grpc = server.wait_for_log(r"gRPC is on (\S+)")[1]

    def status(self, request: bytes) -> str:
        with socket.create_connection(self.address, 300) as connection:
            with suppress(ConnectionError):  # the server may answer before it has read everything
                connection.sendall(request)
            try:
                (reply := HTTPResponse(connection)).begin()
                reply.read()
            except ConnectionError:
                return "closed"
            return str(reply.status)

    def together(self, requests: Sequence[bytes]) -> list[str]:
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(self.status, requests))

    def beside_stalled(self, stalled: Sequence[bytes], request: bytes) -> list[str]:
        with ExitStack() as stack:
            for each in stalled:
                stack.enter_context(socket.create_connection(self.address)).sendall(each)
            time.sleep(0.2)
            return [self.status(request)]

    def hanging_up(self, requests: Sequence[bytes], seconds: float) -> list[str]:
        with ExitStack() as stack:
            for each in requests:
                stack.enter_context(socket.create_connection(self.address)).sendall(each)
            time.sleep(seconds)
        return ["hung up"] * len(requests)

    def infer(self, message: bytes) -> list[str]:
        with grpc.insecure_channel(self._grpc) as channel:
            try:
                channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(
                    message, metadata=[("authorization", f"Bearer {KEY}")]
                )
            except grpc.RpcError as error:
                return [error.code().name]
        return ["OK"]
