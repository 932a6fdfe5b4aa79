"""Where one device's time went."""

import statistics
from collections import Counter, deque

from freeride_api.states import Unharvested
from freeride_sidecar.model import BubbleSnapshot
from freeride_sidecar.scheduling.stage import Marker

_NOTABLE_NS = 1_000_000
_MAX_LISTED = 64
_MAX_SPANS = 4096


class Accounts:
    """Totals of training, bubble and harvested time, and the latest iterations' bubbles."""

    def __init__(self) -> None:
        self.iterations = 0
        self.training_ns = 0
        self.harvested_ns = 0
        self.resume_latencies_ns: deque[int] = deque(maxlen=256)
        self.spans: deque[tuple[str, str, int, int]] = deque(maxlen=_MAX_SPANS)  # kind, name, start, end
        self._bubble_ns: Counter[Unharvested] = Counter()
        self._current: dict[tuple[int, str], int] = {}
        self._current_ns = 0
        self._recent: deque[tuple[int, int, dict[tuple[int, str], int]]] = deque(maxlen=15)

    def add_bubble(self, opening: Marker, closed_ns: int, cause: Unharvested) -> None:
        """`cause` is what kept the part of it that was not harvested from being."""
        length_ns = max(closed_ns - opening.at_ns, 0)
        self._bubble_ns[cause] += length_ns
        self._current_ns += length_ns
        if length_ns >= _NOTABLE_NS:
            self.spans.append(("bubble", opening.kind, opening.at_ns, closed_ns))
            if len(self._current) < _MAX_LISTED:
                self._current[opening.key, opening.kind] = length_ns

    def end_iteration(self, total_ns: int | None) -> None:
        """Without a length, the iteration was only seen in part."""
        if total_ns is not None:
            self.iterations += 1
            self.training_ns += total_ns
            self._recent.append((total_ns, self._current_ns, self._current))
        self._current, self._current_ns = {}, 0

    @property
    def bubble_ns(self) -> int:
        return self._bubble_ns.total()

    def unharvested_seconds(self) -> dict[Unharvested, float]:
        left = self._bubble_ns.copy()
        left[Unharvested.OVERHEAD] = max(left[Unharvested.OVERHEAD] - self.harvested_ns, 0)
        return {cause: left[cause] / 1e9 for cause in Unharvested}

    def iteration_seconds(self) -> float | None:
        return statistics.median(total for total, _, _ in self._recent) / 1e9 if self._recent else None

    def bubble_share(self) -> float:
        shares = [min(bubble_ns / total_ns, 1) for total_ns, bubble_ns, _ in self._recent]
        return statistics.median(shares) if shares else 0.0

    def bubbles(self) -> tuple[BubbleSnapshot, ...]:
        """A typical iteration's bubbles, in order."""
        iteration_seconds = self.iteration_seconds()
        if iteration_seconds is None:
            return ()
        typical = [
            (kind, statistics.median(lengths.get((key, kind), 0) for _, _, lengths in self._recent) / 1e9)
            for key, kind in self._recent[-1][2]
        ]
        return tuple(BubbleSnapshot(kind, s, s / iteration_seconds) for kind, s in typical if s)
