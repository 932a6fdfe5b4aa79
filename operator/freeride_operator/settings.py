"""What the cluster's admin decides."""

from dataclasses import dataclass, field

from freeride_api.fields import Json
from freeride_api.names import Backend
from freeride_api.quantity import GIB
from freeride_api.savings import Prices

SWITCHED_OFF = "harvesting is switched off for the whole cluster"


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
    prices: Prices = field(default_factory=Prices)
    side_grace_seconds: int = 60

    def capped(self, priority: int) -> int:
        return min(priority, self.max_priority)
