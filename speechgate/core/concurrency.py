"""Runs coroutines and streams concurrently, and cancels whichever are left unfinished."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


async def race(*work: Awaitable[Any]) -> None:
    """Wait for the first to return or raise, and cancel the rest. Argument order breaks a tie."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        next(task for task in tasks if task.done()).result()
    finally:
        await stop_all(tasks)


async def merged(*streams: AsyncGenerator[T]) -> AsyncGenerator[T]:
    """Yield the items of all the streams in the order that they arrive."""
    pending = {asyncio.ensure_future(anext(stream)): stream for stream in streams}
    try:
        while pending:
            await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in [each for each in pending if each.done()]:
                stream = pending.pop(task)
                if not isinstance(task.exception(), StopAsyncIteration):
                    yield task.result()
                    pending[asyncio.ensure_future(anext(stream))] = stream
    finally:
        await stop_all(pending)
        for stream in streams:
            await stream.aclose()


def cancel_all(futures: Iterable[asyncio.Future[Any]]) -> None:
    """Drop jobs whose results nobody will take."""
    for future in futures:
        if not future.cancel() and not future.cancelled():
            future.exception()  # retrieve the error, or asyncio logs it as never retrieved


async def stop_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
