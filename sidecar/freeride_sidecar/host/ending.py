"""Kills a side task in the order that is safe for the device's other users."""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from freeride_sidecar.host import processes
from freeride_sidecar.host.grace import hold_parents
from freeride_sidecar.model import DeviceError, ProcessGroup

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20

Release = Callable[[frozenset[int]], bool]


@dataclass
class Facts:
    """What the fast loop tells the thread that kills a task. Only the loop writes it."""

    drained: bool = False  # the task has no work on the device
    shared: bool = False  # a trainer is a client of the task's MPS server


def end(group: ProcessGroup, release: Release, facts: Facts, patience_seconds: float = 60) -> bool:
    """Thaws, releases and kills. This blocks. False if processes are left, in which case they are frozen."""
    give_up_at = time.monotonic() + patience_seconds
    safe = False
    while pids := group.pids():
        if not safe:
            hold_parents(group)
            with contextlib.suppress(OSError):
                group.thaw()
            try:
                safe = release(pids) or facts.drained
            except DeviceError:
                # With MPS silent, a kill may hang its other clients. Unless a trainer is one, those are only
                # side tasks, and the trainer may need the memory.
                safe = facts.drained or not facts.shared
        if safe:
            group.kill()
        else:
            log.warning("MPS has not let go of %s; it stays frozen until the next try", group.address)
            with contextlib.suppress(OSError):
                group.freeze()
        if time.monotonic() > give_up_at:
            return False
        time.sleep(0.005 if safe else 1)
    thaw_if_empty(group)
    return True


def end_politely(group: ProcessGroup, release: Release, facts: Facts) -> bool:
    """Like `end`, once the processes that handle SIGTERM have had time to. For what no sidecar evicts."""
    group.thaw()
    if processes.ask_to_end(group.pids()):
        give_up_at = time.monotonic() + _GRACE_SECONDS
        while group.pids() and time.monotonic() < give_up_at:
            time.sleep(0.05)
    return end(group, release, facts)


def thaw_if_empty(group: ProcessGroup) -> None:
    """runc will not delete a container whose cgroup is frozen, even an empty one: its pod would never end."""
    with contextlib.suppress(OSError):
        if group.is_frozen() and not group.pids():
            group.thaw()
