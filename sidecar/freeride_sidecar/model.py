"""The frozen values that the sidecar's parts exchange: what it is told, what it reads, and what it reports.

An *owner* is the name under which a process is known: a pod's UID in a cluster.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from freeride_api.states import (
    DeviceState,
    EvictionReason,
    Gate,
    Interface,
    Overhead,
    Sharing,
    SuspendMode,
    Unharvested,
    Waits,
)

# A longer gap between two readings is the sidecar's own absence, for which neither MPS nor a task is blamed.
LONGEST_READING_GAP_NS = 300_000_000


class DeviceError(Exception):
    """A device cannot be read or used. The message is fit for a status."""


@dataclass(frozen=True)
class Device:
    """A GPU, or the core that stands for one."""

    index: int
    id: str  # a GPU's UUID, or "cpu-CORE"
    model: str
    total_bytes: int
    refusal: str = ""  # why it cannot be harvested, if it cannot
    minor: int | None = None  # the N of a GPU's /dev/nvidiaN


@dataclass(frozen=True)
class Usage:
    """The memory in use on a device."""

    used_bytes: int
    bytes_by_pid: Mapping[int, int]  # the processes that have the device open
    sm_mhz: int = 0  # a GPU's clock, or 0 if that is not known


class ProcessGroup(Protocol):
    """The processes of a side task or trainer. Every method tolerates a group that has already gone."""

    @property
    def address(self) -> str:
        """Enough for another process to find the group again."""

    def pids(self) -> frozenset[int]: ...

    def freeze(self) -> None: ...

    def thaw(self) -> None: ...

    def is_frozen(self) -> bool: ...

    def hold(self, pids: frozenset[int]) -> None:
        """Stop these for good: no thaw lets them go on."""

    def kill(self) -> None:
        """SIGKILL every process, frozen or not."""


@dataclass(frozen=True)
class Harvest:
    """A training job's settings for harvesting."""

    enabled: bool = True
    max_slowdown: float = 0.01
    trainer_memory_bytes: int = 0
    headroom_bytes: int = 2 << 30
    sharing: Sharing = Sharing.ISOLATED
    waits: Waits = Waits.PIPELINE
    lend_memory: bool = False  # also offer what the trainer frees for its long waits


@dataclass(frozen=True)
class Trainer:
    """A training pod or command, and the devices that it holds."""

    owner: str
    job: str
    devices: tuple[str, ...]
    harvest: Harvest = field(default_factory=Harvest)


@dataclass(frozen=True)
class Task:
    """A side task that is placed on a device."""

    owner: str
    name: str
    device: str
    memory_bytes: int
    # None until the container runs: freezing the runtime's own init would wedge the pod.
    group: ProcessGroup | None = None
    priority: int = 0
    pause_timeout_ns: int = 500_000_000
    suspend_mode: SuspendMode = SuspendMode.POD
    checkpoint_window_ns: int = 20_000_000_000
    # Its pod is being deleted: let it checkpoint, then end it.
    leaving: bool = False
    namespace: str = ""  # among equal priorities, each gets the same bubble time
    host_bytes: int = 0  # of the host's memory, to park its own in; with none it is never parked
    outlives_trainer: bool = False  # the trainer's end leaves it a moment for the device to be released
    stays_parked: bool = False  # however long its device has no room, since an eviction would gain it nothing


@dataclass(frozen=True)
class Assignment:
    """Every trainer and side task of the machine."""

    trainers: tuple[Trainer, ...] = ()
    tasks: tuple[Task, ...] = ()
    released: bool = False  # training has ended for good, and side tasks have the devices


@dataclass(frozen=True)
class Subject:
    """What to read on one device."""

    device: Device
    trainer_pids: frozenset[int]
    groups: Mapping[str, ProcessGroup]
    timed: frozenset[str] = frozenset()  # the owners whose CPU time is wanted


@dataclass(frozen=True)
class GroupReading:
    """One side task's processes, at a reading."""

    pids: frozenset[int]
    frozen: bool
    cpu_ns: int | None = None  # in total, if that was asked for


@dataclass(frozen=True)
class Reading:
    """What the sampler saw of one device."""

    device: str
    taken_ns: int
    live_trainer_pids: frozenset[int]
    ended_trainer_pids: frozenset[int]
    groups: Mapping[str, GroupReading]
    usage: Usage = field(default_factory=lambda: Usage(0, {}))
    outside_quota: frozenset[int] = frozenset()
    error: str = ""


@dataclass(frozen=True)
class Eviction:
    """A reason, and a message for the task's owner."""

    reason: EvictionReason
    message: str


@dataclass(frozen=True)
class TaskSnapshot:
    """One side task's state and totals."""

    owner: str
    name: str
    state: str  # the name of a freeride.State
    interface: Interface
    gate: Gate
    message: str
    steps: int  # counted from the task's first attempt, if it resumed from a checkpoint
    checkpointed_steps: int
    steps_per_second: float  # by the wall clock
    step_seconds: float | None  # one step's own time
    harvested_seconds: float
    overruns: int
    quota_bytes: int
    memory_bytes: int
    peak_memory_bytes: int
    eviction: Eviction | None  # set as the eviction begins, before any signal is sent
    ended: bool  # no process is left, and `eviction` is final
    start: str = ""  # the name of a freeride.pages.Start; empty if it found no checkpoint
    loaded_steps: int = 0
    total_steps: int = 0  # 0 if unknown
    parked: Eviction | None = None  # why, from the order to park until its memory is back
    parks: int = 0
    parked_bytes: int = 0
    cannot_park: str = ""  # why it would be evicted instead
    quota_ceiling_bytes: int = 0  # its quota can be raised to this without a restart


@dataclass(frozen=True)
class BubbleSnapshot:
    """One bubble of a typical iteration, or the idle waits of about one length."""

    kind: str
    seconds: float
    share: float  # of the trainer's time


@dataclass(frozen=True)
class DeviceSnapshot:
    """One device's state and totals, with its side tasks'."""

    index: int
    id: str
    model: str
    state: DeviceState
    message: str
    total_bytes: int
    offered_bytes: int  # to all side tasks together; 0 unless Ready or Measuring
    trainer_peak_bytes: int
    owner: str | None
    job: str | None
    stages: tuple[int, ...]
    iterations: int
    iteration_seconds: float | None
    bubbles: tuple[BubbleSnapshot, ...]
    bubble_share: float
    max_slowdown: float
    slowdown: float | None
    time_increase: float | None
    # Totals since this trainer took the device.
    training_seconds: float
    bubble_seconds: float
    harvested_seconds: float
    unharvested_seconds: Mapping[Unharvested, float]
    resume_latencies_seconds: tuple[float, ...]  # the most recent ones
    tasks: tuple[TaskSnapshot, ...]
    overhead_seconds: Mapping[Overhead, float] = field(default_factory=dict)
    wake_up_delay_seconds: float = 0  # in all
    observed: bool = False  # an observer is connected
    lendable_bytes: int = 0  # what it offers, in the trainer's long waits, to tasks that can be parked
    recalls: int = 0  # the trainer's allocations that have waited for side tasks' memory
    recall_seconds: float = 0


@dataclass(frozen=True)
class Span:
    """A stretch of one device's recent past, on CLOCK_MONOTONIC."""

    device: str
    kind: str  # "bubble" or "side"; the rest is training
    name: str  # the bubble's kind, or the side task's name
    start_ns: int
    end_ns: int
