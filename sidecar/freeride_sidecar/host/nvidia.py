"""The `nvidia` back end, and the only module that talks to NVML. It never changes a GPU's settings."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from freeride_sidecar.host.backend import Backend
from freeride_sidecar.host.mps_watch import MpsDaemons, MpsWatch
from freeride_sidecar.model import Device, DeviceError, Usage

_LISTING_SECONDS = 1.0
_IDLE_SECONDS = 5.0


@dataclass(frozen=True)
class _Listing:
    """A GPU's processes as NVML last listed them."""

    usage: Usage
    pids: frozenset[int]
    good_until: float


@contextmanager
def _nvml(doing: str) -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise DeviceError(f"NVML cannot {doing}: {error}") from error


class NvidiaBackend(Backend):
    """A `Backend` whose devices are NVIDIA GPUs."""

    name = "nvidia"
    queues_work = True

    def __init__(self, mps: MpsDaemons | None) -> None:
        """Without `mps`, the sidecar alone enforces quotas."""
        self._mps = mps
        self._listings: dict[str, _Listing] = {}
        self._watches: defaultdict[str, MpsWatch] = defaultdict(MpsWatch)
        self._handles: list[Any] = []
        self._needed_at = time.monotonic()
        try:
            with _nvml("list the GPUs"):
                self._open()
                self._devices = [_describe(index, handle) for index, handle in enumerate(self._handles)]
        finally:
            self._close()

    def devices(self) -> Sequence[Device]:
        return self._devices

    def usage(self, device: Device, pids: frozenset[int]) -> Usage:
        if pids:
            self._needed_at = time.monotonic()
        elif time.monotonic() > self._needed_at + _IDLE_SECONDS:
            # A driver cannot be unloaded, and so not upgraded, while anything has it open.
            self._close()
            return Usage(0, {})
        with _nvml(f"read {device.id}"):
            if not self._handles:
                self._reopen()
            if (handle := self._handles[device.index]) is None:
                raise DeviceError(f"NVML no longer lists {device.id}")
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            used_bytes, now = memory.total - memory.free, time.monotonic()
            # Listing the processes costs far more than the total does, and they seldom change unless it does.
            last = self._listings.get(device.id)
            if last and (last.usage.used_bytes, last.pids) == (used_bytes, pids) and now < last.good_until:
                return last.usage
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            running += pynvml.nvmlDeviceGetMPSComputeRunningProcesses(handle)
        usage = Usage(used_bytes, _holders(running))
        # A listing taken in the midst of a change may lag behind the total, so it takes two to be kept.
        keep_seconds = _LISTING_SECONDS if last and last.usage == usage else 0
        self._listings[device.id] = _Listing(usage, pids, now + keep_seconds)
        return usage

    def outside_quota(self, device: Device, pids: frozenset[int]) -> frozenset[int]:
        if self._mps is None:
            return frozenset()
        return self._watches[device.id].unattached(self._mps.control_of(device.id), pids)

    def release(self, pids: frozenset[int]) -> bool:
        return self._mps is None or self._mps.release(pids)

    def _open(self) -> None:
        pynvml.nvmlInit()
        try:
            self._handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
            if not self._handles:
                raise DeviceError("NVML sees no GPU")
        except (pynvml.NVMLError, DeviceError):
            pynvml.nvmlShutdown()
            raise

    def _reopen(self) -> None:
        self._open()
        try:
            by_id = {pynvml.nvmlDeviceGetUUID(handle): handle for handle in self._handles}
            # A GPU that has gone must not pass its index on to the next.
            self._handles = [by_id.get(device.id) for device in self._devices]
        except pynvml.NVMLError:
            self._close()
            raise

    def _close(self) -> None:
        if self._handles:
            self._handles = []
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()


def _holders(running: Sequence[Any]) -> dict[int, int]:
    """The bytes of each process that has a context, by its pid.

    Under MPS, NVML lists a process from its cuInit on, with no memory, and MPS only once it has a context. A
    launcher like torchrun never makes one. Where NVML knows nobody's memory, all must count.
    """
    is_known = any(each.usedGpuMemory is not None for each in running)
    return {each.pid: each.usedGpuMemory or 0 for each in running if each.usedGpuMemory or not is_known}


def _describe(index: int, handle: Any) -> Device:
    partitioned, minor = False, None
    with suppress(pynvml.NVMLError):  # GPUs without MIG
        partitioned = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    with suppress(pynvml.NVMLError):  # WSL has no /dev/nvidiaN
        minor = pynvml.nvmlDeviceGetMinorNumber(handle)
    return Device(
        index,
        pynvml.nvmlDeviceGetUUID(handle),
        pynvml.nvmlDeviceGetName(handle),
        pynvml.nvmlDeviceGetMemoryInfo(handle).total,
        "it is partitioned by MIG, and FreeRide harvests whole GPUs only" if partitioned else "",
        minor,
    )
