"""Keeps a model that is loading and the models that serve off a GPU at the same moment.

Capturing a CUDA graph fails if another thread synchronizes the device or frees its memory, and any
library may do either. So a capture holds the device's lock, and so does each step.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_LOCKS: dict[str, threading.Lock] = {}


def device_lock(device: str) -> threading.Lock:
    return _LOCKS.setdefault(device, threading.Lock())


@contextmanager
def all_gpus() -> Iterator[None]:
    with ExitStack() as held:
        for device in sorted(_LOCKS):
            if device.startswith("cuda"):
                held.enter_context(_LOCKS[device])
        yield
