import asyncio
import queue
import threading
from contextlib import aclosing

import pytest

from speechgate.core.engine import Engine
from speechgate.core.record import Record
from speechgate.core.scheduler import BATCH_SECONDS, PATIENCE, SHRUNK_SECONDS, Scheduler


class Gated(Engine):
    """Each batch blocks until the test lets it go. Items with one first letter may be batched."""

    def __init__(self, capacity=1, threads=1, lanes=1):
        self.capacity, self.threads, self.lanes = capacity, threads, lanes
        self.entered = queue.Queue()
        self.gate = threading.Semaphore(0)

    def batch_key(self, item):
        return item[0]

    def run(self, items):
        self.entered.put(list(items))
        assert self.gate.acquire(timeout=10)
        if any("bad" in item for item in items):
            raise ValueError("bad item")
        return [item.upper() for item in items]

    async def started(self):
        return await asyncio.to_thread(self.entered.get, timeout=10)

    async def step(self):
        """Finish the running batch and return the one that follows it."""
        self.gate.release()
        return await self.started()

    async def idle(self):
        await asyncio.sleep(0.05)
        return self.entered.empty()


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def scheduler(clock):
    return Scheduler(1, clock=clock)


def request(compute=0.0):
    record = Record("test")
    record.stages["inference"] = compute
    return record


async def occupy(scheduler, engine):
    future = scheduler.submit(engine, "x", request())
    assert await engine.started() == ["x"]
    return future


async def test_waiting_slices_are_batched_by_key_up_to_capacity(scheduler):
    engine = Gated(capacity=3)
    await occupy(scheduler, engine)
    items = ["a1", "b1", "a2", "a3", "a4", "b2"]
    futures = [scheduler.submit(engine, item, request()) for item in items]
    assert await engine.step() == ["a1", "a2", "a3"]
    assert await engine.step() == ["b1", "b2"]
    assert await engine.step() == ["a4"]
    engine.gate.release()
    assert await asyncio.gather(*futures) == [item.upper() for item in items]


async def test_a_batch_is_bounded_by_the_time_its_engine_has_been_taking(scheduler, clock):
    engine = Gated(capacity=8)
    await occupy(scheduler, engine)
    for index in range(8):
        scheduler.submit(engine, f"a{index}", request())
    clock.now += 0.4 * BATCH_SECONDS
    assert await engine.step() == ["a0", "a1"]
    engine.gate.release(10)


async def test_a_new_request_overtakes_a_long_one(scheduler, clock):
    engine = Gated()
    await occupy(scheduler, engine)
    scheduler.submit(engine, "long", request(compute=60))
    clock.now += 1
    scheduler.submit(engine, "new", request())
    assert [await engine.step(), await engine.step()] == [["new"], ["long"]]
    engine.gate.release()


async def test_a_stream_of_new_requests_does_not_starve_a_long_one(scheduler, clock):
    engine = Gated()
    await occupy(scheduler, engine)
    scheduler.submit(engine, "long", request(compute=3600))
    order = []
    for _ in range(6):
        clock.now += 1
        scheduler.submit(engine, "new", request())
        order += await engine.step()
    assert order == ["new"] * 4 + ["long", "new"]
    engine.gate.release(10)


async def test_a_short_job_keeps_its_turn_between_its_steps(scheduler):
    engine = Gated()

    async def short():
        record = request()
        for item in ("s1", "s2", "s3"):
            await scheduler.submit(engine, item, record)

    scheduler.submit(engine, "long", request(compute=60))
    job = asyncio.create_task(short())
    order = await engine.started()
    for _ in range(3):
        order += await engine.step()
    engine.gate.release()
    await job
    assert "s1 s2 s3" in " ".join(order)


async def test_a_slice_cancelled_while_queued_never_runs(scheduler):
    engine = Gated(capacity=8)
    await occupy(scheduler, engine)
    gone, kept = (scheduler.submit(engine, item, request()) for item in ("a1", "a2"))
    gone.cancel()
    assert await engine.step() == ["a2"]
    engine.gate.release()
    assert await kept == "A2"


async def test_cancelling_a_running_slice_does_not_free_its_engine(clock):
    scheduler, engine = Scheduler(4, clock=clock), Gated()
    (await occupy(scheduler, engine)).cancel()
    following = scheduler.submit(engine, "next", request())
    assert await engine.idle()
    assert await engine.step() == ["next"]
    engine.gate.release()
    assert await following == "NEXT"


async def test_one_bad_item_fails_alone(scheduler):
    engine = Gated(capacity=8)
    futures = [scheduler.submit(engine, item, request()) for item in ("a1", "abad", "a2")]
    assert await engine.started() == ["a1", "abad", "a2"]
    assert [await engine.step() for _ in range(3)] == [["a1"], ["abad"], ["a2"]]
    engine.gate.release()
    first, bad, last = await asyncio.gather(*futures, return_exceptions=True)
    assert (first, type(bad), last) == ("A1", ValueError, "A2")


async def test_an_engine_that_loses_a_result_is_an_error_not_a_hang(scheduler):
    class Forgetful(Engine):
        def run(self, items):
            return []

    with pytest.raises(RuntimeError, match="0 results"):
        await scheduler.submit(Forgetful(), "a", request())


async def test_engines_share_the_cores_and_narrow_work_does_not_starve_wide(clock):
    scheduler = Scheduler(2, clock=clock)
    narrow, wide = Gated(threads=1, lanes=2), Gated(threads=2)
    for engine, item in ((narrow, "n1"), (narrow, "n2"), (wide, "w"), (narrow, "n3")):
        scheduler.submit(engine, item, request())
    assert sorted([await narrow.started(), await narrow.started()]) == [["n1"], ["n2"]]
    narrow.gate.release()
    assert await wide.idle()
    assert await narrow.idle()
    narrow.gate.release()
    assert await wide.started() == ["w"]
    assert await narrow.idle()
    wide.gate.release()
    assert await narrow.started() == ["n3"]
    narrow.gate.release()


async def test_a_slow_reader_holds_few_slices_and_no_engine(scheduler):
    engine = Gated()
    engine.gate.release(100)
    items = (f"a{index}" for index in range(100))
    async with aclosing(scheduler.map(engine, items, request(), ahead=2)) as results:
        assert await anext(results) == "A0"
        assert await scheduler.submit(engine, "other", request(compute=60)) == "OTHER"
    assert [await engine.started() for _ in range(3)] == [["a0"], ["a1"], ["other"]]
    assert await engine.idle()


async def test_a_shared_batch_is_charged_in_shares_and_waiting_is_not_compute(scheduler, clock):
    engine = Gated(capacity=2)
    await occupy(scheduler, engine)
    records = [request(), request()]
    futures = [scheduler.submit(engine, "a", record) for record in records]
    clock.now += 0.25
    await engine.step()
    clock.now += 4
    engine.gate.release()
    await asyncio.gather(*futures)
    assert [(r.compute, r.stages["queue"]) for r in records] == [(2, 0.25)] * 2


async def timed(scheduler, clock, engine, seconds):
    """Let the scheduler learn that a slice of this engine takes so long."""
    future = await occupy(scheduler, engine)
    clock.now += seconds
    engine.gate.release()
    await future


@pytest.mark.parametrize(("in_hand", "first"), [(1.5, "voice"), (10, "bulk")])
async def test_a_listener_goes_first_only_if_their_audio_would_run_out(
    scheduler, clock, in_hand, first
):
    engines = {"bulk": Gated(), "voice": Gated()}
    await timed(scheduler, clock, engines["bulk"], 2)
    await timed(scheduler, clock, engines["voice"], 0.1)
    scheduler.submit(engines["bulk"], "bulk", request())
    scheduler.submit(engines["voice"], "voice", request(1), needed_by=clock.now + in_hand)
    assert await engines[first].started() == [first]
    for engine in engines.values():
        engine.gate.release()


async def test_listeners_that_never_catch_up_starve_nobody(scheduler, clock):
    engine = Gated()
    await occupy(scheduler, engine)
    scheduler.submit(engine, "bulk", request())
    ran = []
    while "bulk" not in ran and len(ran) < 20:
        clock.now += PATIENCE / 4
        scheduler.submit(engine, "voice", request(1), needed_by=clock.now + 0.1)
        ran += await engine.step()
    engine.gate.release(2)
    assert ran == ["voice"] * 4 + ["bulk"]


async def test_a_batch_that_runs_out_of_memory_is_halved_and_batches_stay_small_a_while(
    scheduler, clock
):
    sizes = []

    class Cramped(Engine):
        capacity = 8

        def run(self, items):
            sizes.append(len(items))
            if len(items) > 2:
                raise RuntimeError("CUDA failed with error out of memory")
            return items

    engine = Cramped()

    async def tried():
        sizes.clear()
        results = await asyncio.gather(*(scheduler.submit(engine, n, request()) for n in range(8)))
        assert results == [*range(8)]
        return sizes

    assert await tried() == [8, 4, 2, 2, 2, 2]
    assert await tried() == [2, 2, 2, 2]
    clock.now += SHRUNK_SECONDS
    assert (await tried())[0] == 8


async def test_a_final_goes_before_older_drafts_and_shares_its_batch_with_no_other_work(
    scheduler, clock
):
    engine = Gated(capacity=8)
    await occupy(scheduler, engine)
    scheduler.submit(engine, "a draft", request(), draft=True)
    hurried = scheduler.submit(engine, "a draft that is needed", request(), draft=True)
    clock.now += 0.01
    scheduler.submit(engine, "a window of a file", request(5))
    scheduler.submit(engine, "a final", request(5), needed_by=clock.now)
    scheduler.hurry(hurried)
    assert await engine.step() == ["a draft that is needed", "a final"]
    assert await engine.step() == ["a draft"]
    assert await engine.step() == ["a window of a file"]
    engine.gate.release()
