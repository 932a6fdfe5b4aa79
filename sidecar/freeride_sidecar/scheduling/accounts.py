"""Where one device's time went."""

import statistics
from collections import Counter, deque

from freeride_api.states import Overhead, Unharvested
from freeride_sidecar.model import BubbleSnapshot
from freeride_sidecar.scheduling.bubble import Bubble
from freeride_sidecar.scheduling.ranks import IDLE

Use = Unharvested | Overhead  # granted time is `Overhead.UNUSED`, until a side task reports work in it

_NOTABLE_NS = 1_000_000
_MAX_LISTED = 64
_MAX_SPANS = 4096
_WINDOW_NS = 120_000_000_000
_COLD_ITERATIONS = 3  # whose waits may be for another stage's compiler


class _Window:
    """A trainer's last minutes, in which rare waits count too. Older time fades by halves."""

    def __init__(self) -> None:
        self.total_ns = self.bubble_ns = 0.0
        self._idle: dict[int, tuple[float, float]] = {}  # by the order of their length: how many, how long

    def add_time(self, length_ns: int, bubble_ns: int) -> None:
        self.total_ns += length_ns
        self.bubble_ns += min(bubble_ns, length_ns)

    def add_idle(self, length_ns: int) -> None:
        order = length_ns.bit_length() // 2
        count, total_ns = self._idle.get(order, (0, 0))
        self._idle[order] = count + 1, total_ns + length_ns

    def fade(self) -> None:
        if self.total_ns > _WINDOW_NS:
            self.total_ns, self.bubble_ns = self.total_ns / 2, self.bubble_ns / 2
            self._idle = {o: (n / 2, ns / 2) for o, (n, ns) in self._idle.items() if ns > _NOTABLE_NS}

    def idle_bubbles(self) -> list[BubbleSnapshot]:
        return [
            BubbleSnapshot(IDLE, total_ns / count / 1e9, min(total_ns / self.total_ns, 1))
            for _, (count, total_ns) in sorted(self._idle.items())
            if self.total_ns
        ]


class Accounts:
    """Totals of training, bubble and harvested time, and the latest bubbles."""

    def __init__(self) -> None:
        self.observed = False  # then training is timed by the clock, and not in whole iterations
        self.iterations = 0
        self.training_ns = 0
        self.harvested_ns = 0
        self.late_ns = 0  # the trainer's wake-up delays
        self.resume_latencies_ns: deque[int] = deque(maxlen=256)
        self.spans: deque[tuple[str, str, int, int]] = deque(maxlen=_MAX_SPANS)  # kind, name, start, end
        self._bubble_ns: Counter[Use] = Counter()
        self._current: dict[tuple[int, str], int] = {}
        self._current_ns = 0
        self._recent: deque[tuple[int, int, dict[tuple[int, str], int]]] = deque(maxlen=15)
        self._window = _Window()

    def add_time(self, length_ns: int, use: Use | None) -> None:
        """A stretch of a bubble, or without a `use`, of the trainer's work."""
        if use is not None:
            self._bubble_ns[use] += length_ns
        if self.observed:
            self.training_ns += length_ns
            self._window.add_time(length_ns, 0 if use is None else length_ns)
            if use is None:  # never in a bubble, whose whole length has yet to be entered
                self._window.fade()

    def add_bubble(self, bubble: Bubble, length_ns: int) -> None:
        opening = bubble.opening
        self._current_ns += length_ns
        if length_ns < _NOTABLE_NS:
            return
        self.spans.append(("bubble", opening.kind, opening.at_ns, opening.at_ns + length_ns))
        if bubble.idle:
            self._window.add_idle(length_ns)
        elif len(self._current) < _MAX_LISTED:
            self._current[opening.key, opening.kind] = length_ns

    def end_iteration(self, total_ns: int | None) -> None:
        """Without a length, the iteration was only seen in part."""
        if total_ns is not None:
            self.iterations += 1
            self.training_ns += 0 if self.observed else total_ns
            self._recent.append((total_ns, self._current_ns, self._current))
            if not self.observed and self.iterations > _COLD_ITERATIONS:
                self._window.add_time(total_ns, self._current_ns)
                self._window.fade()
        self._current, self._current_ns = {}, 0

    @property
    def bubble_ns(self) -> int:
        return self._bubble_ns.total()

    def overhead_seconds(self) -> dict[Overhead, float]:
        left = self._bubble_ns.copy()
        left[Overhead.UNUSED] = max(left[Overhead.UNUSED] - self.harvested_ns, 0)
        return {part: left[part] / 1e9 for part in Overhead}

    def unharvested_seconds(self) -> dict[Unharvested, float]:
        seconds = {cause: self._bubble_ns[cause] / 1e9 for cause in Unharvested}
        return seconds | {Unharvested.OVERHEAD: sum(self.overhead_seconds().values())}

    def iteration_seconds(self) -> float | None:
        return statistics.median(total for total, _, _ in self._recent) / 1e9 if self._recent else None

    def bubble_share(self) -> float:
        if self._window.total_ns:
            return self._window.bubble_ns / self._window.total_ns
        shares = [min(bubble_ns / total_ns, 1) for total_ns, bubble_ns, _ in self._recent]
        return statistics.median(shares) if shares else 0.0

    def bubbles(self) -> tuple[BubbleSnapshot, ...]:
        """A typical iteration's bubbles, in order; then the idle waits, those of like length as one."""
        return (*self._typical_bubbles(), *self._window.idle_bubbles())

    def _typical_bubbles(self) -> list[BubbleSnapshot]:
        iteration_seconds = self.iteration_seconds()
        if iteration_seconds is None:
            return []
        typical = [
            (kind, statistics.median(lengths.get((key, kind), 0) for _, _, lengths in self._recent) / 1e9)
            for key, kind in self._recent[-1][2]
        ]
        return [BubbleSnapshot(kind, s, s / iteration_seconds) for kind, s in typical if s]
