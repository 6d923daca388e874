"""How much memory this process may still take."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from speechgate.engines.runtime.cores import cgroups


def available_bytes(root: Path = Path("/")) -> float:
    """The least of what the machine has free and what the cgroups allow. Infinite if unknown."""
    return min(_bounds(root), default=math.inf)


def _bounds(root: Path) -> Iterator[int]:
    with suppress(OSError):
        free = re.findall(r"MemAvailable:\s*(\d+) kB", (root / "proc/meminfo").read_text())
        yield from (1024 * int(each) for each in free)
    mount = root / "sys/fs/cgroup"
    for group in cgroups(root, "memory"):
        for file in (
            mount / group / "memory.max",
            mount / "memory" / group / "memory.limit_in_bytes",
        ):
            with suppress(OSError, ValueError):  # absent, or "max"
                yield int(file.read_text())
