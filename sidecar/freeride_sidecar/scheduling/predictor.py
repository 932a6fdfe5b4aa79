"""Learns how long each of a trainer's waits lasts."""

import statistics
from collections import deque
from dataclasses import dataclass, field

MIN_SAMPLES = 3
MAX_WAITS = 4096
# Below this a wait is scheduling noise, and its coming up short says nothing about the pattern.
_TELLING_NS = 5_000_000
_SURPRISES_TO_RELEARN = 3
# A wait may differ from its usual length by this much through polling, and by this part through the
# slowdown that other stages are allowed.
_JITTER_NS, _DRIFT = 750_000, 0.015


@dataclass
class _History:
    """One wait's recent lengths."""

    recent_ns: deque[int] = field(default_factory=lambda: deque(maxlen=20))
    # A deferred wait cannot be seen to be shorter than its deferral, so only the others can raise it.
    undeferred_ns: deque[int] = field(default_factory=lambda: deque(maxlen=3))
    undisturbed_ns: deque[int] = field(default_factory=lambda: deque(maxlen=9))  # nor with a grant
    expected_ns: int | None = None
    usual_ns: int | None = None  # undisturbed, and only if that hardly varies


class Predictor:
    """The recent and the expected length of each wait, by its key."""

    def __init__(self) -> None:
        self._histories: dict[int, _History] = {}
        self._surprises = 0

    def expect(self, key: int) -> int | None:
        """A length that this wait will very likely reach, or None while it is being learned."""
        history = self._histories.get(key)
        return None if history is None else history.expected_ns

    def expectations(self) -> dict[int, int]:
        return {
            key: each.expected_ns for key, each in self._histories.items() if each.expected_ns is not None
        }

    def lengths_ns(self, key: int) -> list[int]:
        """The recent ones, shortest first."""
        history = self._histories.get(key)
        return [] if history is None else sorted(history.recent_ns)

    def is_uneven(self, key: int) -> bool:
        """Whether it often lasts far longer than can be expected of it."""
        lengths_ns = self.lengths_ns(key)
        return bool(lengths_ns) and lengths_ns[-1 - len(lengths_ns) // 5] > _TELLING_NS + 1.5 * lengths_ns[0]

    def least_ns(self, key: int) -> int:
        """What is expected, less an allowance that is larger if the wait varies, or is little known."""
        lengths_ns, expected_ns = self.lengths_ns(key), self.expect(key)
        if expected_ns is None:
            return 0
        doubt_ns = (lengths_ns[len(lengths_ns) // 2] - expected_ns) * MIN_SAMPLES // len(lengths_ns)
        return max(expected_ns - doubt_ns, 0)

    def excess_ns(self, key: int, length_ns: int) -> int:
        """By how much this outlasts a steady wait's undisturbed length, as it does when a receive is late.

        Neither a deferral nor time slicing can more than double a wait: that is a pause of the peer's.
        """
        history = self._histories.get(key)
        if history is None or history.usual_ns is None:
            return 0
        excess_ns = length_ns - history.usual_ns
        return excess_ns if _tolerance_ns(history.usual_ns) < excess_ns <= history.usual_ns else 0

    def observe(self, key: int, length_ns: int, deferred: bool = False, granted: bool = False) -> None:
        expected_ns = self.expect(key)
        if expected_ns is not None and expected_ns >= _TELLING_NS:
            self._surprises = (
                self._surprises + 1 if length_ns < expected_ns // 2 else max(self._surprises - 1, 0)
            )
        full = len(self._histories) >= MAX_WAITS and key not in self._histories
        if self._surprises >= _SURPRISES_TO_RELEARN or full:
            self._histories.clear()
            self._surprises = 0

        history = self._histories.get(key) or self._histories.setdefault(key, _History())
        history.recent_ns.append(length_ns)
        if not deferred:
            history.undeferred_ns.append(length_ns)
        if not deferred and not granted:
            history.undisturbed_ns.append(length_ns)
            history.usual_ns = _steady_ns(sorted(history.undisturbed_ns))
        if len(history.recent_ns) >= MIN_SAMPLES and history.undeferred_ns:
            # The second shortest, so that one freak does not spoil the next twenty; unless it was the last.
            low_ns = min(sorted(history.recent_ns)[len(history.recent_ns) >= 10], length_ns)
            history.expected_ns = min(low_ns, statistics.median_low(history.undeferred_ns))


def _tolerance_ns(length_ns: int) -> int:
    return max(_JITTER_NS, int(_DRIFT * length_ns))


def _steady_ns(ordered_ns: list[int]) -> int | None:
    """The median, if all but the extremes agree."""
    if len(ordered_ns) < MIN_SAMPLES:
        return None
    median_ns, trim = ordered_ns[len(ordered_ns) // 2], len(ordered_ns) // 4
    return median_ns if ordered_ns[-1 - trim] - ordered_ns[trim] <= _tolerance_ns(median_ns) else None
