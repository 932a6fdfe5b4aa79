"""Learns how long each of one training process's waits lasts."""

import statistics
from collections import deque
from dataclasses import dataclass, field

MIN_SAMPLES = 3
MAX_WAITS = 4096
# Below this a wait is scheduling noise, and its coming up short says nothing about the pattern.
_TELLING_NS = 5_000_000
_SURPRISES_TO_RELEARN = 3


@dataclass
class _History:
    """One wait's recent lengths."""

    recent_ns: deque[int] = field(default_factory=lambda: deque(maxlen=20))
    # A deferred wait cannot be seen to be shorter than its deferral, so only the others can raise it.
    undeferred_ns: deque[int] = field(default_factory=lambda: deque(maxlen=3))
    expected_ns: int | None = None


class Predictor:
    """The expected length of each wait, by its key."""

    def __init__(self) -> None:
        self._histories: dict[int, _History] = {}
        self._seen: set[int] = set()
        self._surprises = 0
        self._trusted = False

    def expect(self, key: int) -> int | None:
        """A length that this wait will very likely reach, or None while it is being learned."""
        if key not in self._seen:
            if self._trusted or len(self._seen) >= MAX_WAITS:
                self._relearn()
            self._seen.add(key)
        history = self._histories.get(key)
        return None if history is None else history.expected_ns

    def expectations(self) -> dict[int, int]:
        return {
            key: each.expected_ns for key, each in self._histories.items() if each.expected_ns is not None
        }

    def observe(self, key: int, length_ns: int, deferred: bool = False) -> None:
        expected_ns = self.expect(key)
        if expected_ns is not None and expected_ns >= _TELLING_NS:
            self._surprises = (
                self._surprises + 1 if length_ns < expected_ns // 2 else max(self._surprises - 1, 0)
            )
            if self._surprises >= _SURPRISES_TO_RELEARN:
                self._relearn()

        history = self._histories.setdefault(key, _History())
        history.recent_ns.append(length_ns)
        if not deferred:
            history.undeferred_ns.append(length_ns)
        if len(history.recent_ns) >= MIN_SAMPLES and history.undeferred_ns:
            # The second shortest, so that one freak does not spoil the next twenty; unless it was the last.
            low_ns = min(sorted(history.recent_ns)[len(history.recent_ns) >= 10], length_ns)
            history.expected_ns = min(low_ns, statistics.median_low(history.undeferred_ns))
            self._trusted = True

    def _relearn(self) -> None:
        self._histories.clear()
        if len(self._seen) >= MAX_WAITS:
            self._seen.clear()
        self._surprises = 0
        self._trusted = False
