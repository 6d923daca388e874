"""Work that needs no model is shared fairly and stops with its request, whatever it does."""

import asyncio
import inspect
import os
import re
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from fastapi.routing import APIRoute

import speechgate
from benchmarks.harness.server import wait_for
from speechgate.app.config.settings import Settings
from speechgate.app.serving.asgi import create_app
from speechgate.app.serving.core import Core
from speechgate.core.requests.keys import Key
from speechgate.core.requests.record import Record, serving
from speechgate.core.scheduling import host
from tests.support.endless import backtrack, spin


async def as_request(key, work):
    with serving(record := Record("test", key=key)):
        return await work(), record


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("function", [spin, backtrack])
async def test_endless_calls_hold_up_nobody_and_end_with_their_requests(function, tmp_path):
    greedy, count = Key.of("greedy"), host._THREADS + 2
    endless = [
        asyncio.create_task(as_request(greedy, lambda: host.run_in_worker(function, tmp_path)))
        for _ in range(count)
    ]
    await asyncio.to_thread(wait_for, lambda: len([*tmp_path.iterdir()]) == count)
    for key in greedy, Key.of("other"):
        pid, record = await as_request(key, lambda: host.run_in_worker(os.getpid))
        assert pid != os.getpid()
        assert record.stages["host"] > 0
    assert not any(task.done() for task in endless)
    for task in endless:
        task.cancel()
    pids = [int(file.name) for file in tmp_path.iterdir()]
    await asyncio.to_thread(wait_for, lambda: not any(map(is_running, pids)))


async def test_steps_take_turns_and_are_closed_when_their_request_is_cancelled():
    closed = []

    def endless():
        try:
            while True:
                yield
        finally:
            closed.append(True)

    tasks = [asyncio.create_task(host.run_steps(endless())) for _ in range(host._THREADS + 1)]
    await asyncio.sleep(0.1)
    assert await host.run(divmod, 7, 2) == (3, 1)
    for task in tasks:
        task.cancel()
    await asyncio.to_thread(wait_for, lambda: len(closed) == len(tasks))


async def test_a_result_may_be_none_and_an_error_reaches_the_caller():
    assert await host.run(print, end="") is None
    for run in host.run, host.run_in_worker:
        with pytest.raises(ValueError, match="invalid literal"):
            await run(int, "one")


def test_no_route_reaches_a_thread_in_a_way_that_ruff_cannot_see():
    """FastAPI runs a handler or a dependency that is not async on a thread of its own."""

    def calls(dependant):
        yield dependant.call
        for each in dependant.dependencies:
            yield from calls(each)

    def routes(router):
        for route in router.routes:
            if isinstance(route, APIRoute):
                yield route
            elif inner := getattr(route, "original_router", None):
                yield from routes(inner)

    app = create_app(Settings(), Core(Settings(), cores=1), None)
    found = {call for route in routes(app) for call in calls(route.dependant)}
    assert len(found) > 20
    is_async = inspect.iscoroutinefunction, inspect.isasyncgenfunction
    on_threads = {call.__module__ for call in found if not any(check(call) for check in is_async)}
    assert on_threads == {"speechgate.routers.console"}  # which only reads its own files
    root = Path(speechgate.__file__).parent
    sources = [*root.glob("core/**/*.py"), *root.glob("routers/**/*.py")]
    using = [path.name for path in sources if re.search("run_in_executor", path.read_text())]
    assert using == ["scheduler.py"]
