"""The states, modes and reasons that the sidecar and the operator tell each other. Standard library only."""

from enum import Enum, StrEnum, auto
from typing import Any, Self


class OpenEnum(StrEnum):
    """An enum that also takes values it does not know, such as a newer sidecar's during an upgrade."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        unknown = str.__new__(cls, value)
        unknown._name_ = unknown._value_ = value
        return unknown

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, str]:
        return {"type": "string"}


class Sharing(StrEnum):
    """Whether a trainer is a client of its side tasks' MPS server."""

    ISOLATED = "Isolated"
    SHARED = "Shared"


class Waits(StrEnum):
    """Which of a trainer's waits are harvested: those that its hook marks, or all that leave its GPU idle."""

    PIPELINE = "Pipeline"
    ALL = "All"


class SuspendMode(StrEnum):
    """What is paused between bubbles: all of a side task, or only its GPU work."""

    POD = "Pod"
    GPU = "GPU"


class Parking(StrEnum):
    """Whether a side task's device memory may be moved to the host, in place of an eviction."""

    AUTO = "Auto"
    NEVER = "Never"


class DeviceState(OpenEnum):
    """Whether a device can be harvested, or why not."""

    FREE = "Free"  # no trainer holds it
    NO_SIGNALS = "NoSignals"  # a trainer holds it, but no hook has connected
    UNSUPPORTED = "Unsupported"  # the hook cannot attach to this trainer
    WARMING_UP = "WarmingUp"
    MEASURING = "Measuring"  # harvesting is switched off
    EXCLUSIVE = "Exclusive"
    READY = "Ready"
    FAULTED = "Faulted"


class Unharvested(OpenEnum):
    """Why a stretch of bubble went unused."""

    TOO_SHORT = "too_short"
    NO_TASK = "no_task"
    OVERHEAD = "overhead"


class Overhead(OpenEnum):
    """The parts of `Unharvested.OVERHEAD`."""

    REST = "rest"  # the guard was measuring training without side tasks
    RATION = "ration"  # the budget allowed no more
    MARGIN = "margin"  # before and after a grant, to spare the trainer a late wake-up
    UNGATED = "ungated"  # more than a task without a gate may have
    UNUSED = "unused"  # granted, but the task did no work


class TaskState(OpenEnum):
    """Where a side task is in its life cycle, by the names of `freeride.State`."""

    SUBMITTED = "SUBMITTED"
    CREATED = "CREATED"
    PAUSED = "PAUSED"
    RUNNING = "RUNNING"
    STOPPED = "STOPPED"


class Start(OpenEnum):
    """Where a side task that found a checkpoint began, by the names of `freeride.pages.Start`."""

    RESUMED = "RESUMED"
    RESUMED_CHANGED = "RESUMED_CHANGED"
    RESUMED_UNOWNED = "RESUMED_UNOWNED"
    OTHER_WORK = "OTHER_WORK"
    FINISHED = "FINISHED"
    OUTPUT_LOST = "OUTPUT_LOST"


class Interface(OpenEnum):
    """Whether a side task is an unchanged program, or tells the SDK of its steps."""

    IMPERATIVE = "Imperative"
    ITERATIVE = "Iterative"


class Gate(OpenEnum):
    """The finest layer that pauses a task."""

    LAUNCH = "LaunchGate"
    STEP = "StepGate"
    FREEZER = "Freezer"


class Blame(Enum):
    """Whether a side task brought its eviction about, so that starting it again is likely to repeat it."""

    NONE = auto()
    OWN = auto()
    MISCONDUCT = auto()  # its own, or a busy node's: only when it repeats without progress is it a failure


class EvictionReason(OpenEnum):
    """Why a side task was evicted, whose doing that is, and whether a sidecar can be the one to say so."""

    blame: Blame
    by_sidecar: bool

    def __init__(self, _: str, *facts: Any) -> None:
        self.blame, self.by_sidecar = facts

    def __new__(cls, value: str, *_: Any) -> Self:
        reason = str.__new__(cls, value)
        reason._value_ = value
        return reason

    TRAINER_ENDED = "TrainerEnded", Blame.NONE, True
    HARVEST_DISABLED = "HarvestDisabled", Blame.NONE, True
    SIDECAR_LOST = "SidecarLost", Blame.NONE, True
    DELETED = "Deleted", Blame.NONE, True
    MEMORY_PRESSURE = "MemoryPressure", Blame.NONE, True
    OFFER_SHRANK = "OfferShrank", Blame.NONE, True
    EXCLUSIVE = "Exclusive", Blame.NONE, True
    DEVICE_FAULT = "DeviceFault", Blame.NONE, True
    PAUSE_TIMEOUT = "PauseTimeout", Blame.MISCONDUCT, True
    QUOTA_EXCEEDED = "QuotaExceeded", Blame.OWN, True
    MPS_NOT_ATTACHED = "MpsNotAttached", Blame.OWN, True
    CANNOT_FIT = "CannotFit", Blame.MISCONDUCT, True
    FLOODING = "Flooding", Blame.MISCONDUCT, True
    SUSPENDED = "Suspended", Blame.NONE, False
    QUOTA_CHANGED = "QuotaChanged", Blame.NONE, False
    EDITED = "Edited", Blame.NONE, False
    FALLING_BACK = "FallingBack", Blame.NONE, False
    BUBBLES_SUFFICE = "BubblesSuffice", Blame.NONE, False
    TRAINER_NEEDS_DEVICE = "TrainerNeedsDevice", Blame.NONE, False
    SCALED_DOWN = "ScaledDown", Blame.NONE, False
    TASK_ENDED = "TaskEnded", Blame.NONE, False
    PREEMPTED = "Preempted", Blame.NONE, False
    TRAINER_NEEDS_QUOTA = "TrainerNeedsQuota", Blame.NONE, False
    NOT_ALLOWED = "NotAllowed", Blame.NONE, False
    UNSCHEDULABLE = "Unschedulable", Blame.NONE, False
    IMAGE_UNAVAILABLE = "ImageUnavailable", Blame.OWN, False
    CONTAINER_CANNOT_START = "ContainerCannotStart", Blame.OWN, False
    REJECTED = "Rejected", Blame.NONE, False
    NODE_FAULT = "NodeFault", Blame.NONE, False
    UNVERIFIED = "Unverified", Blame.NONE, False
    INTERRUPTED = "Interrupted", Blame.NONE, False

    @property
    def is_tasks_own(self) -> bool:
        return getattr(self, "blame", Blame.NONE) is not Blame.NONE  # a newer sidecar's reason has none
