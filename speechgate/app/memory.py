"""Tunes glibc's allocator for inference. With any other C library, this does nothing."""

import ctypes
import platform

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


def release_free_memory() -> None:
    if _LIBC:
        _LIBC.malloc_trim(0)
