"""Whether a task with a deadline needs a device of its own now.

A paid second gains most while there are no bubbles, so that is when a task pays for what bubbles will not do.
While it has bubbles it keeps them for as long as a device could still meet the deadline.
"""

from dataclasses import dataclass
from enum import Enum, auto

# By how much a device may prove slower than was measured on one, or inferred from work in bubbles.
_DOUBT_MEASURED, _DOUBT_INFERRED, _DOUBT_OF_BUBBLES = 0.03, 0.15, 0.1
# The speed in bubbles, against that on a device, of a task that has yet to run in any.
_USUAL_SHARE = 0.3
# A device is given up, without bubbles to go to, only for a wait that is worth this many moves.
_WORTHWHILE_MOVES = 6
# Of its time, a task of unknown length waits this much for bubbles, and runs this much in them.
_BRIEF_WAIT, _WAIT_FOR_TRAINER, _BLIND_RUN = 0.01, 0.1, 0.5


class Place(Enum):
    """Where an index is."""

    NOWHERE = auto()
    BUBBLES = auto()
    OWN_DEVICE = auto()


@dataclass(frozen=True)
class Outlook:
    """What is known of a task's chances. All times are in seconds."""

    allowed: float  # from its creation to its deadline
    left: float  # from now to its deadline
    move: float  # to checkpoint, and to start again elsewhere
    on_device: float | None = None  # for the rest of the work, if it moved now
    in_bubbles: float | None = None  # likewise, in bubbles such as it last had
    measured: bool = False  # `on_device` comes from a run on one
    resumable: bool = True  # a move keeps its work
    trainer_starting: bool = False

    @property
    def slack(self) -> float:
        """How much longer it could do nothing, and still be safe on a device."""
        if self.on_device is None:
            return self.left - self.allowed * (1 - _BLIND_RUN)
        doubt = _DOUBT_MEASURED if self.measured else _DOUBT_INFERRED
        return self.left - self.on_device * (1 + doubt) - self.move


def needs_device(outlook: Outlook, place: Place, *, offered: bool) -> bool:
    """`offered` is whether there are bubbles for it now."""
    work, move, slack = outlook.on_device, outlook.move, outlook.slack
    if work is None:
        patience = outlook.allowed * (_WAIT_FOR_TRAINER if outlook.trainer_starting else _BRIEF_WAIT)
        waited = outlook.allowed - outlook.left >= patience
        return place is Place.OWN_DEVICE or slack <= 0 or (waited and not offered)
    in_bubbles = outlook.in_bubbles or work / _USUAL_SHARE
    share = min(work / in_bubbles, 0.9) if work else _USUAL_SHARE
    if offered and place is Place.OWN_DEVICE:
        saving = min(work, (slack - 2 * move) * share / (1 - share))
        return saving < 2 * move
    if offered:
        in_time = outlook.resumable and in_bubbles * (1 + _DOUBT_OF_BUBBLES) <= outlook.left
        urgent = slack <= (move if place is Place.NOWHERE else 0)
        return urgent and not in_time and in_bubbles > work
    # What bubbles could not do even if they came back at once, and stayed.
    shortfall = work - share * outlook.left
    if place is Place.OWN_DEVICE:
        return min(slack, work, -shortfall) < _WORTHWHILE_MOVES * move
    return slack <= 0 or (shortfall > 0 and not outlook.trainer_starting)
