"""Keeps the process's memory low and level: glibc's allocator, and Python's collector."""

import asyncio
import ctypes
import gc
import platform
from collections.abc import Callable

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_allocator(cores: int) -> None:
    """Call before any thread starts.

    By default each thread keeps its own peak of tensors, and large ones are paged in afresh for
    every run. Shared and reused, they take less memory and less time.
    """
    if _LIBC:
        _LIBC.mallopt(_ARENA_MAX, max(1, cores // 4))
        _LIBC.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        _LIBC.mallopt(_TRIM_THRESHOLD, 256 * 2**20)


def settle() -> None:
    """Call once the models have loaded. What is alive then stays, so collections can skip it."""
    gc.collect()
    gc.freeze()
    if _LIBC:
        _LIBC.malloc_trim(0)


async def collect_cycles(settled: Callable[[], bool]) -> None:
    """Collect every second, once `settle` has made that cheap.

    PyAV's filter graphs and containers are reference cycles that hold a megabyte of native memory
    each. Python counts only objects, so by itself it would let hundreds of them pile up.
    """
    while True:
        await asyncio.sleep(1)
        if settled():
            gc.collect()
