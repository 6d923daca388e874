"""A rig with named keys, an LLM server and every port."""

import hashlib
from contextlib import contextmanager

from benchmarks.harness.llm import scripted_llm
from benchmarks.harness.outside import free_port
from benchmarks.harness.server import bearer
from tests.support.rig import BlockingRecognizer, rigged

SALES, SUPPORT, ADMIN = "sk-of-sales", "sk-of-support", "sk-of-ops"
KEYS = [
    {"name": "sales", "key_sha256": hashlib.sha256(SALES.encode()).hexdigest()},
    {"name": "support", "key": SUPPORT, "models": ["other"], "max_requests": 1},
    {"name": "ops", "key": ADMIN, "admin": True},
]


@contextmanager
def teams_rig(**settings):
    """The engines do not block until a test clears their gates. `rig.http` has the key "secret"."""
    recognizer, ports = (
        BlockingRecognizer(),
        {"grpc_port": free_port(), "wyoming_port": free_port()},
    )
    with (
        scripted_llm() as llm,
        rigged(recognizer, keys=KEYS, chat=llm.url, **ports, **settings) as rig,
    ):
        rig.llm, rig.recognizer, rig.grpc = llm, recognizer, f"127.0.0.1:{ports['grpc_port']}"
        recognizer.gate.set()
        rig.engine.gate.set()
        yield rig


def secret_of(rig, key):
    reply = rig.http.post("/v1/realtime/client_secrets", json={}, headers=bearer(key))
    return reply.raise_for_status().json()["value"]
