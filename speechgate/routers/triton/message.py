"""Reads and answers a KServe v2 ModelInfer message with the tensors of TensorRT-LLM's Whisper."""

import re
import struct
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NoReturn

import numpy as np
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from speechgate.audio.recording import Recording
from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.requests.admission import Admission
from speechgate.core.requests.record import Record
from speechgate.core.requests.spool import spool_error
from speechgate.core.scheduling import host
from speechgate.core.stt.recognizer import RecognitionOptions

INPUTS = {"WAV": ("FP32", [1, -1]), "WAV_LENS": ("INT32", [1, 1]), "TEXT_PREFIX": ("BYTES", [1, 1])}
OUTPUT = {"name": "TRANSCRIPTS", "datatype": "BYTES", "shape": [1]}

_IN_MEMORY_BYTES = 2**20
_NUMERIC_TYPES = {"FP32": ("<f4", "fp32_contents"), "INT32": ("<i4", "int_contents")}
_TAG = re.compile(r"<\|([^|<>]*)\|>")
_NOT_A_LANGUAGE = re.compile(r"startof\w+|transcribe|translate|notimestamps|[\d.]+")


class Message:
    """Owns a message's bytes, so that they are freed as soon as they are unpacked."""

    def __init__(self, data: Any) -> None:
        self.arrived = isinstance(data, bytes)
        """False if the client ended its stream instead."""
        self._data, self._size = data, len(data) if self.arrived else 0
        self.header = service_pb2.ModelInferRequest()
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

    def reply(self, text: str) -> Any:
        data = text.strip().encode()
        return service_pb2.ModelInferResponse(
            model_name=self.header.model_name,
            model_version="1",
            id=self.header.id,
            outputs=[OUTPUT],
            raw_output_contents=[struct.pack("<I", len(data)) + data],
        )

    def _unpack(self, file: Any) -> tuple[Recording, RecognitionOptions]:
        try:
            request = service_pb2.ModelInferRequest.FromString(self._data)
        except (DecodeError, TypeError):
            raise InvalidRequestError("The message is not a ModelInferRequest.") from None
        finally:
            self._data = None
        for field in ("id", "model_name", "model_version"):
            setattr(self.header, field, getattr(request, field))
        try:
            return _read_request(request, file)
        except OSError as error:
            raise spool_error(error) from None


def _read_request(request: Any, file: Any) -> tuple[Recording, RecognitionOptions]:
    """The samples are written to `file`, so that the message need not stay in memory."""
    names, raw = [tensor.name for tensor in request.inputs], request.raw_input_contents
    if "WAV" not in names or not set(names) <= set(INPUTS) or len(set(names)) < len(names):
        raise InvalidRequestError(
            f"The inputs are {quoted(', '.join(names))}. Send WAV, and WAV_LENS and TEXT_PREFIX if "
            "you need them, each once."
        )
    if len(raw) not in (0, len(names)):
        raise InvalidRequestError(f"There are {len(names)} inputs and {len(raw)} raw contents.")
    for output in request.outputs:
        if output.name != OUTPUT["name"]:
            raise InvalidRequestError(f"There is no output {quoted(output.name)}; use TRANSCRIPTS.")
    given = {
        t.name: _values(t, raw[index] if raw else None) for index, t in enumerate(request.inputs)
    }
    samples = given["WAV"]
    [length] = given.get("WAV_LENS", [len(samples)])
    if not 0 < length <= len(samples):
        _refuse("WAV_LENS", f"is {length}, and must be from 1 to WAV's {len(samples)} samples")
    if not np.isfinite(samples := samples[:length]).all():
        _refuse("WAV", "has samples that are not finite")
    file.write(samples.data)
    file.seek(0)
    return Recording(file, "f32le", name="WAV"), _options(given.get("TEXT_PREFIX", ""))


def _values(tensor: Any, raw: bytes | None) -> Any:
    name, shape = tensor.name, list(tensor.shape)
    datatype, expected_shape = INPUTS[name]
    if tensor.datatype != datatype:
        _refuse(name, f"is {quoted(tensor.datatype)}, and must be {datatype}")
    count = shape[-1] if shape and name == "WAV" else 1
    if count < 1 or shape not in ([count], [1, count]):
        _refuse(
            name,
            f"has the shape {shape[:8]}, and must have {expected_shape}: one recording a request",
        )
    if datatype == "BYTES":
        return _text(name, raw, tensor.contents.bytes_contents)
    dtype, field = _NUMERIC_TYPES[datatype]
    data = np.array(getattr(tensor.contents, field), dtype).tobytes() if raw is None else raw
    if len(data) != 4 * count:
        _refuse(name, f"has {len(data)} bytes, which is not the shape {shape}")
    return np.frombuffer(data, dtype)


def _text(name: str, raw: bytes | None, typed: Any) -> str:
    if len(typed) != 1 if raw is None else raw[:4] != struct.pack("<I", max(0, len(raw) - 4)):
        _refuse(name, "must hold one string, after its length in 4 little-endian bytes")
    try:
        return bytes(typed[0] if raw is None else raw[4:]).decode()
    except UnicodeDecodeError:
        _refuse(name, "is not UTF-8")


def _options(prefix: str) -> RecognitionOptions:
    """Read the recognition options from TEXT_PREFIX, which is in Whisper's prompt format.

    An example: <|startofprev|>hot words<|startoftranscript|><|en|><|transcribe|>
    """
    if len(prefix) > 100_000:
        _refuse("TEXT_PREFIX", "is over 100,000 characters")
    tags = _TAG.findall(prefix.strip() or "<|en|>")
    return RecognitionOptions(
        languages=tuple(tag for tag in tags if not _NOT_A_LANGUAGE.fullmatch(tag)),
        translate="translate" in tags,
        prompt=_TAG.sub(" ", prefix).strip(),
    )


def _refuse(name: str, problem: str) -> NoReturn:
    raise InvalidRequestError(f"{name} {problem}.", param=name)
