"""What to do for a trainer whose allocation has failed."""

from dataclasses import dataclass
from enum import Enum, auto

from freeride_sidecar.scheduling.memory import Memory

# The driver needs a little more than was asked for, and an MPS server ends with its last client.
_OVERHEAD_BYTES, _OVERHEAD_PART = 64 << 20, 256
_TRIES = 3


class Step(Enum):
    """The sidecar's next one."""

    WAIT = auto()  # for memory that is on its way
    RETRY = auto()
    PARK = auto()  # all that can be
    KILL = auto()  # one task
    GIVE_UP = auto()  # the allocation would fail without side tasks too


@dataclass(frozen=True)
class Recall:
    """One failed allocation, and how its device stands."""

    wanted_bytes: int  # 0 if unknown
    tries: int
    memory: Memory
    side_bytes: int
    fresh: bool  # the memory was read after the question came
    released: bool  # side tasks have given memory back since the failure
    releasing: bool
    can_park: bool  # some task that is on the device
    can_kill: bool

    @property
    def could_succeed(self) -> bool:
        """The total and the processes are read at different moments, so either may say so."""
        memory = self.memory
        alone_bytes = memory.total_bytes - memory.trainer_bytes - memory.other_bytes
        by_trainer = memory.trainer_bytes > 0 and self.wanted_bytes <= alone_bytes
        return by_trainer or self.wanted_bytes <= memory.free_bytes + self.side_bytes + _OVERHEAD_BYTES


def next_step(recall: Recall) -> Step:
    if recall.can_park and recall.could_succeed:
        return Step.PARK
    if recall.releasing or not recall.fresh:
        return Step.WAIT
    if not recall.could_succeed:
        return Step.GIVE_UP
    if recall.released:
        return Step.RETRY
    wanted_bytes = recall.wanted_bytes
    needs_bytes = wanted_bytes + wanted_bytes // _OVERHEAD_PART + _OVERHEAD_BYTES
    if wanted_bytes and needs_bytes <= recall.memory.free_bytes:  # then it may have another cause
        return Step.RETRY if recall.tries < _TRIES else Step.GIVE_UP
    return Step.KILL if recall.can_kill else Step.GIVE_UP
