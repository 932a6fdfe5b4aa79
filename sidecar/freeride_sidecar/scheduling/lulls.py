"""When a side task may borrow memory from below the trainer's peak.

A *lull* is a time in which the trainer has freed much of its memory, as between the phases of reinforcement
learning, or between two evaluations.
"""

import math
import statistics
from collections import deque
from dataclasses import dataclass

_GIB = 1 << 30
_MOVE_NS_A_GIB, _MOVE_NS = 30_000_000, 5_000_000
_WORTH = 8  # a loan lasts at least this many moves
_MARGIN_NS = 400_000_000  # readings time a lull's two ends only roughly
_REMEMBERED = 8


def move_ns(size_bytes: int) -> int:
    """How long so much takes to park, or to return."""
    return _MOVE_NS + size_bytes * _MOVE_NS_A_GIB // _GIB


@dataclass(frozen=True)
class Lull:
    """One lull, or so much of it as has passed."""

    length_ns: int
    usual_bytes: int  # what the trainer held in it, on average
    depth_bytes: int


@dataclass(frozen=True)
class Outlook:
    """The present lull, if there is one, and the latest that were about as deep."""

    present: Lull | None = None
    past: tuple[Lull, ...] = ()

    def lets_keep(self, size_bytes: int) -> bool:
        """A borrower is parked just before the trainer is expected to want the memory."""
        if self.present is None:
            return False
        shortest_ns, margin_ns = self._shortest_ns, min(_MARGIN_NS, self._shortest_ns // 10)
        early_ns = shortest_ns - self.present.length_ns
        return not (self.past and -margin_ns < early_ns < move_ns(size_bytes) * 5 // 4 + margin_ns)

    def lets_borrow(self, size_bytes: int, budget: float) -> bool:
        """A loan must end in good time, or last so long that the budget pays for both of its moves."""
        if self.present is None or not self.lets_keep(size_bytes):
            return False
        age_ns, cost_ns = self.present.length_ns, move_ns(size_bytes)
        if self._shortest_ns - _MARGIN_NS - age_ns >= _WORTH * cost_ns:
            return True
        longer = [each.length_ns - age_ns for each in self.past if each.length_ns > age_ns]
        return max(statistics.median_low(longer or [age_ns]), 1) * budget >= 2 * cost_ns

    def lendable(self, budget: float) -> list[tuple[int, int]]:
        """What the trainer holds in the last lull and in this, each with the largest loan worth making."""
        offers = []
        if self.past:
            usual_ns = statistics.median_low(each.length_ns for each in self.past)
            longest_move_ns = max((self._shortest_ns - 2 * _MARGIN_NS) / _WORTH, usual_ns * budget / 2)
            offers.append((self.past[-1].usual_bytes, _movable_bytes(longest_move_ns)))
        if self.present is not None:
            longest_move_ns = max(self.present.length_ns, 1) * budget / 2
            offers.append((self.present.usual_bytes, _movable_bytes(longest_move_ns)))
        return offers

    @property
    def _shortest_ns(self) -> int:
        return min((each.length_ns for each in self.past), default=0)


def _movable_bytes(time_ns: float) -> int:
    return 1 << 62 if math.isinf(time_ns) else max(int((time_ns - _MOVE_NS) / _MOVE_NS_A_GIB * _GIB), 0)


class Lulls:
    """Finds lulls in readings. One begins with a fall, and ends once half of that has been taken again."""

    def __init__(self, total_bytes: int) -> None:
        self.outlook = Outlook()
        self._least_fall_bytes = total_bytes // 64
        self._top_bytes = self._floor_bytes = self._byte_ns = self._seen_ns = 0
        self._since_ns: int | None = None
        self._past: deque[Lull] = deque(maxlen=_REMEMBERED)

    def see(self, trainer_bytes: int, now_ns: int) -> None:
        present = None
        if self._since_ns is not None:
            self._floor_bytes = min(self._floor_bytes, trainer_bytes)
            ended = trainer_bytes > (self._floor_bytes + self._top_bytes) // 2
            self._byte_ns += (self._floor_bytes if ended else trainer_bytes) * (now_ns - self._seen_ns)
            length_ns = max(now_ns - self._since_ns, 1)
            present = Lull(length_ns, self._byte_ns // length_ns, self._top_bytes - self._floor_bytes)
            if ended:
                self._remember(present)
                present, self._since_ns, self._top_bytes = None, None, trainer_bytes
        elif trainer_bytes < self._top_bytes - self._least_fall_bytes:
            self._since_ns, self._floor_bytes, self._byte_ns = now_ns, trainer_bytes, 0
            present = Lull(0, trainer_bytes, self._top_bytes - trainer_bytes)
        else:
            self._top_bytes = max(self._top_bytes, trainer_bytes)
        self._seen_ns, self.outlook = now_ns, Outlook(present, tuple(self._past))

    def _remember(self, lull: Lull) -> None:
        """The ripples of a busy trainer say nothing of its long waits."""
        both = [*self._past, lull]
        least_bytes = max(each.depth_bytes for each in both) // 2
        self._past = deque((each for each in both if each.depth_bytes >= least_bytes), maxlen=_REMEMBERED)
