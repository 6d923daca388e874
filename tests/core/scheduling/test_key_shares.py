"""How the device is shared among keys, in the policy's simulation."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechgate.core.engine import Step
from speechgate.core.requests.keys import Key
from speechgate.core.requests.record import Record
from speechgate.core.scheduling.scheduler import Scheduler
from tests.core.scheduling.test_policy import LONG, Device, Idle, alone, decoding

BUSY, QUIET = Key.of("busy"), Key.of("quiet")


def run(device, seconds):
    device.served.clear()
    end = device.now + seconds
    while device.now < end:
        device.step()


def share(device, *records):
    return sum(device.served[each] for each in records) / device.served.total()


@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(
    files=st.integers(1, 50),
    length=st.sampled_from([5, LONG]),
    batch=st.sampled_from([1, 2, 8]),
    in_flight=st.integers(1, 4),
)
def test_one_file_gets_half_the_device_beside_any_number_of_another_keys(
    files, length, batch, in_flight
):
    device, step = Device(), Step(cost=0.125, capacity=0.125 * batch)
    for _ in range(files):
        device.add(step, length, jobs=2, key=BUSY)
    run(device, 5)
    file = device.add(step, LONG, jobs=in_flight, key=QUIET)
    run(device, 10)
    run(device, 40)
    # With fewer windows than a batch, its turns are shared with as many of the other key's.
    assert share(device, file) >= (0.45 if in_flight >= batch else 0.3)


@pytest.mark.parametrize("own_files", [0, 1])
def test_a_clip_passes_every_keys_files(own_files):
    device = Device()
    for key in [BUSY] * 50 + [QUIET] * own_files:
        device.add(alone(0.1), LONG, key=key)
    run(device, 5)
    clip = device.add(alone(0.1), key=QUIET)
    assert [device.step() for _ in range(5)] == [[clip]] * 5


@pytest.mark.parametrize("clips", [1, 100])
def test_a_clips_batch_is_no_larger_beside_a_hundred_clips_than_beside_one(clips):
    device, step = Device(), Step(cost=0.01, capacity=1)
    for _ in range(clips):
        device.add(step, key=BUSY)
    device.step()
    clip = device.add(step, key=QUIET)
    first = device.step()
    assert clip in first and len(first) == 2


def test_a_clip_keeps_its_turn_while_its_steps_run_beside_another_keys_clips():
    device = Device()
    for _ in range(50):
        device.add(alone(0.3), key=BUSY)
    run(device, 5)
    clip = device.add(alone(0.05), key=QUIET)
    for _ in range(10):
        assert device.step() == [clip]
        running = device.waiting.pop()
        device.step()
        device.waiting.append(running)


def test_many_keys_with_a_request_each_share_one_batch():
    device = Device()
    for number in range(30):
        device.add(Step(cost=0.01, capacity=1), key=Key.of(str(number)))
    assert len(device.step()) == 30


def test_joining_another_keys_batches_does_not_use_up_a_keys_own_turns():
    device, step = Device(), Step(cost=0.01, capacity=1, mixes_priorities=True)
    device.add(step, key=QUIET)
    device.add(step, jobs=30, key=BUSY)
    run(device, 20)
    assert device.wait_for(device.add(Step("other", cost=0.01), key=BUSY)) < 1


def test_a_keys_short_work_leaves_its_own_bulk_work_a_share_beside_another_key():
    device = Device()
    device.add(alone(0.1), LONG, key=QUIET)
    device.add(alone(0.1), key=BUSY)
    file = device.add(alone(0.1), LONG, key=BUSY)
    run(device, 10)
    run(device, 40)
    assert share(device, file) == pytest.approx(0.2 / 2, abs=0.02)


def test_live_work_keeps_its_priority_however_many_keys_wait():
    device = Device()
    for number in range(20):
        device.add(alone(0.05), LONG, key=Key.of(str(number)))
    live = device.add(alone(0.05), needed_by=0, key=BUSY)
    run(device, 20)
    assert share(device, live) == pytest.approx(0.91, abs=0.02)


@pytest.mark.parametrize("needed_by", [0, math.inf], ids=["live", "short"])
def test_a_key_with_more_live_work_than_the_device_can_do_holds_up_no_other(needed_by):
    device = Device()
    for _ in range(30):
        device.add(alone(0.05), LONG, needed_by=0, key=BUSY)
    run(device, 5)
    other = device.add(alone(0.05), needed_by=needed_by + device.now, key=QUIET)
    assert device.wait_for(other) <= 0.1
    run(device, 20)
    assert share(device, other) >= 0.45


def test_keys_share_the_cache_slots_and_leave_none_idle():
    for wanted, held in ((20, 2), (1, 1)):
        device = Device()
        for _ in range(50):
            device.add(decoding(), LONG, key=BUSY)
        device.add(decoding(), LONG, jobs=wanted, key=QUIET)
        run(device, 0.2)
        holders = [task.key for task in device.waiting if task.has_slot]
        assert (holders.count(QUIET.digest), len(holders)) == (held, device.engine.bulk_slots)


async def test_work_in_flight_is_shared_among_keys_first():
    scheduler, engine = Scheduler(1), Idle()
    records = [Record("test", key=BUSY) for _ in range(50)]
    jobs = [scheduler.submit(engine, None, record, math.inf) for record in records]
    assert scheduler.share(engine, records[0]) == 1 / 50
    assert scheduler.share(engine, Record("test", key=QUIET)) == 1 / 2
    for job in jobs:
        job.cancel()
