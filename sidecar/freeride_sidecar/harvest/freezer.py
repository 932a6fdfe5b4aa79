"""The last of the three layers that pause a side task: freezing all of its processes."""

import time

from freeride.pages import GrantWord
from freeride_sidecar.host.ending import thaw_if_empty
from freeride_sidecar.ipc.gates import Gates
from freeride_sidecar.model import ProcessGroup


class Freezer:
    """Freezes and thaws one task, and tells its gates for how long it has been frozen in all."""

    def __init__(self, gates: Gates) -> None:
        self.group: ProcessGroup | None = None
        self.problem = ""
        self._gates = gates
        self._frozen: bool | None = None  # unknown at first: an earlier sidecar may have frozen it
        self._switched_ns = self._frozen_ns = 0

    def follow(self, group: ProcessGroup | None) -> None:
        """Takes this group for the task's from now on, unless it is the same or none."""
        if group is not None and (self.group is None or group.address != self.group.address):
            self.group, self._frozen = group, None

    def set(self, frozen: bool) -> None:
        if frozen is self._frozen or self.group is None:
            return
        if self._frozen:
            self._frozen_ns += time.monotonic_ns() - self._switched_ns
            self._gates.write(GrantWord.FROZEN_NS, self._frozen_ns)
        self._frozen = frozen
        self._switch(self.group)
        self._switched_ns = time.monotonic_ns()

    def abandon(self) -> None:
        """Thaws a group that has no process left, whoever froze it."""
        self.set(False)
        if self.group is not None:
            thaw_if_empty(self.group)

    def correct(self, seen_frozen: bool, seen_at_ns: int) -> None:
        """Undoes another's switch: container runtimes thaw cgroups, and the warden freezes them."""
        if self.group is not None and self._frozen is (not seen_frozen) and self._switched_ns < seen_at_ns:
            self._switch(self.group)

    def thawed_clock_ns(self, now_ns: int) -> int:
        """A clock that stands still while the task is frozen."""
        return (self._switched_ns if self._frozen else now_ns) - self._frozen_ns

    def _switch(self, group: ProcessGroup) -> None:
        try:
            group.freeze() if self._frozen else group.thaw()
        except OSError as error:
            self.problem = f"it cannot be suspended: {error}"
