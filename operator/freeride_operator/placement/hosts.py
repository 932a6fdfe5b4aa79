"""What placement knows of the cluster, and what it is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from freeride_api.fields import LabelSelector
from freeride_api.job import FIRST_CALL, PipelineTrainingJob
from freeride_api.names import Reason
from freeride_operator.objects.nodes import Amounts, Needs, Node, remaining

# Lost from each bubble to waking the task, and to stopping it in time.
_SWITCH_SECONDS = 0.002


@dataclass(frozen=True, slots=True)
class SidePod:
    """A side pod that has, or is about to have, a share of a device."""

    task_uid: str
    pod: str
    quota_bytes: int
    priority: int = 0
    requests: Amounts = field(default_factory=dict)
    leaving: bool = False
    # How much less it would take if it were restarted, now that it has been profiled.
    spare_bytes: int = 0
    order: float = 0  # when it was placed
    namespace: str = ""
    can_park: bool = False


@dataclass(frozen=True, slots=True)
class Device:
    """A device that a trainer holds."""

    id: str
    index: int
    job: PipelineTrainingJob
    trainer_pod_uid: str
    offered_bytes: int
    slots: int
    stages: tuple[int, ...] = ()
    # The length in seconds, and the share of an iteration, of each bubble.
    bubbles: tuple[tuple[float, float], ...] = ()
    side_pods: tuple[SidePod, ...] = ()
    # Why it takes no side task at present.
    closed: tuple[Reason, str] | None = None
    lendable_bytes: int = 0
    free_bytes: int = field(init=False)
    usable_share: float = field(init=False)  # of the time, for a task that can pause anywhere

    def __post_init__(self) -> None:
        taken_bytes = sum(each.quota_bytes for each in self.side_pods)
        object.__setattr__(self, "free_bytes", self.offered_bytes - taken_bytes)
        object.__setattr__(self, "usable_share", self.share_in_steps_of(0))

    def rank_of(self, task: "SidePod | Demand") -> int:
        return task.priority + FIRST_CALL * self.job.puts_first(task.namespace)

    def share_in_steps_of(self, step_seconds: float) -> float:
        """The fraction of the time that a task would run here alone."""
        total = 0.0
        for seconds, share in self.bubbles:
            if (usable := seconds - _SWITCH_SECONDS) > 0:
                total += share * (usable - usable % step_seconds if step_seconds else usable) / seconds
        return total

    def __str__(self) -> str:
        where = f"stage {','.join(map(str, self.stages))}" if self.stages else f"device {self.id}"
        return f"job {self.job.metadata.key}, {where}"


@dataclass(frozen=True, slots=True)
class Host:
    """A node on which trainers hold devices."""

    node: Node
    free: Amounts  # after every pod and every placed side pod
    devices: tuple[Device, ...]
    parks: bool = False  # its side pods get the launch gate, which can park them

    def with_side_pod(self, device_id: str, side_pod: SidePod) -> "Host":
        devices = (
            replace(device, side_pods=(*device.side_pods, side_pod)) if device.id == device_id else device
            for device in self.devices
        )
        return replace(self, free=remaining(self.free, [side_pod.requests]), devices=tuple(devices))

    def without(self, gone: Sequence[SidePod]) -> "Host":
        freed = ({name: -amount for name, amount in each.requests.items()} for each in gone)
        devices = (
            replace(device, side_pods=tuple(each for each in device.side_pods if each not in gone))
            for device in self.devices
        )
        return replace(self, free=remaining(self.free, freed), devices=tuple(devices))


@dataclass(frozen=True, slots=True)
class Demand:
    """What one pod of a side task needs of a device and its node."""

    task_uid: str
    namespace: str
    # While it is to be profiled, the least that it is known to need.
    memory_bytes: int
    profiling: bool = False
    priority: int = 0
    job_selector: LabelSelector | None = None
    needs: Needs = field(default_factory=Needs)
    # Set when the task can pause only between steps of this length.
    step_seconds: float | None = None
    # The scheduler's words on nodes where it could not put an earlier pod.
    avoided_nodes: dict[str, str] = field(default_factory=dict)
    # Likewise the sidecar's on devices where one could not run, by device and trainer pod UID.
    unfit_devices: dict[tuple[str, str], str] = field(default_factory=dict)
    may_evict: bool = True
    # The host memory to be parked in, which it takes besides its needs where there is that much.
    host_bytes: int = 0

    def can_park_on(self, host: Host) -> bool:
        wanted = self.needs.requests.get("memory", 0) + self.host_bytes
        return bool(self.host_bytes) and host.parks and wanted <= host.free.get("memory", 0)

    def why_unfit(self, device: Device) -> str | None:
        return self.unfit_devices.get((device.id, device.trainer_pod_uid))

    def may_run_in(self, job: PipelineTrainingJob) -> bool:
        selected = self.job_selector is None or self.job_selector.matches(job.metadata.labels)
        return selected and job.allows(self.namespace)
