"""Gives a side pod that has a device of its own the same eviction as one in bubbles.

The kubelet signals only a container's first process, which may be a shell that passes nothing on.
"""

import logging
import signal
from collections.abc import Iterable
from pathlib import Path

from freeride import progress_lines
from freeride_sidecar.cluster.cgroups import container_cgroup
from freeride_sidecar.cluster.pods import Pod
from freeride_sidecar.host import processes
from freeride_sidecar.host.cgroup import Cgroup
from freeride_sidecar.host.grace import Grace, Pids, hold_parents
from freeride_sidecar.model import ProcessGroup

logger = logging.getLogger(__name__)


class Departure:
    """One container's time to save, which the kubelet ends if it takes too long."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        living = [process for process in map(processes.describe, group.pids()) if process]
        # The kubelet signals the first, and a second SIGTERM could interrupt its saving.
        by_age = sorted(living, key=lambda each: (each.started_ticks, each.pid))
        first = frozenset(each.pid for each in by_age[:1])
        loops = _loops(living)
        self._grace = Grace.begin(group, loops, frozenset(), told=first)
        processes.send(loops - first, signal.SIGTERM)

    def follow(self) -> None:
        """Ends the container once nothing in it is saving."""
        pids = self._group.pids()
        if not self._grace.savers or (self._grace.held and self._grace.is_over(pids)):
            hold_parents(self._group)
            self._group.kill()
        else:
            self._grace.unwind(pids)


def _loops(living: list[processes.Process]) -> Pids:
    """Those in a loop of the SDK that will heed SIGTERM. A forked worker has only inherited the mark."""
    marks = {each.pid: processes.memory_files(each.pid, progress_lines.MARK) for each in living}
    marked = (each for each in living if marks[each.pid] - marks.get(each.parent, set()))
    return frozenset(each.pid for each in marked if processes.handles(each.pid, signal.SIGTERM))


class OwnDevices:
    """Follows such pods while they are being deleted."""

    def __init__(self, cgroup_root: Path) -> None:
        self._cgroup_root = cgroup_root
        self._departures: dict[str, Departure] = {}

    def follow(self, pods: Iterable[Pod]) -> None:
        leaving = {
            pod.uid: pod
            for pod in pods
            if pod.own_device and pod.deleting and pod.main_container in pod.running
        }
        self._departures = {uid: each for uid, each in self._departures.items() if uid in leaving}
        for uid, pod in leaving.items():
            if uid not in self._departures and (
                directory := container_cgroup(self._cgroup_root, uid, pod.running[pod.main_container])
            ):
                logger.info("evicting from a device of its own", extra={"pod": pod.key})
                self._departures[uid] = Departure(Cgroup(directory))
        for departure in self._departures.values():
            departure.follow()
