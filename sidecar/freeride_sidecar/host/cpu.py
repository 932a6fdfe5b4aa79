"""The `cpu` back end: a core stands for a device."""

import contextlib
import os
from collections.abc import Sequence

from freeride_sidecar.host import processes
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.model import Device, DeviceError, Usage


def host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class CpuBackend(Backend):
    """A `Backend` whose devices are CPU cores."""

    name = "cpu"
    queues_work = False

    def __init__(self, cores: Sequence[int] | None = None, memory_bytes: int | None = None) -> None:
        """Each device has `memory_bytes`: by default an equal part of the host's memory."""
        available = sorted(os.sched_getaffinity(0))
        chosen = list(dict.fromkeys(cores or available))
        if missing := [core for core in chosen if core not in available]:
            raise DeviceError(f"cores {missing} are not available here; choose from {available}")
        total_bytes = memory_bytes or host_memory_bytes() // len(chosen)
        self._devices = [Device(i, f"cpu-{core}", "CPU core", total_bytes) for i, core in enumerate(chosen)]
        self._cores = chosen

    def devices(self) -> Sequence[Device]:
        return self._devices

    def usage(self, device: Device, pids: frozenset[int]) -> Usage:
        bytes_by_pid = {pid: processes.own_memory_bytes(pid) for pid in pids}
        return Usage(sum(bytes_by_pid.values()), bytes_by_pid)

    def bind(self, device: Device, pids: frozenset[int], *, side: bool) -> None:
        core = {self._cores[device.index]}
        for thread in (thread for pid in pids for thread in processes.threads(pid)):
            with contextlib.suppress(OSError):
                if os.sched_getaffinity(thread) != core:
                    os.sched_setaffinity(thread, core)
                # So that a trainer that wakes early takes the core back before the freezer has acted.
                if side and os.sched_getscheduler(thread) != os.SCHED_IDLE:
                    os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
