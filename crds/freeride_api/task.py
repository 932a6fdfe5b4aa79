"""SideTask: work that runs in bubbles."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from freeride_api import names
from freeride_api.fields import Json, LabelSelector, Metadata, Model, RunStatus, Seconds
from freeride_api.indexes import FailureLimits
from freeride_api.node import Eviction, Progress
from freeride_api.pod_schema import pod_template
from freeride_api.quantity import parse_bytes, parse_seconds
from freeride_api.states import EvictionReason, Gate, Parking, SuspendMode
from freeride_api.validation import checked_by, duration, immutable, memory, rule, rules

# Of a side pod's grace period; the rest is for ending it safely, before the kubelet kills it.
CHECKPOINT_SHARE = 2 / 3


def _refused(why: str) -> Json:
    return rules(rule("false", f"must not be set: {why}"))


def _fields(**fields: Json) -> Json:
    return {"properties": fields}


_GPU = {"x-kubernetes-int-or-string": True} | _refused(
    "a side task is given its trainer's GPU; use spec.gpuMemory, or spec.fallback"
)
_AMOUNTS = _fields(**{names.NVIDIA_RESOURCE: _GPU})
_ENV_NAME = {"maxLength": 256} | rules(
    rule(
        " && ".join(f"!self.startsWith('{prefix}')" for prefix in names.RESERVED_ENV_PREFIXES),
        f"must not start with {', '.join(names.RESERVED_ENV_PREFIXES)}: FreeRide sets these to keep a side"
        " task on its device and within its quota",
    )
)
_PROBE = _refused("a side task is frozen between bubbles, so the probe would kill it")
_TEMPLATE = pod_template(
    pod=_fields(
        priorityClassName=_refused("side pods must rank below every trainer; use spec.priority"),
        nodeName=_refused("the operator chooses the node; use nodeSelector"),
    ),
    container=_fields(
        resources=_fields(limits=_AMOUNTS, requests=_AMOUNTS),
        env={"maxItems": 512, "items": _fields(name=_ENV_NAME)},
        livenessProbe=_PROBE,
        startupProbe=_PROBE,
    ),
)


class Checkpoint(Model):
    path: Annotated[str, Field(max_length=1024, pattern="^/")]
    """A folder on a volume of the first container. `FREERIDE_CHECKPOINT_DIR` is `PATH/NAME/INDEX`."""
    interval: Annotated[str, duration("1ms", "168h")] = "5m"
    """How often to save, besides before an eviction."""
    grace: Annotated[str, duration("1s", "1h")] | None = None
    """How long it has to save when evicted, up to the chart's cap. By default 2/3 of its grace period."""
    resume_changed: bool = False
    """Resume from the unfinished checkpoints of an earlier task of this name, though that one differed."""


_SAME_FOLDER = rule(
    "has(self.checkpoint) ? has(oldSelf.checkpoint) && self.checkpoint.path == oldSelf.checkpoint.path"
    " : !has(oldSelf.checkpoint)",
    "its path is immutable; delete the resource and create it again",
    "checkpoint",
)


class Fallback(Model):
    model_config = checked_by(
        rule(
            "has(self.maxWait) || has(self.finishWithin) || has(self.finishBy)",
            "set maxWait, finishWithin or finishBy, to say when a device of its own is needed",
        )
    )

    max_wait: Annotated[str, duration("0s", "8760h")] | None = None
    """How long it waits for bubbles before it takes a device."""
    finish_within: Annotated[str, duration("1s", "8760h")] | None = None
    """It is to be complete this long after its creation. A late task goes on."""
    finish_by: datetime | None = None
    """It is to be complete by this time, such as `2030-01-31T08:00:00Z`. Of the two, the earlier holds."""
    run_time: Annotated[str, duration("1s", "8760h")] | None = None
    """How long one index takes on a device of its own. It stands in until that has been measured."""


class TaskSpec(Model):
    model_config = checked_by(
        immutable("completions"),
        _SAME_FOLDER,
        rule(
            "!has(self.maxFailedIndexes) || has(self.backoffLimitPerIndex)",
            "needs backoffLimitPerIndex, without which no index is given up",
            "maxFailedIndexes",
        ),
    )

    template: Annotated[Json, _TEMPLATE]
    """The pod to run, in at most 128Ki of JSON. Its first container gets the device.
    An edit checkpoints and restarts the pods."""
    completions: Annotated[int, Field(ge=1, le=100_000)] = 1
    """How many indexes must each succeed once. A pod finds its own in `JOB_COMPLETION_INDEX`. Immutable."""
    parallelism: Annotated[int, Field(ge=1, le=1024)] = 1
    """The most pods at a time."""
    gpu_memory: Annotated[int | str, memory("1Mi")] | None = None
    """Each pod's quota of device memory; profiled when absent. A raise may need no restart."""
    gpu_thread_percent: Annotated[int, Field(ge=1, le=100)] = 100
    """Each pod's quota of the GPU's threads. An edit checkpoints and restarts the pods."""
    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000)] = 0
    """Among side tasks, higher goes first, and evicts lower when memory requires. The chart caps it."""
    job_selector: LabelSelector | None = None
    """The labels of the jobs that it may run in. By default, all that allow it."""
    pause_timeout: Annotated[str, duration("1ms", "1m")] = "500ms"
    """How long it may go on using the device after a bubble ends, before eviction. Edits bind new pods."""
    suspend_mode: SuspendMode = SuspendMode.POD
    """Between bubbles, `Pod` freezes the container and `GPU` holds only GPU work. Edits bind new pods."""
    parking: Parking = Parking.AUTO
    """`Auto` adds `gpuMemory` to the pod's host memory, to be parked in. Edits bind new pods."""
    checkpoint: Checkpoint | None = None
    """Without it, an evicted task starts over. Its `path` is immutable; a new `interval` restarts pods."""
    fallback: Fallback | None = None
    """When to go on with a device of its own, as an ordinary pod. Without it, only bubbles are used."""
    suspend: bool = False
    """Checkpoints and deletes the pods, until it is `false` again."""
    backoff_limit: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    """How many failed pods are tried again, over all indexes: by default 3, or any number with
    `backoffLimitPerIndex`. Evictions that it did not cause are free."""
    backoff_limit_per_index: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    """How often one index is tried again. It is then given up, and the others go on."""
    max_failed_indexes: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """With more indexes given up than this, the task fails at once. Otherwise it fails after the last."""
    active_deadline_seconds: Annotated[Seconds, Field(ge=1)] | None = None
    """The task fails this long after its first placement."""
    ttl_seconds_after_finished: Annotated[Seconds, Field(ge=0)] | None = None
    """The task is deleted this long after it completes or fails."""

    @property
    def gpu_memory_bytes(self) -> int | None:
        return None if self.gpu_memory is None else parse_bytes(self.gpu_memory)

    @property
    def failure_limits(self) -> FailureLimits:
        return FailureLimits(
            self.completions, self.backoff_limit, self.backoff_limit_per_index, self.max_failed_indexes
        )


class Placement(Progress):
    """One attempt at one index. The sidecar lets only the pod with this UID start, with these settings."""

    index: int
    """Its `JOB_COMPLETION_INDEX`."""
    pod: str
    """The pod's name, unique to this attempt."""
    pod_uid: str | None = None
    """The pod's UID, once it has been created."""
    own_device: bool = False
    """It is an ordinary pod with a device of its own, and so has no `device`, `job`, trainer or quota."""
    node: str
    """The trainer's node, or the one that the scheduler has chosen."""
    device: str
    """A GPU's UUID, or `cpu-CORE`."""
    device_index: int
    """The pod requests `freeride.dev/gpu-INDEX`."""
    job: str
    """The job that it runs in, as `namespace/name`."""
    trainer_pod_uid: str
    """The pod that must hold the device."""
    stages: tuple[int, ...] = ()
    """The pipeline stages on the device."""
    quota_bytes: int
    """The device memory that it may use."""
    host_bytes: int = 0
    """The host memory that its pod has to be parked in."""
    thread_percent: int = 100
    """Its quota of the GPU's threads."""
    priority: int = 0
    """`spec.priority`, after the chart's cap."""
    pause_timeout: str = "500ms"
    """As in the spec when it was placed."""
    suspend_mode: SuspendMode = SuspendMode.POD
    """As in the spec when it was placed."""
    profiling: bool = False
    """Whether the quota is a cap to be profiled under, and not a known need."""
    placed_at: datetime
    """When it was placed."""
    started_at: datetime | None = None
    """When its pod was given a device of its own."""
    worked_at: datetime | None = None
    """When it was last seen to have got further."""
    revision: str = ""
    """`status.revision` when it was placed."""
    runtime_class: str | None = None
    """The runtime class that it has from a trainer."""
    pace: Annotated[tuple[float, ...], Field(max_length=5)] = ()
    """The operator's running sums of steps and seconds."""
    work_pace: Annotated[tuple[float, ...], Field(max_length=5)] = ()
    """The same, for the seconds in which it worked."""
    eviction: Eviction | None = None
    """Set while the pod is being evicted."""
    stopped_at: datetime | None = None
    """When its pod was seen to have stopped, if its sidecar had yet to say what it saved."""

    @property
    def can_park(self) -> bool:
        return bool(self.host_bytes) and not self.cannot_park

    @property
    def awaits_device(self) -> bool:
        """Its index is about to take a device of its own, which no node counts as taken yet."""
        if self.eviction:
            return self.eviction.reason == EvictionReason.FALLING_BACK
        return self.own_device and not self.node

    @property
    def notice(self) -> str:
        """What can change of it while its pod runs."""
        return f"{self.quota_bytes}/{self.trainer_pod_uid}"

    @property
    def pause_timeout_ns(self) -> int:
        return round(parse_seconds(self.pause_timeout) * 1e9)


class Profile(Model):
    peak_memory_bytes: int = 0
    """The most device memory that a pod has used."""
    step_seconds: float | None = None
    """One step's own time, for an Iterative task."""
    gate: Gate = Gate("")
    """The finest layer that pauses it."""
    quota_bytes: int | None = None
    """The quota that stands in for `gpuMemory`. Absent until a pod has run long enough to tell."""
    exceeded_bytes: int = 0
    """The largest quota that proved too small."""


class Retry(Model):
    index: int
    """An index that has been tried, and has not succeeded."""
    not_before: datetime
    """When it may be placed again."""
    reason: str
    """Why its last pod ended."""
    message: str = ""
    """The same in plain words."""
    setbacks: int = 0
    """Attempts in a row that saved no progress. The delay doubles with each."""
    evictions: int = 0
    """How many of those were evicted after they had started."""
    failures: int = 0
    """Failures that counted against `backoffLimitPerIndex`."""
    checkpointed_steps: int = 0
    """Steps that its latest checkpoint holds."""
    total_steps: int = 0
    """The length of its loop, or 0 if that is not known."""


class EndedAttempt(Model):
    index: int
    """Its `JOB_COMPLETION_INDEX`."""
    pod: str
    """The pod's name."""
    reason: str
    """Why it ended."""
    message: str = ""
    """The same in plain words."""
    ended_at: datetime
    """When it was counted."""
    log: str = ""
    """The end of its main container's log, in at most 2048 characters."""


class Estimates(Model):
    bubble_seconds: float | None = None
    """How long one index takes in bubbles, by the wall clock."""
    own_seconds: float | None = None
    """How long it takes on a device of its own."""
    own_measured: bool = False
    """Whether that was measured on one, and not inferred from its work in bubbles."""
    start_seconds: float | None = None
    """From a placement to the first step."""


class AvoidedNode(Model):
    node: str
    """A node on which a pod could not be scheduled."""
    until: datetime
    """When it will be tried again."""
    message: str
    """What the scheduler said."""


class UnfitDevice(Model):
    device: str
    """A device in whose bubbles a pod could not run."""
    trainer_pod_uid: str
    """The pod that held it. Another trainer has other bubbles."""
    message: str
    """What the sidecar said."""


class StartFailure(Model):
    reason: str
    """Why a pod could not start, in one word."""
    message: str
    """The same in plain words."""
    node: str
    """Where it was placed."""
    at: datetime
    """When it was given up."""


class Obstacle(Model):
    node: str
    """The device's node."""
    device: str
    """A GPU's UUID, or `cpu-CORE`."""
    job: str
    """Its job, as `namespace/name`."""
    reason: str
    """Why the task is not placed there, in one word."""
    message: str
    """The same with the numbers."""


class TaskStatus(RunStatus):
    completed: str | None = None
    """Indexes that have succeeded out of all, such as `2/6`."""
    completed_indexes: str = ""
    """Which, such as `0-2,5`."""
    failed_indexes: str = ""
    """Those that were given up, after `backoffLimitPerIndex`."""
    progress_percent: int | None = None
    """How much is done, from the loops' lengths and the indexes that have ended. Absent if unknown."""
    time_left_seconds: int | None = None
    """Until it is complete. Absent while it waits, and until its pace is known."""
    time_left: str | None = None
    """The same for people, such as `4m10s`."""
    finish_by: datetime | None = None
    """When `spec.fallback` wants it complete."""
    waiting_since: datetime | None = None
    """Since when an index has been without bubbles, in a task with `spec.fallback`."""
    free_seconds: float = 0
    """Bubble time in which its pods have worked."""
    paid_seconds: float = 0
    """Time for which its pods have held devices of their own."""
    ended_free_seconds: float = 0
    """The part of `freeSeconds` that belongs to pods that have ended."""
    ended_paid_seconds: float = 0
    """Likewise of `paidSeconds`."""
    estimates: Estimates | None = None
    """What the time left and the fallback go by."""
    revision: str = ""
    """A digest of the template and `checkpoint.interval`. Pods of another are restarted."""
    active: int = 0
    """Pods that are placed."""
    succeeded: int = 0
    """Indexes that have succeeded."""
    failed: int = 0
    """Failures that counted against `backoffLimit`."""
    evictions: int = 0
    """Pods that were evicted or lost."""
    attempts: int = 0
    """Placements made so far."""
    steps: int = 0
    """Steps done, over all indexes."""
    completed_steps: int = 0
    """The part of `steps` that belongs to completed indexes."""
    steps_per_second: float = 0
    """Over all pods, by the wall clock."""
    placements: tuple[Placement, ...] = ()
    """Where its pods are, and how far each has come."""
    last_placement: Placement | None = None
    """The placement that ended most recently."""
    ended_attempts: tuple[EndedAttempt, ...] = ()
    """The last 8 pods that failed or were evicted, oldest first."""
    profile: Profile | None = None
    """What its pods were measured to need."""
    retries: tuple[Retry, ...] = ()
    """Unfinished indexes whose last pod failed or was evicted."""
    start_failure: StartFailure | None = None
    """Set until a later pod starts or the spec is edited. Meanwhile it tries one pod at a time."""
    avoided_nodes: tuple[AvoidedNode, ...] = ()
    """Nodes that placement passes over for now."""
    unfit_devices: tuple[UnfitDevice, ...] = ()
    """Where a pod was evicted as `CannotFit`. Placement passes over them until the spec is edited."""
    obstacles: tuple[Obstacle, ...] = ()
    """While it waits: why, for up to 8 of the devices that come nearest to taking it."""


class SideTask(Model):
    """Work that runs in the bubbles of training jobs, as an Indexed Job would on GPUs of its own."""

    model_config = checked_by(
        rule("size(self.metadata.name) <= 63", "metadata.name labels its pods: use at most 63 characters")
    )

    metadata: Metadata
    spec: TaskSpec
    status: TaskStatus = TaskStatus()

    def placement_of(self, pod_uid: str) -> Placement | None:
        """The placement that authorises this pod. Only the operator writes status, so it cannot be forged."""
        in_bubbles = (each for each in self.status.placements if not each.own_device)
        return next((each for each in in_bubbles if each.pod_uid == pod_uid), None)
