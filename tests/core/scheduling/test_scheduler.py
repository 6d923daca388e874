"""The scheduler's threads, steps and recovery, around engines that a test holds and lets go."""

import asyncio
import queue
import threading
from contextlib import aclosing
from dataclasses import dataclass

import pytest

from speechgate.core.engine import CPU_STEP, Engine, Step
from speechgate.core.errors import UnavailableError
from speechgate.core.requests.record import Record
from speechgate.core.scheduling.estimates import BATCH_SECONDS, OOM_BACKOFF_SECONDS
from speechgate.core.scheduling.scheduler import Scheduler


class Gated(Engine):
    """Each batch blocks until the test releases it. Jobs with the same first letter can batch."""

    def __init__(self, capacity=1, threads=1, lanes=1):
        self.capacity, self.threads, self.lanes = capacity, threads, lanes
        self.entered = queue.Queue()
        self.gate = threading.Semaphore(0)

    def plan(self, job):
        return Step(group=job[0], capacity=self.capacity)

    def step(self, jobs):
        self.hold(jobs)
        if any("bad" in job for job in jobs):
            raise ValueError("bad job")
        return [job.upper() for job in jobs]

    def hold(self, names):
        self.entered.put(list(names))
        assert self.gate.acquire(timeout=10)

    async def started(self):
        return await asyncio.to_thread(self.entered.get, timeout=10)

    async def following(self):
        """Finish the running batch and return the one that follows it."""
        self.gate.release()
        return await self.started()

    async def idle(self):
        await asyncio.sleep(0.05)
        return self.entered.empty()


@dataclass(eq=False)
class Row:
    name: str
    steps: int
    on_cpu: bool = False


class Decoder(Gated):
    """An engine whose jobs take several steps, and hold a cache slot meanwhile."""

    slots = bulk_slots = 2

    def __init__(self):
        super().__init__(capacity=8)
        self.released = []

    def plan(self, job):
        return CPU_STEP if job.on_cpu else Step(capacity=self.capacity, needs_slot=True)

    def step(self, jobs):
        self.hold(job.name for job in jobs)
        if any("bad" in job.name for job in jobs):
            raise ValueError("bad job")
        for job in jobs:
            job.steps, job.on_cpu = job.steps - 1, False
        return [None if job.steps else job.name for job in jobs]

    def release(self, job):
        self.released.append(job.name)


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


def request(audio_seconds=0.0):
    return Record("test", audio_seconds=audio_seconds)


async def occupy(scheduler, engine):
    future = scheduler.submit(engine, "x", request())
    assert await engine.started() == ["x"]
    return future


async def test_waiting_jobs_are_batched_by_key_up_to_capacity(scheduler):
    engine = Gated(capacity=3)
    await occupy(scheduler, engine)
    jobs = ["a1", "b1", "a2", "a3", "a4", "b2"]
    futures = [scheduler.submit(engine, job, request()) for job in jobs]
    assert await engine.following() == ["a1", "a2", "a3"]
    assert await engine.following() == ["b1", "b2"]
    assert await engine.following() == ["a4"]
    engine.gate.release()
    assert await asyncio.gather(*futures) == [job.upper() for job in jobs]


async def test_a_batch_is_bounded_by_the_time_its_engine_has_been_taking(scheduler, clock):
    engine = Gated(capacity=8)
    await occupy(scheduler, engine)
    for index in range(8):
        scheduler.submit(engine, f"a{index}", request())
    clock.now += 0.4 * BATCH_SECONDS
    assert await engine.following() == ["a0", "a1"]
    engine.gate.release(10)


async def test_rows_join_and_leave_between_steps_and_wait_for_a_slot(scheduler):
    engine = Decoder()
    futures = [scheduler.submit(engine, Row("long", 4), request())]
    assert await engine.started() == ["long"]
    futures += [scheduler.submit(engine, Row(name, 1), request()) for name in ("one", "two")]
    batches = [sorted(await engine.following()) for _ in range(3)]
    assert batches == [["long", "one"], ["long", "two"], ["long"]]
    engine.gate.release()
    assert await asyncio.gather(*futures) == ["long", "one", "two"]


async def test_a_batch_that_keeps_nobody_waiting_steps_on_without_the_event_loop(scheduler):
    engine = Decoder()
    future = scheduler.submit(engine, Row("lone", 3), request())
    await engine.started()
    engine.gate.release(3)
    assert [engine.entered.get(timeout=10) for _ in range(2)] == [["lone"]] * 2  # blocks the loop
    assert await future == "lone"


async def test_a_cancelled_job_stops_when_its_step_ends_and_gives_back_its_slot(scheduler):
    engine = Decoder()
    running = scheduler.submit(engine, Row("running", 99), request())
    await engine.started()
    running.cancel()
    assert await engine.idle()
    assert not engine.released
    engine.gate.release()
    assert await engine.idle()
    assert engine.released == ["running"]


async def test_a_job_cancelled_between_its_steps_gives_back_its_slot(scheduler, clock):
    engine, other = Decoder(), Gated()
    paused = scheduler.submit(engine, Row("paused", 99), request(600))
    await engine.started()
    scheduler.submit(other, "x", request())
    engine.gate.release()
    await other.started()
    paused.cancel()
    assert await engine.idle()
    assert engine.released == ["paused"]
    other.gate.release()


async def test_a_row_that_fails_gives_back_its_slot_and_the_others_go_on(scheduler):
    engine = Decoder()
    engine.gate.release(10)
    futures = [scheduler.submit(engine, Row(name, 3), request()) for name in ("good", "bad")]
    good, bad = await asyncio.gather(*futures, return_exceptions=True)
    assert (good, type(bad), engine.released) == ("good", ValueError, ["bad"])


async def test_the_good_rows_of_a_failed_batch_share_their_steps_again(scheduler):
    engine = Decoder()
    engine.slots = 3
    engine.gate.release(100)
    futures = [scheduler.submit(engine, Row(name, 3), request()) for name in ("a", "b", "bad")]
    await asyncio.gather(*futures, return_exceptions=True)
    assert ["a", "b"] in map(sorted, engine.entered.queue)


async def test_a_lone_job_goes_back_to_the_scheduler_when_its_kind_of_step_changes(clock):
    class EndsOnCpu(Engine):
        def plan(self, job):
            return CPU_STEP if job else Step()

        def step(self, jobs):
            jobs[0].append("on the device")
            return [None if len(jobs[0]) < 2 else jobs[0]]

        def step_on_one_core(self, jobs):
            return [[*jobs[0], "on a core"]]

    gpu = Scheduler(1, clock=clock, cpu=Scheduler(1, clock=clock))
    assert await gpu.submit(EndsOnCpu(), [], request()) == ["on the device", "on a core"]


async def test_a_step_for_a_core_does_not_hold_the_gpus_lane(clock):
    gpu, engine = Scheduler(1, clock=clock, cpu=Scheduler(1, clock=clock)), Decoder()
    first = gpu.submit(engine, Row("prepares", 2, on_cpu=True), request())
    assert await engine.started() == ["prepares"]
    second = gpu.submit(engine, Row("decodes", 1), request())
    assert await engine.started() == ["decodes"]
    engine.gate.release(3)
    assert await asyncio.gather(first, second) == ["prepares", "decodes"]


async def test_a_short_request_keeps_its_turn_between_its_jobs(scheduler):
    engine = Gated()

    async def short():
        record = request()
        for job in ("s1", "s2", "s3"):
            await scheduler.submit(engine, job, record)

    task = asyncio.create_task(short())
    order = await engine.started()
    scheduler.submit(engine, "long", request(600))
    for _ in range(3):
        order += await engine.following()
    engine.gate.release()
    await task
    assert order == ["s1", "s2", "s3", "long"]


async def test_a_job_cancelled_while_queued_never_runs(scheduler):
    engine = Gated(capacity=8)
    await occupy(scheduler, engine)
    gone, kept = (scheduler.submit(engine, job, request()) for job in ("a1", "a2"))
    gone.cancel()
    assert await engine.following() == ["a2"]
    engine.gate.release()
    assert await kept == "A2"


async def test_cancelling_a_running_job_does_not_free_its_engine(clock):
    scheduler, engine = Scheduler(4, clock=clock), Gated()
    (await occupy(scheduler, engine)).cancel()
    following = scheduler.submit(engine, "next", request())
    assert await engine.idle()
    assert await engine.following() == ["next"]
    engine.gate.release()
    assert await following == "NEXT"


async def test_one_bad_job_fails_alone(scheduler):
    engine = Gated(capacity=8)
    futures = [scheduler.submit(engine, job, request()) for job in ("a1", "abad", "a2")]
    assert await engine.started() == ["a1", "abad", "a2"]
    assert [await engine.following() for _ in range(3)] == [["a1"], ["abad"], ["a2"]]
    engine.gate.release()
    first, bad, last = await asyncio.gather(*futures, return_exceptions=True)
    assert (first, type(bad), last) == ("A1", ValueError, "A2")


async def test_an_engine_that_loses_a_result_is_an_error_not_a_hang(scheduler):
    class Forgetful(Engine):
        def step(self, jobs):
            return []

    with pytest.raises(RuntimeError, match="0 results"):
        await scheduler.submit(Forgetful(), "a", request())


async def test_engines_share_the_cores_and_narrow_work_does_not_starve_wide(clock):
    scheduler = Scheduler(2, clock=clock)
    narrow, wide = Gated(threads=1, lanes=2), Gated(threads=2)
    for engine, job in ((narrow, "n1"), (narrow, "n2"), (wide, "w"), (narrow, "n3")):
        scheduler.submit(engine, job, request())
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


async def test_an_engine_takes_a_core_for_each_batch_only_when_they_fill_the_cores(clock):
    class Elastic(Gated):
        runs_per_core = True

        def step_on_one_core(self, jobs):
            return [f"{result} on one" for result in self.step(jobs)]

    scheduler, engine = Scheduler(2, clock=clock), Elastic(threads=2)
    pair = [scheduler.submit(engine, job, request()) for job in "ab"]
    assert sorted([await engine.started(), await engine.started()]) == [["a"], ["b"]]
    engine.gate.release(10)
    assert await asyncio.gather(*pair) == ["A on one", "B on one"]
    assert await scheduler.submit(engine, "c", request()) == "C"
    live = [scheduler.submit(engine, job, request(), needed_by=0) for job in "de"]
    assert await asyncio.gather(*live) == ["D", "E"]


async def test_a_slow_reader_holds_few_jobs_and_no_engine(scheduler):
    engine = Gated()
    engine.gate.release(100)
    jobs = (f"a{index}" for index in range(100))
    async with aclosing(scheduler.map(engine, jobs, request(), ahead=2)) as results:
        assert await anext(results) == "A0"
        assert await scheduler.submit(engine, "other", request(600)) == "OTHER"
    assert [await engine.started() for _ in range(3)] == [["a0"], ["a1"], ["other"]]
    assert await engine.idle()


async def test_a_reader_that_leaves_cancels_the_jobs_submitted_ahead_of_it(scheduler):
    engine = Gated()
    engine.gate.release()
    jobs = ["a0", "a1", "a2", "a3"]
    async with aclosing(scheduler.map(engine, jobs, request(), ahead=4)) as results:
        assert await anext(results) == "A0"
        assert [await engine.started() for _ in range(2)] == [["a0"], ["a1"]]
    engine.gate.release(10)
    assert await engine.idle()


async def test_a_shared_batch_is_charged_in_shares_and_waiting_is_not_compute(scheduler, clock):
    engine = Gated(capacity=2)
    await occupy(scheduler, engine)
    records = [request(), request()]
    futures = [scheduler.submit(engine, "a", record) for record in records]
    clock.now += 0.25
    await engine.following()
    clock.now += 4
    engine.gate.release()
    await asyncio.gather(*futures)
    assert [(r.compute, r.stages["queue"]) for r in records] == [(2, 0.25)] * 2


async def timed(scheduler, clock, engine, seconds):
    """Let the scheduler learn that a step of this engine takes `seconds`."""
    future = await occupy(scheduler, engine)
    clock.now += seconds
    engine.gate.release()
    await future


@pytest.mark.parametrize(("in_hand", "first"), [(1.5, "voice"), (10, "other")])
async def test_a_listener_goes_first_only_if_their_audio_would_run_out(
    scheduler, clock, in_hand, first
):
    engines = {"other": Gated(), "voice": Gated()}
    await timed(scheduler, clock, engines["other"], 2)
    await timed(scheduler, clock, engines["voice"], 0.1)
    scheduler.submit(engines["other"], "other", request())
    scheduler.submit(engines["voice"], "voice", request(), needed_by=clock.now + in_hand)
    assert await engines[first].started() == [first]
    for engine in engines.values():
        engine.gate.release()


class Cramped(Engine):
    def __init__(self, fits):
        self.fits, self.sizes = fits, []

    def plan(self, job):
        return Step(capacity=8)

    def step(self, jobs):
        self.sizes.append(len(jobs))
        if len(jobs) > self.fits:
            raise RuntimeError("CUDA failed with error out of memory")
        return jobs


async def test_a_batch_that_runs_out_of_memory_is_halved_and_batches_stay_small_a_while(
    scheduler, clock
):
    engine = Cramped(fits=2)

    async def tried():
        engine.sizes.clear()
        results = await asyncio.gather(*(scheduler.submit(engine, n, request()) for n in range(8)))
        assert results == [*range(8)]
        return engine.sizes

    assert await tried() == [8, 4, 2, 2, 2, 2]
    assert await tried() == [2, 2, 2, 2]
    clock.now += OOM_BACKOFF_SECONDS
    assert (await tried())[0] == 8


async def test_with_no_memory_at_all_each_job_is_refused_and_later_ones_run(scheduler):
    engine = Cramped(fits=0)
    futures = [scheduler.submit(engine, n, request()) for n in range(3)]
    errors = await asyncio.gather(*futures, return_exceptions=True)
    assert [type(error) for error in errors] == [UnavailableError] * 3
    engine.fits = 1
    assert await scheduler.submit(engine, 7, request()) == 7


async def test_a_final_goes_before_older_drafts_and_shares_its_batch_with_no_other_work(
    scheduler, clock
):
    engine = Gated(capacity=8)
    await occupy(scheduler, engine)
    scheduler.submit(engine, "a window of a file", request(600))
    scheduler.submit(engine, "a draft", request(), draft=True)
    hurried = scheduler.submit(engine, "a draft that is needed", request(), draft=True)
    clock.now += 0.01
    scheduler.submit(engine, "a final", request(600), needed_by=clock.now)
    scheduler.promote(hurried)
    assert await engine.following() == ["a draft that is needed", "a final"]
    assert await engine.following() == ["a draft"]
    assert await engine.following() == ["a window of a file"]
    engine.gate.release()


class Counting(Gated):
    """A job is a list of the results that it has yet to give. The last is 0."""

    released = 0

    def plan(self, job):
        return Step(capacity=self.capacity)

    def step(self, jobs):
        self.hold(job[0] for job in jobs)
        return [job.pop(0) for job in jobs]

    def is_last(self, result):
        return result == 0

    def release(self, job):
        self.released += 1


async def test_a_stream_runs_one_result_ahead_of_its_reader_and_stops_when_it_is_closed():
    engine, told = Counting(), []
    engine.gate.release(10)
    stream = Scheduler(1).stream(
        engine, [3, 2, 1, 0], Record("test"), lambda r: told.append(r) or 0
    )
    assert await anext(stream) == 3
    assert (await engine.started(), await engine.started()) == ([3], [2])
    assert await engine.idle()
    await stream.aclose()
    assert await engine.idle()
    assert (told, engine.released) == ([None, 3], 1)


async def test_streams_of_different_requests_share_batches_and_keep_their_own_order():
    engine, scheduler = Counting(capacity=4), Scheduler(1)
    engine.gate.release(10)

    async def read(job):
        return [each async for each in scheduler.stream(engine, job, Record("test"))]

    assert await asyncio.gather(read([2, 1, 0]), read([9, 0])) == [[2, 1, 0], [9, 0]]
    assert [sorted(await engine.started()) for _ in range(3)] == [[2, 9], [0, 1], [0]]
