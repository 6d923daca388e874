"""One key cannot take all of a limit that the keys share."""

from contextlib import AsyncExitStack, ExitStack

import pytest
from websockets.exceptions import InvalidStatus

from benchmarks.harness.live import session
from speechgate.core.errors import OverloadedError
from speechgate.core.requests.record import Record, acting_as
from tests.core.requests.test_admission import loaded
from tests.support.rig import BlockingRecognizer, rigged

KEYS = [{"name": name, "key": f"sk-{name}"} for name in ("greedy", "other")]


def test_a_key_that_holds_idle_sessions_leaves_room_for_another():
    with rigged(BlockingRecognizer(), keys=KEYS, max_connections=8) as rig, ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(session(rig.url, key="sk-greedy"))
        with pytest.raises(InvalidStatus) as refused:
            stack.enter_context(session(rig.url, key="sk-greedy"))
        assert refused.value.response.status_code == 429
        assert b"kept for other keys" in refused.value.response.body
        with session(rig.url, key="sk-other") as live:
            assert live.next()["type"] == "session.created"


@pytest.mark.parametrize(("keys", "most"), [(KEYS, 12), (KEYS[:1], 16), ([], 16)])
@pytest.mark.parametrize(
    ("setting", "unit"), [("max_requests", 1), ("max_spool_bytes", 100), ("max_memory_bytes", 100)]
)
async def test_a_key_gets_three_quarters_unless_it_is_the_only_one(setting, unit, keys, most):
    core = loaded(keys=keys, **{setting: 16 * unit})
    admission, (greedy, *others) = core.admission, core.admission.keys

    async def take(key):
        with acting_as(key):
            await stack.enter_async_context(admission.admit(record := Record("test"), None))
            admission.reserve_spool(record, 100)
            stack.enter_context(admission.memory.hold()).resize(100)

    async with AsyncExitStack() as stack:
        for _ in range(most):
            await take(greedy)
        with pytest.raises(OverloadedError, match=setting):
            await take(greedy)
        for key in others * 3:
            await take(key)
