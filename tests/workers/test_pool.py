import gc
import io
import os
import signal
from contextlib import closing

import numpy as np
import psutil
import pytest

from benchmarks.harness.server import wait_for
from speechgate.workers import pool, process
from speechgate.workers.pool import WorkerCrashedError, iterate


def pids():
    while True:
        yield os.getpid()


def worker_pid():
    with closing(iterate(pids)) as running:
        return next(running)


def slices(file, offsets):
    for offset in offsets:
        file.seek(offset)
        yield np.frombuffer(file.read(700_000), np.uint8)


def failing(how):
    yield "before"
    if how == "raise":
        raise KeyError("cause")
    if how == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    signal.setitimer(signal.ITIMER_PROF, signal.getitimer(signal.ITIMER_PROF)[0] / 1000)
    while True:
        pass


def has_ended(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_worker_reads_any_part_of_the_callers_file():
    content = np.random.default_rng(0).bytes(3 * process.READ_BYTES + 5)
    offsets = [0, 900_000, len(content) - 10, 3, len(content) + 1, 2_000_000]
    found = iterate(slices, offsets, file=io.BytesIO(content))
    assert [each.tobytes() for each in found] == [content[at : at + 700_000] for at in offsets]


@pytest.mark.parametrize(
    ("how", "error"),
    [("raise", KeyError), ("crash", WorkerCrashedError), ("hang", WorkerCrashedError)],
)
def test_a_failure_reaches_only_its_own_caller(how, error):
    other, items = iterate(pids), iterate(failing, how)
    pid = next(other)
    assert next(items) == "before"
    with pytest.raises(error):
        next(items)
    assert next(other) == pid != os.getpid()


def test_a_worker_is_used_again_until_it_has_had_its_share(monkeypatch):
    pid = worker_pid()
    assert worker_pid() == pid
    monkeypatch.setattr(pool, "_MAX_USES", 1)
    assert worker_pid() == pid != worker_pid()
    wait_for(lambda: has_ended(pid))


def test_a_worker_whose_caller_is_collected_as_garbage_fails_nobody():
    cycle = [iterate(pids)]
    cycle += [next(cycle[0]), cycle]
    del cycle
    gc.collect()
    assert worker_pid() != os.getpid()


def test_killed_processes_are_replaced_unnoticed():
    worker = psutil.Process(worker_pid())
    for each in (family := [worker.parent(), *worker.parent().children()]):
        each.kill()
    wait_for(lambda: all(has_ended(each.pid) for each in family))
    assert worker_pid() != worker.pid


def test_a_worker_outlasts_the_signals_that_make_a_server_drain():
    os.kill(pid := worker_pid(), signal.SIGTERM)
    os.kill(pid, signal.SIGINT)
    assert worker_pid() == pid
