"""The states, modes and reasons that the sidecar and the operator tell each other. Standard library only."""

from enum import StrEnum
from typing import Self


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


class EvictionReason(OpenEnum):
    """Why a side task was evicted. These names reach status and metrics."""

    # Given by the sidecar or the operator.
    TRAINER_ENDED = "TrainerEnded"
    HARVEST_DISABLED = "HarvestDisabled"
    SIDECAR_LOST = "SidecarLost"
    DELETED = "Deleted"

    # By the sidecar.
    MEMORY_PRESSURE = "MemoryPressure"
    OFFER_SHRANK = "OfferShrank"
    EXCLUSIVE = "Exclusive"
    DEVICE_FAULT = "DeviceFault"
    PAUSE_TIMEOUT = "PauseTimeout"
    QUOTA_EXCEEDED = "QuotaExceeded"
    MPS_NOT_ATTACHED = "MpsNotAttached"
    CANNOT_FIT = "CannotFit"
    FLOODING = "Flooding"

    # By the operator.
    SUSPENDED = "Suspended"
    QUOTA_CHANGED = "QuotaChanged"
    SCALED_DOWN = "ScaledDown"
    TASK_ENDED = "TaskEnded"
    PREEMPTED = "Preempted"
    TRAINER_NEEDS_QUOTA = "TrainerNeedsQuota"
    NOT_ALLOWED = "NotAllowed"
    UNSCHEDULABLE = "Unschedulable"
    IMAGE_UNAVAILABLE = "ImageUnavailable"
    CONTAINER_CANNOT_START = "ContainerCannotStart"
    REJECTED = "Rejected"
    NODE_FAULT = "NodeFault"
    UNVERIFIED = "Unverified"
    INTERRUPTED = "Interrupted"

    @classmethod
    def of_sidecar(cls) -> list["EvictionReason"]:
        """Those that a sidecar can give."""
        every = list(EvictionReason)
        return every[: every.index(cls.SUSPENDED)]

    @property
    def is_tasks_own(self) -> bool:
        """Whether the task brought it about, so that starting it again unchanged is likely to repeat it."""
        return self in (
            self.PAUSE_TIMEOUT,
            self.QUOTA_EXCEEDED,
            self.MPS_NOT_ATTACHED,
            self.CANNOT_FIT,
            self.FLOODING,
            self.IMAGE_UNAVAILABLE,
            self.CONTAINER_CANNOT_START,
        )
