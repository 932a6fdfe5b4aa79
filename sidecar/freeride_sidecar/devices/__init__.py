"""Devices, behind one interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol


class DeviceError(Exception):
    """A device cannot be read or used. The message is fit for a status."""


@dataclass(frozen=True)
class Device:
    index: int
    id: str  # a GPU's UUID, or "cpu-CORE"
    model: str
    total_bytes: int
    refusal: str = ""  # why it cannot be harvested, if it cannot
    minor: int | None = None  # the N of a GPU's /dev/nvidiaN


@dataclass(frozen=True)
class Usage:
    used_bytes: int
    bytes_by_pid: Mapping[int, int]  # the processes that have the device open


class Backend(Protocol):
    @property
    def name(self) -> str:
        """`nvidia` or `cpu`."""

    @property
    def queues_work(self) -> bool:
        """Whether work that a process has submitted runs on after the process is frozen."""

    def devices(self) -> Sequence[Device]: ...

    def usage(self, device: Device, pids: frozenset[int]) -> Usage:
        """Memory in use. `pids` are the trainer's and the side tasks' processes."""

    def bind(self, device: Device, pids: frozenset[int], *, side: bool) -> None:
        """Keep these processes on the device, where their environment does not."""

    def outside_quota(self, device: Device, pids: frozenset[int]) -> frozenset[int]:
        """Those of these processes, all with the device open, that no quota binds."""

    def release(self, pids: frozenset[int]) -> bool:
        """Make these processes safe to kill. False if that could not be done."""
