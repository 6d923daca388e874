"""What a Wyoming client can make the server hold."""

import json
import socket
from contextlib import contextmanager

from benchmarks.harness.server import wait_for
from tests.support.rig import rigged


@contextmanager
def connections(caplog, count, **settings):
    caplog.set_level("INFO", "speechgate")
    with rigged(wyoming_port=0, **settings) as rig:
        port = int(caplog.text.split("Wyoming is on 127.0.0.1:")[1].split()[0])
        peers = [socket.create_connection(("127.0.0.1", port), 10) for _ in range(count)]
        try:
            yield rig, *peers
        finally:
            for peer in peers:
                peer.close()


def header(**fields):
    return json.dumps({"type": "audio-chunk", **fields}).encode() + b"\n"


def test_payloads_count_against_the_memory_budget_as_they_arrive(caplog):
    with connections(caplog, 2, max_memory_bytes=2**20) as (rig, first, second):
        first.sendall(header(payload_length=30_000_000) + bytes(10 * 2**16))
        wait_for(lambda: rig.core.admission.memory.taken.total() == 10 * 2**16)
        second.sendall(header(payload_length=30_000_000) + bytes(10 * 2**16))
        assert b"max_memory_bytes" in second.makefile("rb").read()
        first.close()
        wait_for(lambda: not rig.core.admission.memory.taken.total())


def test_json_too_long_to_parse_on_the_event_loop_is_refused_unread(caplog):
    with connections(caplog, 1) as (_, peer):
        peer.sendall(header(data_length=30_000_000))
        assert b"max_speech_characters" in peer.makefile("rb").read()
