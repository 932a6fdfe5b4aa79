"""What harvesting costs and saves. Standard library only."""

import math
from dataclasses import dataclass

HOURS_A_MONTH = 730


@dataclass(frozen=True)
class Prices:
    """For one hour of one device, in any one currency."""

    training_per_hour: float = 2.0
    side_per_hour: float = 2.0  # the device that the side work would otherwise rent

    def __post_init__(self) -> None:
        if not 0 < self.training_per_hour < math.inf:
            raise ValueError(f"the training price is {self.training_per_hour}; it must be above 0")
        if not 0 <= self.side_per_hour < math.inf:
            raise ValueError(f"the side price is {self.side_per_hour}; it must be 0 or more")

    def __str__(self) -> str:
        return f"training at {self.training_per_hour:g} and side work at {self.side_per_hour:g} a device-hour"


def cost_saving(prices: Prices, *, side_seconds: float, device_seconds: float, time_increase: float) -> float:
    """S: the price of the side work, less that of the extra training time, over that of training alone.

    `side_seconds` is how long the side work would take on a device of its own. `device_seconds` is how
    long training ran beside it, summed over all of the job's devices. Side work cannot speed training
    up, so a negative `time_increase` is noise, and saves nothing.
    """
    time_increase = max(time_increase, 0)
    alone = prices.training_per_hour * device_seconds / (1 + time_increase)
    return prices.side_per_hour * side_seconds / alone - time_increase
