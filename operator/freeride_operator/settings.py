"""What the cluster's admin decides."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from freeride_api.fields import Json
from freeride_api.names import Backend
from freeride_api.quantity import GIB
from freeride_api.savings import Prices

SWITCHED_OFF = "harvesting is switched off for the whole cluster"


@dataclass(frozen=True)
class Share:
    """The caps on one namespace's side tasks. None is no cap."""

    max_priority: int = 100
    max_slots: int | None = None
    storage_bytes: int | None = None  # of ephemeral storage, for each pod


@dataclass(frozen=True)
class Settings:
    """The chart's values that the planners obey."""

    backend: Backend = Backend.NVIDIA
    harvest: bool = True
    runtime_class: str = ""
    side_priority_class: str = ""
    side_tolerations: tuple[Json, ...] = ()
    side_memory_limit_bytes: int = 8 * GIB
    max_priority: int = 100
    max_slots: int | None = None
    side_storage_bytes: int | None = None
    shares: Mapping[str, Share] = field(default_factory=dict)  # of the namespaces that differ
    prices: Prices = field(default_factory=Prices)
    side_grace_seconds: int = 60

    def share_of(self, namespace: str) -> Share:
        return self.shares.get(namespace) or Share(self.max_priority, self.max_slots, self.side_storage_bytes)

    def slots_value_of(self, namespace: str) -> str:
        """The chart's value by which an admin raises the namespace's cap on slots."""
        scope = f"namespaces.{namespace}." if namespace in self.shares else ""
        return f"sideTasks.{scope}maxSlots"

    def capped(self, priority: int, namespace: str) -> int:
        return min(priority, self.share_of(namespace).max_priority)
