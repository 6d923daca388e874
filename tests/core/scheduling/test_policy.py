"""How the device is shared, in a simulation with no threads and no models."""

import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechgate.core.engine import Engine, Step
from speechgate.core.requests.keys import NO_KEY
from speechgate.core.requests.record import Record
from speechgate.core.scheduling.estimates import BATCH_SECONDS, DRAFT_SECONDS
from speechgate.core.scheduling.fairness import FairQueue
from speechgate.core.scheduling.policy import Policy
from speechgate.core.scheduling.task import Batch, Priority, Task

LONG = 600.0
LONGEST_STEP = 0.2


class Idle(Engine):
    slots, bulk_slots = 8, 4

    def step(self, jobs):
        raise AssertionError("a simulation runs no engine")


class Device:
    """A simulated device. Its jobs never end, and a step takes as many seconds as it costs."""

    def __init__(self):
        self.policy, self.engine = Policy(1), Idle()
        self.now, self.waiting, self.served = 0.0, [], Counter()

    def add(self, step, audio_seconds=0.0, jobs=1, needed_by=math.inf, key=NO_KEY):
        record = Record("test", key=key, audio_seconds=audio_seconds)
        for _ in range(jobs):
            task = Task(self.engine, None, record, None, None, needed_by, step=step)
            task.queued = self.now
            self.waiting.append(task)
        return record

    def remove(self, record):
        self.waiting = [task for task in self.waiting if task.record is not record]

    def step(self):
        """Run the next batch, and return its requests."""
        self.policy.prioritize(self.waiting, self.now)
        batch = self.policy.next_batch(self.waiting, [], self.now)
        self.waiting = [task for task in self.waiting if task not in batch.tasks]
        self.now += (seconds := sum(task.step.cost for task in batch.tasks))
        self.policy.charge(batch, seconds, self.waiting)
        for task in batch.tasks:
            task.queued, task.has_slot = self.now, task.step.needs_slot
            self.served[task.record] += task.step.cost
        self.waiting += batch.tasks
        return [task.record for task in batch.tasks]

    def wait_for(self, record):
        """The seconds until the request's next step starts."""
        arrived = began = self.now
        while record not in self.step():
            began = self.now
            assert began - arrived < 1000, "it starves"
        return began - arrived


def alone(seconds):
    return Step(cost=seconds, capacity=0)


step_times = st.floats(0.02, LONGEST_STEP)
backlogs = st.lists(st.tuples(step_times, st.integers(1, 6)), min_size=1, max_size=40)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(backlog=backlogs, head_start=st.integers(0, 200), own=step_times)
def test_sharing_is_fair_at_any_backlog(backlog, head_start, own):
    """Fairness does not depend on the requests' number, age, step times or jobs in flight."""
    device = Device()
    files = [device.add(alone(seconds), LONG, jobs) for seconds, jobs in backlog]
    for _ in range(head_start):
        device.step()

    short = device.add(alone(own))
    assert device.wait_for(short) == 0
    device.remove(short)

    files.append(device.add(alone(own), LONG))
    assert device.wait_for(files[-1]) <= len(backlog) * LONGEST_STEP
    device.served.clear()
    for _ in range(8 * len(files)):
        device.step()
        shares = [device.served[file] for file in files]
        assert max(shares) - min(shares) <= 2 * LONGEST_STEP + 1e-9


@pytest.mark.parametrize(("needed_by", "least"), [(math.inf, 0.19), (0, 0.08)])
def test_a_stream_of_short_or_live_requests_leaves_a_long_one_a_share(needed_by, least):
    device = Device()
    file, new = device.add(alone(0.1), LONG), None
    for _ in range(300):
        new = new or device.add(alone(0.05), needed_by=needed_by)
        if new in device.step():
            new = device.remove(new)
    assert least < device.served[file] / device.now < least + 0.03


def test_a_stream_of_newcomers_does_not_starve_an_older_request_of_their_priority():
    device = Device()
    older, new = device.add(alone(0.1)), None
    for _ in range(300):
        new = new or device.add(alone(0.05))
        if new in device.step():
            new = device.remove(new)
    assert 0.3 < device.served[older] / device.now < 0.7


def test_live_work_goes_by_deadline_and_before_everything_else():
    device = Device()
    device.add(alone(0.01), LONG), device.add(alone(0.01))
    for record in [device.add(alone(0.01), LONG, needed_by=at) for at in (0.2, 0.1, 0)][::-1]:
        assert device.step() == [record]
        device.remove(record)


def test_a_request_that_has_used_much_compute_becomes_bulk_work():
    device = Device()
    device.add(alone(0.1)).stages["inference"] = 60
    device.policy.prioritize(device.waiting, 0)
    assert device.waiting[0].priority == Priority.BULK


def test_a_draft_of_a_long_turn_is_not_bulk_work():
    device = Device()
    device.add(alone(0.1), LONG, jobs=2)
    device.waiting[0].draft = True
    device.policy.prioritize(device.waiting, 0)
    assert [task.priority for task in device.waiting] == [Priority.SHORT, Priority.BULK]


@pytest.mark.parametrize(("listeners", "priority"), [(1, Priority.SHORT), (8, Priority.LIVE)])
def test_a_listener_becomes_live_sooner_when_others_are_waiting_too(listeners, priority):
    device = Device()
    device.add(alone(1), jobs=listeners, needed_by=8)
    device.policy.estimates.observe(device.waiting[:1], seconds=1)
    device.policy.prioritize(device.waiting, 0)
    assert {task.priority for task in device.waiting} == {priority}


def test_a_request_is_charged_for_every_core_that_its_batch_held():
    device = Device()
    device.add(alone(1))
    narrow = device.add(alone(1))
    device.policy.charge(Batch(device.waiting, 1), 0.1, device.waiting)  # both have started
    for task, seconds, threads in zip(device.waiting, (1, 2), (4, 1), strict=True):
        device.policy.charge(Batch([task], threads), seconds, device.waiting)
    assert device.step() == [narrow]


@pytest.mark.parametrize(("draft", "seconds"), [(True, DRAFT_SECONDS), (False, BATCH_SECONDS)])
def test_a_batch_of_drafts_is_kept_shorter_than_other_batches(draft, seconds):
    device = Device()
    device.add(Step(capacity=100), jobs=100)
    for task in device.waiting:
        task.draft = draft
    device.policy.estimates.observe(device.waiting[:1], seconds=0.125)
    assert len(device.step()) == seconds // 0.125


def test_a_request_that_cannot_run_saves_up_only_a_bounded_claim():
    queue = FairQueue()
    queue.charge({"blocked": 1, "running": 1}, waiting=[])
    for _ in range(1000):
        queue.charge({"running": 1}, waiting=["blocked"])
    assert 0 < queue.tag("running") - queue.tag("blocked") <= 10


def test_jobs_of_different_engines_never_share_a_batch():
    device = Device()
    first = device.add(Step(capacity=8), jobs=2)
    device.engine = Idle()
    device.add(Step(capacity=8), jobs=2)
    assert device.step() == [first, first]


def decoding(**options):
    return Step("decode", cost=0.01, capacity=1, needs_slot=True, decodes=True, **options)


def test_each_priority_finds_a_slot_free_however_many_lower_ones_want():
    device = Device()
    device.add(decoding(), LONG, jobs=20)
    assert len(device.step()) == 4
    device.add(decoding(), jobs=20)
    assert len(device.step()) == 3
    live = device.add(decoding(), jobs=20, needed_by=0)
    assert device.step() == [live]


def test_a_waiting_row_is_encoded_first_so_that_it_shares_the_decoders_steps():
    device = Device()
    device.add(decoding())
    device.step()
    device.now += 1
    joining = device.add(Step("encode", cost=0.1, needs_slot=True))
    assert device.step() == [joining]


@pytest.mark.parametrize(("mixes", "rows"), [(True, 3), (False, 1)])
def test_bulk_rows_ride_with_a_live_one_only_where_they_hardly_slow_it(mixes, rows):
    device = Device()
    device.add(decoding(mixes_priorities=mixes), LONG, jobs=2)
    device.add(decoding(mixes_priorities=mixes), needed_by=0)
    assert len(device.step()) == rows


def test_an_engine_runs_no_more_batches_than_it_has_lanes():
    device = Device()
    device.add(alone(0.1), jobs=2)
    running = [Batch([device.waiting.pop()], 1)]
    assert device.policy.next_batch(device.waiting, running, 0) is None
