"""What the `nvidia` and `cpu` back ends have in common."""

from collections.abc import Sequence
from typing import Protocol

from freeride_sidecar.model import Device, Usage


class Backend(Protocol):
    """A machine's devices: what they are, and who uses their memory. The defaults do nothing."""

    name: str  # `nvidia` or `cpu`
    queues_work: bool  # whether work that a process has submitted runs on after the process is frozen

    def devices(self) -> Sequence[Device]: ...

    def usage(self, device: Device, pids: frozenset[int]) -> Usage:
        """Memory in use. `pids` are the trainer's and the side tasks' processes."""

    def bind(self, device: Device, pids: frozenset[int], *, side: bool) -> None:
        """Keep these processes on the device, where their environment does not."""
        return

    def outside_quota(self, device: Device, pids: frozenset[int]) -> frozenset[int]:
        """Those of these processes, all with the device open, that no quota binds."""
        return frozenset()

    def release(self, pids: frozenset[int]) -> bool:
        """Makes these processes safe to kill. False if MPS refuses; raises DeviceError if it is silent."""
        return True
