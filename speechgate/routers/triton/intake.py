"""Takes in a ModelInfer message, and moves its audio from memory to a temporary file."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2 as messages

from speechgate.audio.recording import Recording
from speechgate.core.errors import InvalidRequestError
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.record import Record
from speechgate.core.requests.spool import spool_error
from speechgate.core.scheduling import host
from speechgate.core.stt.recognizer import RecognitionOptions
from speechgate.routers.triton import tensors

_IN_MEMORY_BYTES = 2**20
_TURN_SECONDS = 1.0


class Message:
    """Owns a message's bytes, so that they are freed as soon as they are unpacked."""

    def __init__(self, data: Any) -> None:
        self.arrived = isinstance(data, bytes)
        """False if the client ended its stream instead."""
        self._data, self._size = data, len(data) if self.arrived else 0
        self.header = messages.ModelInferRequest()
        """The request's id and model, without its tensors."""

    @asynccontextmanager
    async def unpacked(
        self, admission: Admission, record: Record
    ) -> AsyncIterator[tuple[Recording, RecognitionOptions]]:
        admission.reserve_spool(record, self._size)
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
            with admission.memory.hold() as memory:
                # A message may be as large as an upload, which can be more than the whole budget.
                memory.resize(min(self._size, admission.limits.max_memory_bytes // 2))
                request = await host.run(self._unpack, file)
            yield request

    def _unpack(self, file: Any) -> tuple[Recording, RecognitionOptions]:
        try:
            request = messages.ModelInferRequest.FromString(self._data)
        except (DecodeError, TypeError):
            raise InvalidRequestError("The message is not a ModelInferRequest.") from None
        finally:
            self._data = None
        for field in ("id", "model_name", "model_version"):
            setattr(self.header, field, getattr(request, field))
        try:
            return tensors.read_request(request, file)
        except OSError as error:
            raise spool_error(error) from None


async def read_in_turn(context: Any, turns: asyncio.Semaphore) -> Message:
    """Read a call's only message.

    gRPC tells a message's size only once all of it is in memory, too late to refuse it. So calls
    take turns to be read. A turn is short, so that a slow sender holds up no others.
    """
    with ExitStack() as stack:
        async with turns:
            stack.callback((reading := asyncio.ensure_future(context.read())).cancel)
            await asyncio.wait([reading], timeout=_TURN_SECONDS)
        return Message(await reading)
