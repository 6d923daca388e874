"""Audio that is sent faster than it can be transcribed."""

import errno
import io
import tempfile

import pytest

from benchmarks.harness.live import COMPLETED, appended, pcm, session
from benchmarks.harness.server import wait_for
from tests.support.rig import BlockingRecognizer, rigged

TURNS = 30


def send_call(live, spoken):
    live.say(pcm(spoken, 1) * TURNS)


def spooled(rig):
    return sum(each.spooled for each in [*rig.core.admission.connections])


def test_pings_are_answered_behind_unpaced_audio_and_all_of_it_is_heard(spoken):
    with rigged(model := BlockingRecognizer()) as rig, session(rig.url, max_queue=None) as live:
        send_call(live, spoken)
        assert live.socket.ping().wait(20)
        assert spooled(rig) > 4_000_000
        assert rig.core.admission.memory.taken.total() < 100_000
        model.gate.set()
        assert len({live.until(COMPLETED)["item_id"] for _ in range(TURNS)}) == TURNS
        wait_for(lambda: not spooled(rig))


@pytest.mark.parametrize("limit", ["max_upload_bytes", "max_spool_bytes"])
def test_past_a_limit_on_the_backlog_the_client_is_slowed_and_nothing_is_lost(spoken, limit):
    model = BlockingRecognizer()
    with rigged(model, **{limit: 300_000}) as rig, session(rig.url, max_queue=None) as live:
        live.say(pcm(spoken, 1) * 7)
        wait_for(lambda: spooled(rig) > 280_000)
        assert spooled(rig) <= 300_000
        model.gate.set()
        assert len({live.until(COMPLETED)["item_id"] for _ in range(7)}) == 7


def test_a_hang_up_behind_a_backlog_cancels_the_turn_and_frees_the_spool(spoken):
    with rigged(BlockingRecognizer()) as rig:
        with session(rig.url, max_queue=None) as live:
            send_call(live, spoken)
            wait_for(lambda: rig.core.requests.active)
        wait_for(lambda: not rig.core.admission.connections, 10)
        assert (spooled(rig), rig.core.requests.active) == (0, {})


def test_a_frame_counts_against_the_memory_budget_and_the_session_survives_a_refusal(spoken):
    (model := BlockingRecognizer()).gate.set()
    with rigged(model, max_memory_bytes=100_000) as rig, session(rig.url) as live:
        live.send(appended(bytes(200_000)))
        assert "max_memory_bytes" in live.until("error")["error"]["message"]
        live.say(pcm(spoken, 1))
        assert live.until(COMPLETED)["transcript"] == "Words."


@pytest.mark.parametrize("room", [0, 3, 200_000])
def test_a_disk_that_fills_slows_the_client_and_nothing_is_lost(spoken, monkeypatch, room):
    class Filling(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                filled.append(True)
            if self.tell() >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[: room - self.tell()])

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Filling())
    model, filled = BlockingRecognizer(), []
    with rigged(model) as rig, session(rig.url, max_queue=None) as live:
        live.say(pcm(spoken, 1) * 7)
        wait_for(lambda: filled)
        model.gate.set()
        assert len({live.until(COMPLETED)["item_id"] for _ in range(7)}) == 7
        assert not live.all("error")
