"""What the sidecar reports. Status, metrics and local reports are all views of a snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class DeviceState(StrEnum):
    FREE = "Free"  # no trainer holds it
    NO_SIGNALS = "NoSignals"  # a trainer holds it, but no hook has connected
    UNSUPPORTED = "Unsupported"  # the hook cannot attach to this trainer
    WARMING_UP = "WarmingUp"
    MEASURING = "Measuring"  # harvesting is switched off
    EXCLUSIVE = "Exclusive"
    READY = "Ready"
    FAULTED = "Faulted"


class Unharvested(StrEnum):
    """Why a stretch of bubble went unused."""

    TOO_SHORT = "too_short"
    NO_TASK = "no_task"
    OVERHEAD = "overhead"


class Interface(StrEnum):
    IMPERATIVE = "Imperative"
    ITERATIVE = "Iterative"


class Gate(StrEnum):
    """The finest layer that pauses a task."""

    LAUNCH = "LaunchGate"
    STEP = "StepGate"
    FREEZER = "Freezer"


class EvictionReason(StrEnum):
    TRAINER_ENDED = "TrainerEnded"
    MEMORY_PRESSURE = "MemoryPressure"
    OFFER_SHRANK = "OfferShrank"
    EXCLUSIVE = "Exclusive"
    HARVEST_DISABLED = "HarvestDisabled"
    DEVICE_FAULT = "DeviceFault"
    SIDECAR_LOST = "SidecarLost"
    DELETED = "Deleted"
    PAUSE_TIMEOUT = "PauseTimeout"
    QUOTA_EXCEEDED = "QuotaExceeded"
    MPS_NOT_ATTACHED = "MpsNotAttached"
    CANNOT_FIT = "CannotFit"
    FLOODING = "Flooding"

    @property
    def is_tasks_own(self) -> bool:
        """Whether the task brought it about, so that starting it again unchanged is likely to repeat it."""
        return self in (
            self.PAUSE_TIMEOUT,
            self.QUOTA_EXCEEDED,
            self.MPS_NOT_ATTACHED,
            self.CANNOT_FIT,
            self.FLOODING,
        )


@dataclass(frozen=True)
class Eviction:
    reason: EvictionReason
    message: str


@dataclass(frozen=True)
class TaskSnapshot:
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


@dataclass(frozen=True)
class BubbleSnapshot:
    kind: str
    seconds: float
    share: float  # of an iteration


@dataclass(frozen=True)
class DeviceSnapshot:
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


@dataclass(frozen=True)
class Span:
    """A stretch of one device's recent past, on CLOCK_MONOTONIC."""

    device: str
    kind: str  # "bubble" or "side"; the rest is training
    name: str  # the bubble's kind, or the side task's name
    start_ns: int
    end_ns: int
