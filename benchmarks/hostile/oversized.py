"""Requests that are too large, or too many."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from tritonclient.grpc import service_pb2

from benchmarks.harness.audio import SENTENCE, encode, samples_of, silence, stock_speech, wav
from benchmarks.hostile.client import MB, SPEECH, WORKING_MEMORY, Case, Client, post_form, post_json

EMBED, RERANK = "/v1/embeddings", "/v2/rerank"
VOICES = ("alloy", "ash", "coral", "echo", "fable", "nova", "onyx", "shimmer")
WEBSOCKET = b"GET /v1/realtime HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n"


def cases(client: Client) -> Iterator[tuple[str, Callable[[str], Case]]]:
    """Each case's name, and a function that builds it, since together they take gigabytes."""
    quiet, words = wav(silence(1)), "word "
    get = b"GET /health HTTP/1.1\r\nhost: a\r\n"
    headers = (b"x-filler: " + b"a" * 988 + b"\r\n") * 30_000
    chunked = b"POST /nowhere HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n"

    def case(allowed: str, make: Callable[[], bytes], copies: int = 1) -> Callable[[str], Case]:
        def build(name: str) -> Case:
            requests = [make()] * copies
            return Case(name, sum(map(len, requests)), partial(client.together, requests), allowed)

        return build

    def embed(allowed: str, make: Callable[[], dict[str, Any]], copies: int = 1) -> Any:
        return case(allowed, lambda: post_json(EMBED, **{"input": "a"} | make()), copies)

    def rerank(make: Callable[[], dict[str, Any]]) -> Any:
        return case("200", lambda: post_json(RERANK, **{"query": "a", "truncate": True} | make()))

    def form(allowed: str, name: str, make: Callable[[], bytes], count: int = 1) -> Any:
        return case(allowed, lambda: post_form(quiet, [(name, make())] * count))

    def stalled(name: str) -> Case:
        held = [post_form(b"12345", length=2**30)[:-16]] * 8
        return Case(name, 0, partial(client.beside_stalled, held, post_form(quiet)), "200")

    def message(allowed: str, size: int, name: str) -> Case:
        tensor = {"name": "WAV", "datatype": "FP32", "shape": [1, size // 4]}
        data = service_pb2.ModelInferRequest(
            model_name="whisper", inputs=[tensor], raw_input_contents=[bytes(size)]
        ).SerializeToString()
        return Case(name, size, partial(client.infer, data), allowed)

    inputs = embed("200", lambda: {"input": ["a"] * 2048})
    yield "30 MB of headers", case("431", lambda: get + headers + b"\r\n")
    yield "one header of 100 MB", case("431", lambda: get + b"x: " + b"a" * 100 * MB + b"\r\n\r\n")
    yield "30 MB of WebSocket headers", case("431", lambda: WEBSOCKET + headers + b"\r\n")
    yield "a million pipelined requests", case("closed", lambda: (get + b"\r\n") * MB)
    yield "a body in one-byte chunks", case("401", lambda: chunked + b"1\r\na\r\n" * 3 * MB)
    yield (
        "rank_fields repeated",
        rerank(lambda: {"documents": [words * 200_000] * 30, "rank_fields": ["text"] * 100}),
    )
    yield (
        "documents returned",
        rerank(lambda: {"documents": [words * 200_000] * 30, "return_documents": True}),
    )
    yield "a query of 30 MB", rerank(lambda: {"query": words * 6 * MB, "documents": ["a"] * 16})
    yield "100 keywords of 4 MB", form("413", "keywords[]", lambda: b"a" * 4 * MB, 100)
    yield "7 keywords of 4 MB", form("413", "keywords[]", lambda: b"a" * 4 * MB, 7)
    yield "a million keywords", form("413", "keywords", lambda: b"[" + b"[]," * MB + b"1]")
    yield "a file of near boundaries", case("400", lambda: post_form(b"\r\n--boundary-x" * MB))
    yield "1.9 million keys", embed("413", lambda: {f"k{n}": 0 for n in range(1_900_000)})
    yield "240,000 keys", embed("200", lambda: {f"k{n}": 0 for n in range(240_000)})
    yield "1.9 million lists", embed("413", lambda: {"unknown": [[]] * 1_900_000})
    yield "1.9 million numbers", embed("200", lambda: {"unknown": list(range(1_900_000))})
    yield "one text of 32 MiB", embed("400", lambda: {"input": "a" * (2**25 - 20)})
    yield (
        "31 texts of 1 MB with emoji",
        embed("200", lambda: {"input": [words * 200_000 + "🙂"] * 31, "truncate": True}),
    )
    yield "31 MB of escapes", embed("400", lambda: {"input": "\x01" * 5 * MB})
    yield "2,048 inputs", lambda name: replace(inputs(name), working_memory=2 * WORKING_MEMORY)
    yield "40 bodies of 31 MB", embed("400 or 429", lambda: {"input": words * 6_200_000}, 40)
    yield "8 uploads that declare 1 GiB", stalled
    yield "a gRPC message of 30 MB", partial(message, "OK", 30 * MB)
    yield "a gRPC message of 230 MB", partial(message, "", 230 * MB)
    yield "a burst of 32 mixed requests", partial(burst, client)


def burst(client: Client, name: str) -> Case:
    spoken, texts = stock_speech(SENTENCE), [f"{SENTENCE} " * (1 + n % 4) for n in range(32)]
    files = [spoken, encode(np.tile(samples_of(spoken), 10), "mp3", "libmp3lame")]
    requests = []
    for at, voice in enumerate(VOICES):
        speech = {"input": f"It costs $4,215. {SENTENCE}", "voice": voice, "stream": at % 2 == 0}
        requests += [
            post_form(files[at % 2], [("response_format", b"srt" if at < 4 else b"json")]),
            post_json(SPEECH, **speech, response_format=("mp3", "opus", "wav")[at % 3]),
            post_json(EMBED, input=texts),
            post_json(RERANK, query="Which animal jumps?", documents=texts),
        ]
    send = partial(client.together, requests)
    return Case(name, sum(map(len, requests)), send, "200", working_memory=600 * MB)
