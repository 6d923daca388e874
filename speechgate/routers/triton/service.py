"""Triton's gRPC service (KServe v2), as TensorRT-LLM's Whisper client uses it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, aclosing, asynccontextmanager
from typing import Any

import grpc
from tritonclient.grpc import service_pb2 as messages

from speechgate import __version__
from speechgate.core import errors
from speechgate.core.concurrency import race
from speechgate.core.gateway import Gateway
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.keys import Key
from speechgate.core.requests.record import Record, acting_as, request_id
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.routers.triton.message import INPUTS, OUTPUT, Message

OPERATION = "triton"
_SERVICE = "inference.GRPCInferenceService"
_DEFAULT_MODEL_NAMES = {"whisper", "whisper_bls", "whisper_bls_async", "infer_bls"}
_STATUS_CODES: dict[type[Exception], grpc.StatusCode] = {
    errors.InvalidRequestError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.UnauthorizedError: grpc.StatusCode.UNAUTHENTICATED,
    errors.ForbiddenError: grpc.StatusCode.PERMISSION_DENIED,
    errors.ModelNotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.TooLargeError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.OverloadedError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.NotReadyError: grpc.StatusCode.UNAVAILABLE,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.DeadlineError: grpc.StatusCode.DEADLINE_EXCEEDED,
    errors.StalledError: grpc.StatusCode.DEADLINE_EXCEEDED,
    errors.StoppedError: grpc.StatusCode.CANCELLED,
}
_CONCURRENT_READS = 2
_TURN_SECONDS = 1.0
_DEADLINE_MARGIN = 0.02
"""Seconds to time out early, because gRPC's own deadline looks like a client disconnect."""
_UPLOAD_STALL_FACTOR = 5
"""gRPC reports no upload progress, so a whole message gets this many times `stall_seconds`."""

Context = grpc.aio.ServicerContext[Any, Any]


class Service:
    def __init__(self, gateway: Gateway, admission: Admission, open_listings: bool) -> None:
        self._gateway, self._admission, self._health = gateway, admission, admission.health
        self._open_listings, self._read_turns = open_listings, asyncio.Semaphore(_CONCURRENT_READS)

    def create_server(self) -> grpc.aio.Server:
        unary_methods = {
            "ServerLive": lambda *_: {"live": _succeeds(self._health.require_healthy)},
            "ServerReady": lambda *_: {"ready": _succeeds(self._health.require_ready)},
            "ModelReady": self.model_ready,
            "ServerMetadata": self.server_metadata,
            "ModelMetadata": self.model_metadata,
        }
        handlers = {name: _unary(name, method) for name, method in unary_methods.items()}
        # ModelInfer is unary, which on the wire is a stream of one message. Handling it as a stream
        # lets us check the API key before reading the message.
        handlers["ModelInfer"] = grpc.stream_unary_rpc_method_handler(self.infer)
        handlers["ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(self.stream_infer)
        max_bytes = min(self._admission.limits.max_upload_bytes, 2**31 - 1)
        return grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(_SERVICE, handlers)],
            options=[
                ("grpc.max_receive_message_length", max_bytes),
                ("grpc.so_reuseport", 0),  # otherwise a second server could silently share the port
            ],
        )

    def _key(self, context: Context, optional: bool = False) -> Key:
        return self._admission.keys.check(_header(context, "authorization"), optional)

    def _check_model(self, request: Any, key: Key) -> None:
        self._health.require_ready()
        with acting_as(key):
            model = _model(request.name, request.version)
            self._gateway.check_transcription(model, RecognitionOptions())

    def model_ready(self, request: Any, context: Context) -> dict[str, Any]:
        key = self._key(context, optional=True)
        return {"ready": _succeeds(lambda: self._check_model(request, key))}

    def server_metadata(self, request: Any, context: Context) -> dict[str, Any]:
        self._key(context, self._open_listings)
        return {"name": "speechgate", "version": __version__}

    def model_metadata(self, request: Any, context: Context) -> dict[str, Any]:
        self._check_model(request, self._key(context, self._open_listings))
        inputs = [{"name": n, "datatype": d, "shape": s} for n, (d, s) in INPUTS.items()]
        metadata_fields = {"name": request.name, "versions": ["1"], "platform": "speechgate"}
        return metadata_fields | {"inputs": inputs, "outputs": [OUTPUT]}

    async def infer(self, _: Any, context: Context) -> Any:
        record, limits = _record(context), self._admission.limits
        async with _abort_on_error(context, record.id), self._admit(record, context):
            record.receiving = True
            async with limits.stall_timeout("The request did not arrive", _UPLOAD_STALL_FACTOR):
                message = await self._read_in_turn(context)
            record.receiving = False
            async with aclosing(self._partial_transcripts(record, message)) as texts:
                async for text in texts:
                    transcript = text
            return message.reply(transcript).SerializeToString()

    async def _read_in_turn(self, context: Context) -> Message:
        """gRPC tells a message's size only once all of it is in memory, too late to refuse it. So
        calls take turns to be read. A turn is short, so that a slow sender holds up no others.
        """
        with ExitStack() as stack:
            async with self._read_turns:
                stack.callback((reading := asyncio.ensure_future(context.read())).cancel)
                await asyncio.wait([reading], timeout=_TURN_SECONDS)
            return Message(await reading)

    async def stream_infer(self, _: Any, context: Context) -> None:
        """Serve a stream of requests.

        Each reply holds the whole transcript so far. A request that fails does not end the stream.
        """
        stream_record = _record(context)
        async with _abort_on_error(context, stream_record.id):
            with self._admission.refusals(stream_record):
                key = self._key(context)
            with self._admission.connection(key):
                await race(self._serve_stream(context), self._admission.raise_when_revoked(key))

    async def _serve_stream(self, context: Context) -> None:
        while (message := Message(await context.read())).arrived:
            await self._serve_stream_request(message, context)

    async def _serve_stream_request(self, message: Message, context: Context) -> None:
        async def write(**fields: Any) -> None:
            async with self._admission.limits.stall_timeout("The replies were not read"):
                await context.write(messages.ModelStreamInferResponse(**fields).SerializeToString())

        record = _record(context)
        texts = self._partial_transcripts(record, message)
        try:
            async with self._admit(record, context), aclosing(texts):
                async for text in texts:
                    record.mark_output()
                    await write(infer_response=message.reply(text))
        except (errors.StalledError, errors.DeadlineError):
            raise
        except Exception as error:
            failure = errors.public_error(error, record.id)
            reason = f"{_code(failure).name}: {failure}"
            await write(error_message=reason, infer_response={"id": message.header.id})

    def _admit(self, record: Record, context: Context) -> Any:
        return self._admission.admit(record, _header(context, "authorization"))

    async def _partial_transcripts(self, record: Record, message: Message) -> AsyncGenerator[str]:
        """Yield the transcript so far after each segment, or one empty string if there is none."""
        async with message.unpacked(self._admission, record) as (recording, options):
            model, text = _model(message.header.model_name, message.header.model_version), ""
            job = self._gateway.transcribe(record, model, recording, options)
            async with aclosing(job.segments()) as segments:
                async for segment in segments:
                    yield (text := text + segment.text)
        if not text:
            yield text


def _unary(name: str, method: Callable[..., dict[str, Any]]) -> Any:
    async def handle(request: Any, context: Context) -> Any:
        async with _abort_on_error(context, name):
            return getattr(messages, f"{name}Response")(**method(request, context))

    parse: Callable[[bytes], Awaitable[Any]] = getattr(messages, f"{name}Request").FromString
    return grpc.unary_unary_rpc_method_handler(handle, parse, lambda each: each.SerializeToString())


@asynccontextmanager
async def _abort_on_error(context: Context, id: str) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        failure = errors.public_error(error, id)
        await context.abort(_code(failure), str(failure))


def _code(error: errors.GatewayError) -> grpc.StatusCode:
    return _STATUS_CODES.get(type(error), grpc.StatusCode.INTERNAL)


def _record(context: Context) -> Record:
    remaining = context.time_remaining()
    timeout = None if remaining is None else max(remaining - _DEADLINE_MARGIN, remaining / 2)
    return Record(OPERATION, request_id(_header(context, "x-request-id")), timeout=timeout)


def _header(context: Context, name: str) -> str:
    metadata: Any = context.invocation_metadata() or ()
    return next((value for key, value in metadata if key == name), "")


def _model(name: str, version: str) -> str | None:
    if version not in ("", "1"):
        raise errors.ModelNotFoundError(f"There is no version {errors.quoted(version)}; use 1.")
    return None if name in _DEFAULT_MODEL_NAMES else name


def _succeeds(check: Callable[[], None]) -> bool:
    try:
        check()
    except errors.GatewayError:
        return False
    return True
