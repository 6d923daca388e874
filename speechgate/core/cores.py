"""How many cores this process may really use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The smaller of the affinity mask and the cgroup quota. More threads would be throttled."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min([visible or 1, *_quotas(root)])))


def cgroups(root: Path, controller: str) -> set[Path]:
    """This process's cgroup and each one above it, in cgroup v2 and v1."""
    groups = {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups |= {own, *own.parents}
    return groups


def _quotas(root: Path) -> Iterator[float]:
    mount = root / "sys/fs/cgroup"
    for group in cgroups(root, "cpu"):
        v1 = [mount / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([mount / group / "cpu.max"], v1):
            with suppress(OSError, ValueError):  # absent, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    yield quota / period
