"""The side pods that the operator has placed on this node."""

import logging
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from freeride_api import kinds, names
from freeride_api.client import Api
from freeride_api.job import FIRST_CALL
from freeride_api.states import SuspendMode
from freeride_api.task import CHECKPOINT_SHARE, Placement, SideTask
from freeride_sidecar.cluster.cgroups import container_cgroup
from freeride_sidecar.cluster.pods import Pod
from freeride_sidecar.host.cgroup import Cgroup
from freeride_sidecar.model import ProcessGroup, Task, Trainer

logger = logging.getLogger(__name__)

_RECHECK_SECONDS = 30
# A deleted pod goes as soon as it has saved and exited, which is sooner than its last figures are written.
_LAST_REPORT_SECONDS = 10


def read_placement(api: Api, pod: Pod) -> Placement | None:
    """The placement that names this very pod. Its labels and owner references only say where to look."""
    if pod.owner is None or pod.owner.kind != names.TASK_KIND:
        return None
    task = api.find(kinds.TASKS.path(pod.namespace, pod.owner.name))
    try:
        return SideTask.model_validate(task).placement_of(pod.uid) if task else None
    except ValidationError:
        logger.exception("ignoring a side task", extra={"pod": pod.key})
        return None


@dataclass
class _SidePod:
    """What has been found out about one side pod."""

    placement: Placement | None
    notice: str  # the pod's, when the placement was read
    group: ProcessGroup | None = None
    recheck_at: float | None = None


class SidePods:
    """Checks each side pod against its SideTask's placement, and finds its cgroup."""

    def __init__(self, api: Api, cgroup_root: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._api, self._cgroup_root, self._clock = api, cgroup_root, clock
        self._by_uid: dict[str, _SidePod] = {}
        self._tasks: tuple[Task, ...] = ()
        self._gone: dict[str, tuple[Task, float]] = {}  # by UID, each with the time when it is dropped
        self.problems: tuple[str, ...] = ()

    def admit(self, pod: Pod, placement: Placement) -> None:
        self._by_uid[pod.uid] = _SidePod(placement, pod.notice)

    def resolve(
        self,
        pods: Sequence[Pod],
        trainers: Iterable[Trainer],
        holders: Callable[[], Mapping[str, str]] = dict,
        first_call: Mapping[str, str] | None = None,
    ) -> tuple[Task, ...]:
        """Raises ApiError rather than answer in part. `holders` is asked about devices with no trainer.

        `first_call` has, by device, the namespace that its job puts first.
        """
        holders = cache(holders)
        self._by_uid = {pod.uid: self._by_uid[pod.uid] for pod in pods if pod.uid in self._by_uid}
        trained_by = {device: trainer for trainer in trainers for device in trainer.devices}
        side_pods = {pod.uid for pod in pods if pod.owner and pod.owner.kind == names.TASK_KIND}
        tasks, problems = [], []
        for pod in pods:
            if pod.owner is None or pod.owner.kind != names.TASK_KIND:
                continue
            if pod.uid not in self._by_uid and (pod.running or pod.exited):
                # An earlier sidecar admitted it, if any did.
                self._by_uid[pod.uid] = _SidePod(read_placement(self._api, pod), pod.notice)
            side = self._by_uid.get(pod.uid)
            if side is None or side.placement is None:
                continue
            if pod.notice != side.notice:
                side.placement, side.notice = read_placement(self._api, pod) or side.placement, pod.notice
            self._follow_container(pod, side)
            if (placement := side.placement) is None:
                continue
            if side.group is None and pod.main_container in pod.running:
                problems.append(f"pod {pod.key} cannot be frozen: its cgroup is not under /sys/fs/cgroup")
            trainer = trained_by.get(placement.device)
            holder = trainer.owner if trainer else None if pod.exited else holders().get(placement.device)
            # The device's next holder must not wait for a checkpoint, unless it is only another side task.
            handed_on = holder not in (None, placement.trainer_pod_uid, *side_pods)
            may_stay = bool(placement.host_bytes and trainer and trainer.job == placement.job)
            first = (first_call or {}).get(placement.device) == pod.namespace
            window_seconds = 0 if handed_on else pod.grace_seconds * CHECKPOINT_SHARE
            task = Task(
                owner=pod.uid,
                name=f"{pod.namespace}/{pod.owner.name}",
                device=placement.device,
                memory_bytes=placement.quota_bytes,
                group=side.group,
                priority=placement.priority + FIRST_CALL * first,
                pause_timeout_ns=placement.pause_timeout_ns,
                suspend_mode=SuspendMode(placement.suspend_mode),
                checkpoint_window_ns=round(window_seconds * 1e9),
                leaving=pod.deleting or (handed_on and not may_stay),
                namespace=pod.namespace,
                host_bytes=placement.host_bytes,
            )
            tasks.append(task)
        gone = self._follow_gone({pod.uid for pod in pods})
        self.problems, self._tasks = tuple(problems), tuple(tasks)
        return (*tasks, *gone)

    def _follow_gone(self, uids: Container[str]) -> list[Task]:
        """The tasks whose pods have just gone. They stay to be reported, and may run no more."""
        now = self._clock()
        for task in self._tasks:
            if task.owner not in uids and task.group is not None:
                ended = replace(task, leaving=True, checkpoint_window_ns=0)
                self._gone[task.owner] = ended, now + _LAST_REPORT_SECONDS
        self._gone = {uid: each for uid, each in self._gone.items() if now < each[1] and uid not in uids}
        return [task for task, _ in self._gone.values()]

    def _follow_container(self, pod: Pod, side: _SidePod) -> None:
        if side.group is None and (container_id := pod.running.get(pod.main_container)):
            directory = container_cgroup(self._cgroup_root, pod.uid, container_id)
            side.group = Cgroup(directory) if directory else None
        if not pod.exited:
            return
        # If it ended before it was seen to run, an empty group says so.
        side.group = side.group or Cgroup(self._cgroup_root / f"ended-{pod.uid}")
        # The pod stays for its logs, but its report only until the operator has counted the exit.
        if side.recheck_at is None or self._clock() >= side.recheck_at:
            if side.recheck_at is not None:
                side.placement = read_placement(self._api, pod)
            side.recheck_at = self._clock() + _RECHECK_SECONDS
