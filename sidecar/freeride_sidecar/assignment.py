"""What the sidecar is told: who trains on each device, and which side tasks may ride there.

An *owner* is the name under which a process is known: a pod's UID in a cluster.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from freeride_sidecar.groups import ProcessGroup


class Sharing(StrEnum):
    ISOLATED = "Isolated"
    SHARED = "Shared"


class SuspendMode(StrEnum):
    POD = "Pod"
    GPU = "GPU"


@dataclass(frozen=True)
class Harvest:
    enabled: bool = True
    max_slowdown: float = 0.01
    trainer_memory_bytes: int = 0
    headroom_bytes: int = 2 << 30
    sharing: Sharing = Sharing.ISOLATED


@dataclass(frozen=True)
class Trainer:
    owner: str
    job: str
    devices: tuple[str, ...]
    harvest: Harvest = field(default_factory=Harvest)


@dataclass(frozen=True)
class Task:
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


@dataclass(frozen=True)
class Assignment:
    trainers: tuple[Trainer, ...] = ()
    tasks: tuple[Task, ...] = ()
