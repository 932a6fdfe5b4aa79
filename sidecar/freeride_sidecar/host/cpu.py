"""The `cpu` back end: a core stands for a device."""

import contextlib
import os
import time
from collections.abc import Sequence

from freeride_sidecar.host import processes
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.model import Device, DeviceError, Usage

_LISTING_SECONDS = 1.0


def host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class _Threads:
    """Some processes' threads, with their states kept open: a look takes microseconds."""

    def __init__(self) -> None:
        self._pids: frozenset[int] = frozenset()
        self._states: list[int] = []
        self._listed_at = 0.0

    def __del__(self) -> None:
        self._close()

    def any_runs(self, pids: frozenset[int]) -> bool:
        if pids != self._pids or time.monotonic() > self._listed_at + _LISTING_SECONDS:
            self._list(pids)
        for state in self._states:
            with contextlib.suppress(ProcessLookupError):
                if os.pread(state, 48, 0).rpartition(b") ")[2].startswith(b"R"):
                    return True
        return False

    def _list(self, pids: frozenset[int]) -> None:
        self._close()
        self._pids, self._listed_at = pids, time.monotonic()
        for pid in pids:
            for thread in processes.threads(pid):
                with contextlib.suppress(OSError):
                    self._states.append(os.open(f"/proc/{pid}/task/{thread}/stat", os.O_RDONLY))

    def _close(self) -> None:
        while self._states:
            os.close(self._states.pop())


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
        self._trainers = [_Threads() for _ in chosen]

    def devices(self) -> Sequence[Device]:
        return self._devices

    def usage(self, device: Device, pids: frozenset[int]) -> Usage:
        bytes_by_pid = {pid: processes.own_memory_bytes(pid) for pid in pids}
        return Usage(sum(bytes_by_pid.values()), bytes_by_pid)

    def is_wanted(self, device: Device, pids: frozenset[int]) -> bool:
        return self._trainers[device.index].any_runs(pids)

    def bind(self, device: Device, pids: frozenset[int], *, side: bool) -> None:
        core = {self._cores[device.index]}
        for thread in (thread for pid in pids for thread in processes.threads(pid)):
            with contextlib.suppress(OSError):
                if os.sched_getaffinity(thread) != core:
                    os.sched_setaffinity(thread, core)
                # So that a trainer that wakes early takes the core back before the freezer has acted.
                if side and os.sched_getscheduler(thread) != os.SCHED_IDLE:
                    os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
