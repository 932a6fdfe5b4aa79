"""The account of a trainer's late wake-ups, which are measured one by one and need no iterations."""

import statistics
from collections import deque

NEVER = 1 << 62
_RECENT = 16
_MOST_CREDIT_NS = 20_000_000_000  # of training: what was saved long ago excuses no burst now
_RESERVE, _MOST_PATIENCE = 8, 20  # in usual delays


class WakeUps:
    """Time that side tasks made the trainer wake late, against the time allowed for that."""

    def __init__(self) -> None:
        self._balance_ns = 0.0
        self._recent: deque[tuple[int, int]] = deque(maxlen=_RECENT)  # how late, after how long a grant
        self._usual_ns = 0.0
        self._busy_ns = self._late_ns = 0.0  # lately

    @property
    def slowdown(self) -> float | None:
        return self._late_ns / self._busy_ns if self._recent and self._busy_ns else None

    @property
    def patience_ns(self) -> int:
        """How old a wait must be to be worth a wake-up. As the account drains, short waits go first."""
        if self._balance_ns < self._usual_ns:
            return NEVER
        return int(_MOST_PATIENCE * max(self._usual_ns - self._balance_ns / _RESERVE, 0))

    def earn(self, busy_ns: int, allowed: float) -> None:
        most_ns = max(allowed * _MOST_CREDIT_NS, _RESERVE * self._usual_ns)
        self._balance_ns = min(self._balance_ns + allowed * busy_ns, most_ns)
        kept = _MOST_CREDIT_NS / (_MOST_CREDIT_NS + busy_ns / 3)
        self._busy_ns, self._late_ns = self._busy_ns * kept + busy_ns, self._late_ns * kept

    def charge(self, late_ns: int, granted_ns: int) -> None:
        self._balance_ns -= late_ns
        self._late_ns += late_ns
        self._recent.append((late_ns, granted_ns))
        self._usual_ns = statistics.fmean(late for late, _ in self._recent)

    def price(self) -> float:
        """The delay for each second granted, in a typical one of the latest waits; 0 until there are a few."""
        prices = [late / max(granted, 1) for late, granted in self._recent]
        return statistics.median_low(prices) if len(prices) >= 4 else 0.0

    def start_over(self) -> None:
        """Forgets the side tasks, and keeps the balance."""
        self._recent.clear()
        self._usual_ns = self._busy_ns = self._late_ns = 0.0
