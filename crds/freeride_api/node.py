"""HarvestNode: what one node's sidecar reports."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from pydantic import Field

from freeride_api.fields import Metadata, Model
from freeride_api.states import DeviceState, EvictionReason, Gate, Interface, Start, TaskState


def added(splits: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """The sum, part by part, of totals such as `overheadSeconds`."""
    whole: Counter[str] = Counter()
    for split in splits:
        whole.update(split)
    return dict(whole)


class Eviction(Model):
    reason: EvictionReason
    """Why, in one word; see [troubleshooting](troubleshooting.md#evictions)."""
    message: str = ""
    """Why, in plain words."""


class Bubble(Model):
    kind: str
    """What the trainer waits for; `idle` if only the observer sees the wait."""
    seconds: float
    """Its usual length."""
    share: float
    """Its fraction of the trainer's time."""


class Progress(Model):
    state: TaskState = TaskState("")
    """`SUBMITTED`, `CREATED`, `PAUSED`, `RUNNING` or `STOPPED`."""
    interface: Interface = Interface("")
    """`Iterative` if the program calls the SDK, else `Imperative`."""
    gate: Gate = Gate("")
    """The finest layer that pauses it: `LaunchGate`, `StepGate` or `Freezer`."""
    message: str = ""
    """Anything amiss, such as a launch gate that did not load."""
    steps: int = 0
    """Steps done, those before the checkpoint that it resumed from included."""
    total_steps: int = 0
    """The length of its loop, or 0 if that is not known."""
    checkpointed_steps: int = 0
    """Steps that its latest checkpoint holds."""
    start: Start = Start("")
    """Where it began, if it found a checkpoint: from it (`RESUMED`, `RESUMED_CHANGED`, `RESUMED_UNOWNED`), or
    afresh (`OTHER_WORK`, `FINISHED`, `OUTPUT_LOST`)."""
    loaded_steps: int = 0
    """Steps of the checkpoint that it resumed from."""
    steps_per_second: float = 0
    """By the wall clock."""
    step_seconds: float | None = None
    """One step's own time."""
    harvested_seconds: float = 0
    """Bubble time in which it has worked."""
    peak_memory_bytes: int = 0
    """The most device memory that it has used."""
    parked: Eviction | None = None
    """Set while its memory is on the host, with the reason."""
    parks: int = 0
    """How often it has been parked."""
    cannot_park: str = ""
    """Why it would be evicted instead, if it would."""
    quota_ceiling_bytes: int = 0
    """Its quota can be raised to this without a restart."""


class TaskReport(Progress):
    owner: str
    """The side pod's UID."""
    name: str = ""
    """The SideTask, as `namespace/name`."""
    overruns: int = 0
    """Times that it ran past the end of a grant."""
    quota_bytes: int = 0
    """The device memory that it may use."""
    memory_bytes: int = 0
    """The device memory that it uses."""
    parked_bytes: int = 0
    """What of its device memory is on the host."""
    eviction: Eviction | None = None
    """Set as an eviction begins, before any signal is sent."""
    ended: bool = False
    """No process is left, and `eviction` is final."""


class DeviceReport(Model):
    index: int
    """Side pods request `freeride.dev/gpu-INDEX`."""
    id: str
    """A GPU's UUID, or `cpu-CORE`."""
    model: str = ""
    """The product name."""
    state: DeviceState
    """`Free`, `NoSignals`, `Unsupported`, `WarmingUp`, `Measuring`, `Exclusive`, `Ready` or `Faulted`."""
    message: str = ""
    """The state, in plain words. While `Ready`, it says if the budget binds only the wake-up delays."""
    silence: str = ""
    """While `NoSignals`, what was seen to keep the hook or the observer out of the trainer."""
    observed: bool | None = None
    """Whether an observer of the trainer is connected."""
    problem: str = ""
    """Why no side pod could use it, with the remedy. None is placed on it meanwhile."""
    delivery: str = ""
    """How a GPU reaches side pods: `CDI`, `Variable`, `VolumeMounts`, `DeviceFiles` or `DRA`."""
    visible_devices: str | None = None
    """The value of `NVIDIA_VISIBLE_DEVICES` in its side pods."""
    runtime_class: str | None = None
    """The runtime class of its trainer, which side pods get unless they are given another."""
    total_bytes: int = 0
    """All of its memory."""
    offered_bytes: int = 0
    """Memory for all side tasks together."""
    lendable_bytes: int = 0
    """With `harvest.lendMemory`: memory for tasks that can be parked, in the trainer's long waits."""
    trainer_peak_bytes: int = 0
    """The most memory that the trainer has used."""
    free_slots: int | None = None
    """How many more side pods the kubelet would admit."""
    owner: str | None = None
    """The UID of the trainer pod that holds it."""
    job: str | None = None
    """That pod's job, as `namespace/name`."""
    stages: tuple[int, ...] = ()
    """The pipeline stages that run on it."""
    iterations: int = 0
    """Training iterations seen."""
    iteration_seconds: float | None = None
    """One iteration's length."""
    bubbles: tuple[Bubble, ...] = ()
    """The bubbles of one iteration; then the `idle` waits, those of like length as one."""
    bubble_share: float = 0
    """Their fraction of the trainer's time."""
    max_slowdown: float = 0
    """The budget, as a fraction."""
    slowdown: float | None = None
    """The measured rise in the stage's compute time, as a fraction."""
    time_increase: float | None = None
    """The measured rise in iteration time, as a fraction."""
    training_seconds: float = 0
    """Time in training, its bubbles included, since this trainer took the device."""
    bubble_seconds: float = 0
    """Time in bubbles, likewise."""
    harvested_seconds: float = 0
    """Bubble time in which side tasks worked, likewise."""
    unharvested_seconds: dict[str, float] = Field(default={})
    """The rest of the bubble time, by cause: `too_short`, `no_task` and `overhead`."""
    overhead_seconds: dict[str, float] = Field(default={})
    """The overhead, by part: `rest`, `ration`, `margin`, `ungated` and `unused`."""
    wake_up_delay_seconds: float = 0
    """Time by which side work made the trainer late as its waits ended, likewise."""
    recalls: int = 0
    """The trainer's allocations that waited for side tasks to give memory back, likewise."""
    recall_seconds: float = 0
    """How long they waited."""
    tasks: tuple[TaskReport, ...] = ()
    """Its side tasks, those that have lately ended included."""


class MpsReport(Model):
    healthy: bool
    """Whether side tasks can attach to MPS. None is placed on the node otherwise."""
    message: str = ""
    """Why not."""


class NodeStatus(Model):
    backend: str = ""
    """`nvidia` or `cpu`."""
    version: str = ""
    """The sidecar's version."""
    updated_at: datetime | None = None
    """When the sidecar took this report, by the node's clock."""
    message: str = ""
    """Anything amiss with the node as a whole."""
    problems: tuple[str, ...] = ()
    """Why it can run no side task, each with its remedy. None is placed on it meanwhile."""
    limits: tuple[str, ...] = ()
    """What it cannot do although it runs side tasks, each with its remedy."""
    driver: str = ""
    """The version of NVIDIA's driver."""
    freezer: str = ""
    """How side tasks are frozen: `cgroup-v2`, `cgroup-v1` or `signals`."""
    launch_gate: bool = False
    """Whether side pods are given the launch gate."""
    cdi: bool = False
    """Whether side pods are given their GPU by CDI, and not by `NVIDIA_VISIBLE_DEVICES`."""
    mps: MpsReport | None = None
    """Absent on the `cpu` back end."""
    device_count: int = 0
    """How many devices it has."""
    ready_devices: int = 0
    """How many of them offer bubbles."""
    side_tasks: int = 0
    """How many side tasks run on them."""
    devices: tuple[DeviceReport, ...] = ()
    """One entry per device."""

    def device(self, device_id: str) -> DeviceReport | None:
        return next((each for each in self.devices if each.id == device_id), None)


class HarvestNode(Model):
    """The devices of the node of the same name. Only that node's sidecar writes it."""

    metadata: Metadata
    status: NodeStatus = NodeStatus()
