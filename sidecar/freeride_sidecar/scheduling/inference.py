"""Infers how long an uneven wait will last from the stage's own work earlier in the iteration.

A micro-batch that took long here takes long on the other stages too. So a wait cannot end sooner than some
multiple of that work's length after the work did, and the least multiple that was seen stands for it.
"""

from collections import deque
from dataclasses import dataclass, field

_LEAST_SAMPLES, _SAMPLES = 8, 40
_DOUBT = 24  # over the number of samples: the part of their lowest quarter's spread to stay below them
_LOOK_BACK = 12
_SHORTEST_WORK_NS = 1_000_000
_MAX_WAITS = 256


@dataclass(frozen=True, slots=True)
class _Work:
    """What the stage computed between two waits."""

    key: int  # of the wait that followed
    end_ns: int
    length_ns: int


@dataclass
class _Relation:
    """How one wait's end has followed one piece of work."""

    multiples: deque[float] = field(default_factory=lambda: deque(maxlen=_SAMPLES))
    lengths_ns: deque[int] = field(default_factory=lambda: deque(maxlen=_SAMPLES))

    def earliest_end_ns(self, work: _Work) -> int:
        ordered = sorted(self.multiples)
        multiple = ordered[0] - _DOUBT / len(ordered) * (ordered[len(ordered) // 4] - ordered[0])
        longest_ns = max(self.lengths_ns)
        if work.length_ns > 1.25 * longest_ns:  # more likely a pause of this stage's own
            return 0
        return work.end_ns + int(multiple * min(work.length_ns, longest_ns))


class Inference:
    """One training process's work in this iteration, and how its uneven waits have followed from that."""

    def __init__(self) -> None:
        self._work: deque[_Work] = deque(maxlen=_LOOK_BACK)
        self._relations: dict[int, dict[int, _Relation]] = {}  # by the keys of the wait and of the work

    def begin_iteration(self) -> None:
        self._work.clear()

    def add_work(self, key: int, end_ns: int, length_ns: int) -> None:
        """The stage has computed for this long, up to the wait `key`."""
        if length_ns >= _SHORTEST_WORK_NS:
            self._work.append(_Work(key, end_ns, length_ns))

    def earliest_end_ns(self, key: int) -> int | None:
        """Of the wait that is opening, or None while that is being learned."""
        relations = self._relations.get(key, {})
        known = [(relations[work.key], work) for work in self._work if work.key in relations]
        ends_ns = [
            each.earliest_end_ns(work) for each, work in known if len(each.multiples) >= _LEAST_SAMPLES
        ]
        return max(ends_ns, default=None)

    def observe(self, key: int, end_ns: int) -> None:
        if key not in self._relations and len(self._relations) >= _MAX_WAITS:
            return
        earlier = self._relations.get(key, {})
        relations = self._relations[key] = {w.key: earlier.get(w.key) or _Relation() for w in self._work}
        for work in self._work:
            relations[work.key].multiples.append((end_ns - work.end_ns) / work.length_ns)
            relations[work.key].lengths_ns.append(work.length_ns)
