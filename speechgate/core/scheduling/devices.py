"""The set of schedulers: one for the CPU, and one for each GPU or remote server."""

from collections.abc import Callable

from speechgate.core.device_locks import device_lock
from speechgate.core.scheduling.scheduler import Scheduler
from speechgate.core.scheduling.task import Task


class Schedulers:
    def __init__(self, cores: int, on_batch: Callable[[str, int], None]) -> None:
        self.cpu = Scheduler(cores, on_batch)
        self._on_batch = on_batch
        self._by_device = {"cpu": self.cpu}

    def for_device(self, device: str) -> Scheduler:
        """The device's scheduler, which is made on first use."""
        if device not in self._by_device:
            # Models load on another thread, so the dictionary is replaced and never changed.
            added = Scheduler(1, self._on_batch, cpu=self.cpu, lock=device_lock(device))
            self._by_device = self._by_device | {device: added}
        return self._by_device[device]

    def running(self) -> list[Task]:
        return [task for each in self._by_device.values() for task in each.running()]

    def waiting(self) -> list[Task]:
        return [task for each in self._by_device.values() for task in each.waiting()]

    def fault(self, hung_seconds: float) -> str | None:
        """Why a device is unusable, or None if they all work."""
        for device, scheduler in self._by_device.items():
            if (seconds := scheduler.longest_run()) > hung_seconds:
                return f"An engine on {device} has hung for {seconds:.0f} s (hung_seconds)"
            if scheduler.fatal:
                return scheduler.fatal
        return None
