"""The account of a trainer's late wake-ups, which are measured one by one and need no iterations."""

import statistics
from collections import deque

NEVER = 1 << 62
_RECENT = 16
# The allowance of so much training: below the first, waits have a price; no more than the second is saved.
_RESERVE_NS, _MOST_CREDIT_NS = 3_000_000_000, 10_000_000_000
_MOST_PATIENCE = 500  # in usual delays
_MEMORY_NS = 30_000_000_000  # of the slowdown that is reported


class WakeUps:
    """Time that side tasks made the trainer wake late, against the time allowed for that."""

    def __init__(self) -> None:
        self._balance_ns = self._reserve_ns = 0.0
        self._recent: deque[tuple[int, int]] = deque(maxlen=_RECENT)  # how late, after how long a grant
        self._usual_ns = 0.0
        self._busy_ns = self._late_ns = 0.0  # lately

    @property
    def slowdown(self) -> float | None:
        return self._late_ns / self._busy_ns if self._recent and self._busy_ns else None

    @property
    def patience_ns(self) -> int:
        """How long a wait must be to be worth a wake-up. As the account drains, short waits go first."""
        if self._balance_ns < 0:
            return NEVER
        if self._balance_ns >= self._reserve_ns:
            return 0
        return int(self._usual_ns * _MOST_PATIENCE ** (1 - self._balance_ns / self._reserve_ns))

    @property
    def unchecked(self) -> bool:
        """Whether the debt has gone on growing, though no wait has been worth a wake-up."""
        return self._balance_ns < -self._reserve_ns

    def earn(self, busy_ns: int, allowed: float) -> None:
        self._reserve_ns = allowed * _RESERVE_NS
        self._balance_ns = min(self._balance_ns + allowed * busy_ns, allowed * _MOST_CREDIT_NS)
        kept = _MEMORY_NS / (_MEMORY_NS + busy_ns)
        self._busy_ns, self._late_ns = self._busy_ns * kept + busy_ns, self._late_ns * kept

    def charge(self, late_ns: int, granted_ns: int) -> None:
        self._balance_ns -= late_ns
        self._late_ns += late_ns
        self._recent.append((late_ns, granted_ns))
        if late_ns:
            self._usual_ns = statistics.median_low(late for late, _ in self._recent if late)

    def forgo_savings(self) -> None:
        self._balance_ns = min(self._balance_ns, self._reserve_ns)

    def delay_ratio(self) -> float:
        """The delay for each second granted, in a typical recent wait; 0 until there are a few."""
        ratios = [late / max(granted, 1) for late, granted in self._recent]
        return statistics.median_low(ratios) if len(ratios) >= 4 else 0.0

    def start_over(self) -> None:
        """Forgets the side tasks, and keeps the balance."""
        self._recent.clear()
        self._usual_ns = self._busy_ns = self._late_ns = 0.0
