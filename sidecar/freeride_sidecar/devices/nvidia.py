"""The `nvidia` back end, and the only module that talks to NVML. It never changes a GPU's settings."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pynvml

from freeride_sidecar.devices import Device, DeviceError, Usage
from freeride_sidecar.mps import MpsControl

_LISTING_SECONDS = 1.0
_MPS_PATIENCE_SECONDS = 2.0  # less than a task has to attach, so that the task is not blamed


@dataclass(frozen=True)
class _Listing:
    usage: Usage
    pids: frozenset[int]
    good_until: float


@contextmanager
def _nvml(doing: str) -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise DeviceError(f"NVML cannot {doing}: {error}") from error


class NvidiaBackend:
    name = "nvidia"
    queues_work = True

    def __init__(self, mps: MpsControl | None) -> None:
        """Without `mps`, the watchdog alone enforces quotas."""
        self._mps = mps
        self._attached: frozenset[int] = frozenset()
        self._mps_silent_since: float | None = None
        self._listings: dict[str, _Listing] = {}
        with _nvml("list the GPUs"):
            pynvml.nvmlInit()
            self._handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
            self._devices = [_describe(index, handle) for index, handle in enumerate(self._handles)]
        if not self._devices:
            raise DeviceError("NVML sees no GPU")

    def devices(self) -> Sequence[Device]:
        return self._devices

    def usage(self, device: Device, pids: frozenset[int]) -> Usage:
        handle = self._handles[device.index]
        with _nvml(f"read {device.id}"):
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            used_bytes, now = memory.total - memory.free, time.monotonic()
            # Listing the processes costs far more than the total does, and they seldom change unless it does.
            last = self._listings.get(device.id)
            if last and (last.usage.used_bytes, last.pids) == (used_bytes, pids) and now < last.good_until:
                return last.usage
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            running += pynvml.nvmlDeviceGetMPSComputeRunningProcesses(handle)
        usage = Usage(used_bytes, {each.pid: each.usedGpuMemory or 0 for each in running})
        # A listing taken in the midst of a change may lag behind the total, so it takes two to be kept.
        keep_seconds = _LISTING_SECONDS if last and last.usage == usage else 0
        self._listings[device.id] = _Listing(usage, pids, now + keep_seconds)
        return usage

    def bind(self, device: Device, pids: frozenset[int], *, side: bool) -> None:
        """A process's environment already decides which GPU it sees."""

    def outside_quota(self, pids: frozenset[int]) -> frozenset[int]:
        # A client that cannot reach the daemon silently runs without MPS, and so without its quotas.
        if self._mps is None:
            return frozenset()
        if self._mps_silent_since is not None or not pids <= self._attached:
            self._attached, now = frozenset(self._mps.clients()), time.monotonic()
            silent = not self._attached and not self._mps.alive()
            self._mps_silent_since = (self._mps_silent_since or now) if silent else None
            if now - (self._mps_silent_since or now) > _MPS_PATIENCE_SECONDS:
                raise DeviceError("the MPS control daemon does not answer")
        return pids - self._attached

    def release(self, pids: frozenset[int]) -> bool:
        return self._mps is None or self._mps.release(pids)


def _describe(index: int, handle: Any) -> Device:
    try:
        partitioned = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    except pynvml.NVMLError:  # GPUs without MIG
        partitioned = False
    return Device(
        index,
        pynvml.nvmlDeviceGetUUID(handle),
        pynvml.nvmlDeviceGetName(handle),
        pynvml.nvmlDeviceGetMemoryInfo(handle).total,
        "it is partitioned by MIG, and FreeRide harvests whole GPUs only" if partitioned else "",
    )
