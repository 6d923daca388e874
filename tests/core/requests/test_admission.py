"""Admission, limits and the registry at their exact bounds, without a server."""

import asyncio
import gc
import weakref

import pytest

from speechgate.app.config.settings import Settings
from speechgate.app.serving.core import Core
from speechgate.core import errors
from speechgate.core.requests.record import Record


def loaded(**settings):
    core = Core(Settings(**settings), cores=1)
    core.offer([])
    return core


async def serve_one(core, **options):
    async with core.admission.admit(record := Record("test"), None, **options):
        pass
    return record


async def test_nothing_is_admitted_until_the_models_have_loaded():
    with pytest.raises(errors.NotReadyError, match="still loading"):
        await serve_one(Core(Settings(), cores=1))


async def test_an_open_turn_is_admitted_during_a_drain_unless_the_device_has_failed():
    core = loaded()
    core.health.draining = True
    assert (await serve_one(core, during_drain=True)).outcome == "ok"
    core.schedulers.cpu.fatal = "CUDA has failed"
    with pytest.raises(errors.UnavailableError, match="restarted"):
        await serve_one(core, during_drain=True)


async def test_a_growing_upload_may_take_all_that_the_others_leave_of_the_spool():
    admission = loaded(max_spool_bytes=1000).admission
    other, growing = Record("test"), Record("test")
    async with admission.admit(other, None), admission.admit(growing, None):
        admission.reserve_spool(other, 300)
        for size in (400, 600, 700):
            admission.reserve_spool(growing, size)
        with pytest.raises(errors.OverloadedError, match="max_spool_bytes"):
            admission.reserve_spool(growing, 701)


@pytest.mark.parametrize(("upload", "limit"), [(True, 2000), (False, 1000)])
def test_a_body_may_be_exactly_as_large_as_its_limit(upload, limit):
    limits = loaded(max_upload_bytes=2000, max_json_bytes=1000).admission.limits
    limits.check_body(limit, upload)
    with pytest.raises(errors.TooLargeError, match=f"{limit:,} bytes"):
        limits.check_body(limit + 1, upload)


def test_a_request_may_have_exactly_max_inputs():
    limits = loaded(max_inputs=3).admission.limits
    limits.check_inputs(["a"] * 3, "input")
    with pytest.raises(errors.InvalidRequestError, match="max_inputs"):
        limits.check_inputs(["a"] * 4, "input")


async def test_a_timeout_inside_a_library_is_a_fault_and_not_the_callers_deadline():
    record = Record("test", timeout=600)
    with pytest.raises(TimeoutError):
        async with loaded().admission.admit(record, None):
            raise TimeoutError
    assert record.outcome == "error"


async def test_a_stopped_request_is_forgotten_once_enough_others_have_finished():
    core = loaded()
    async with core.admission.admit(record := Record("test"), None):
        core.requests.stop(record, errors.StoppedError("Stopped as it ended."))
    stopped = weakref.ref(record)
    del record
    for _ in range(300):
        await serve_one(core)
    await asyncio.sleep(0)  # the loop drops the timer's callback
    gc.collect()
    assert stopped() is None


def test_time_that_a_requests_jobs_waited_together_counts_once():
    record = Record("test")
    record.note_wait(since=10, now=12)
    record.note_wait(since=10, now=13)
    assert record.stages["queue"] == 3


def test_holders_share_the_memory_budget_and_give_it_back():
    admission = loaded(max_memory_bytes=1000).admission
    with admission.memory.hold() as first, admission.memory.hold() as second:
        first.resize(600)
        second.resize(400)
        with pytest.raises(errors.OverloadedError, match="max_memory_bytes"):
            second.resize(401)
        with pytest.raises(errors.TooLargeError, match="max_memory_bytes"):
            second.resize(1001)
        first.resize(100)
        second.resize(900)
    assert admission.memory.taken.total() == 0


def test_a_short_request_is_held_even_when_large_ones_fill_the_memory_budget():
    admission = loaded().admission
    with admission.memory.hold() as large, admission.memory.hold() as short:
        large.resize(2**28)
        short.resize(2**16)
        with pytest.raises(errors.OverloadedError):
            short.resize(2**16 + 1)


def test_raising_the_json_limit_raises_the_default_memory_budget_but_not_a_set_one():
    assert loaded(max_json_bytes=2**30).admission.limits.max_memory_bytes == 2**31
    assert loaded(max_json_bytes=2**30, max_memory_bytes=5).admission.limits.max_memory_bytes == 5
