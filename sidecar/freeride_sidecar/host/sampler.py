"""Takes the readings that may block (NVML, /proc) on a thread of its own, away from the fast loop."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from freeride_sidecar.host import processes
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.model import DeviceError, GroupReading, ProcessGroup, Reading, Subject

log = logging.getLogger(__name__)

_GPU_PERIOD_SECONDS = 0.05
_QUIET_PERIOD_SECONDS = 0.25


def read(backend: Backend, subject: Subject) -> Reading:
    device, taken_ns = subject.device, time.monotonic_ns()
    trainer_pids = frozenset(pid for pid in subject.trainer_pids if processes.describe(pid))
    ended_pids = subject.trainer_pids - trainer_pids
    groups = {owner: _read_group(group, owner in subject.timed) for owner, group in subject.groups.items()}
    side_pids = frozenset(pid for group in groups.values() for pid in group.pids)
    try:
        backend.bind(device, trainer_pids, side=False)
        backend.bind(device, side_pids, side=True)
        usage = backend.usage(device, trainer_pids | side_pids)
        outside_quota = backend.outside_quota(device, side_pids.intersection(usage.bytes_by_pid))
    except DeviceError as error:
        return Reading(device.id, taken_ns, trainer_pids, ended_pids, groups, error=str(error))
    return Reading(device.id, taken_ns, trainer_pids, ended_pids, groups, usage, outside_quota)


def _read_group(group: ProcessGroup, timed: bool) -> GroupReading:
    pids = group.pids()
    return GroupReading(pids, group.is_frozen(), sum(map(processes.cpu_ns, pids)) if timed else None)


class Sampler(threading.Thread):
    """Reads every device in turn: often while a GPU has side tasks, and otherwise seldom."""

    def __init__(self, backend: Backend, exchange: Callable[[Sequence[Reading]], Sequence[Subject]]) -> None:
        """`exchange` hands over readings, and says what to read next."""
        super().__init__(name="sampler", daemon=True)
        self._backend, self._exchange = backend, exchange
        self._stopping = False
        self._hurry = threading.Event()

    def hurry(self) -> None:
        self._hurry.set()

    def stop(self) -> None:
        self._stopping = True
        self._hurry.set()
        self.join(10)

    def run(self) -> None:
        while not self._stopping:
            self._hurry.clear()
            watchful = False
            try:
                subjects = self._exchange([])
                self._exchange([read(self._backend, subject) for subject in subjects])
                watchful = self._backend.queues_work and any(subject.groups for subject in subjects)
            except Exception:
                # With no readings there is no heartbeat either, so the warden steps in if this lasts.
                log.exception("the sampler missed a reading")
            self._hurry.wait(_GPU_PERIOD_SECONDS if watchful else _QUIET_PERIOD_SECONDS)
