"""The trainers that the benchmark runs side tasks beside."""

import sys
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from freeride_api.quantity import format_bytes
from freeride_api.states import Waits


class TrainerName(StrEnum):
    """A kind of idle time, by the trainer that has it."""

    PIPELINE = "pipeline"
    UNEVEN = "uneven"
    STALLS = "stalls"
    ROLLOUTS = "rollouts"
    LENDING = "lending"


@dataclass(frozen=True)
class Pipeline:
    """The shape of the modelled pipeline, and which of its stages is real."""

    waits: ClassVar[Waits] = Waits.PIPELINE

    stage: int = 1
    stages: int = 4
    micro_batches: int = 4
    layers: int | None = None
    width: int | None = None
    jitter: float = 0.0
    nccl_receive: bool = False
    uneven: bool = False

    def command(self) -> list[str]:
        return _command("modelled_stage", self)

    def __str__(self) -> str:
        return (
            f"stage {self.stage} of {self.stages} is real and its neighbours are modelled; "
            f"1F1B, {self.micro_batches} {'uneven ' * self.uneven}micro-batches"
        )


@dataclass(frozen=True)
class Waiting:
    """A trainer without the SDK, and the seconds for which it computes and waits in turn."""

    waits: ClassVar[Waits] = Waits.ALL
    stage: ClassVar[int] = 0
    nccl_receive: ClassVar[bool] = False

    compute: float
    wait: tuple[float, float]
    layers: int | None = None
    width: int | None = None
    peak_bytes: int | None = None  # what it holds while it computes; it frees all that it can for each wait

    def command(self) -> list[str]:
        return _command("waiting_trainer", self)

    def __str__(self) -> str:
        shortest, longest = self.wait
        wait = f"{shortest:g}" if shortest == longest else f"{shortest:g} to {longest:g}"
        held = f" in {format_bytes(self.peak_bytes)}, frees most of that" if self.peak_bytes else ""
        return f"no SDK; it computes for {self.compute:g} s{held}, then sleeps for {wait} s"


WAITING = {
    TrainerName.STALLS: Waiting(0.3, (0.02, 0.5)),
    TrainerName.ROLLOUTS: Waiting(5, (3, 8)),
    TrainerName.LENDING: Waiting(5, (30, 30)),
}
LENDING_PEAK = 0.9  # of the device
# The even stage's parameters and speed in half the memory, which leaves room for the longest micro-batches.
UNEVEN_LAYERS, UNEVEN_WIDTH = 3, 5120


def _command(module: str, trainer: Pipeline | Waiting) -> list[str]:
    command = [sys.executable, "-m", f"freeride_workloads.{module}"]
    for name, value in vars(trainer).items():
        if value is not None and value is not False:
            values = () if value is True else value if isinstance(value, tuple) else (value,)
            command += [f"--{name.replace('_', '-')}", *map(str, values)]
    return command
