"""How fast work goes, and when it will end. Standard library only."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_LEAST_SECONDS = 3
# A rate reflects about the last third of the work's age, so that a slow start is soon forgotten.
_MEMORY_SHARE, _SHORTEST_MEMORY_SECONDS, _LONGEST_MEMORY_SECONDS = 1 / 3, 5, 600


@dataclass(frozen=True)
class Pace:
    """The recent rate of a count, such as of steps, as two sums in which older readings weigh less."""

    at: float  # the time of the latest reading, in seconds on any clock
    done: float  # the count then
    age: float = 0  # seconds since the first reading
    seconds: float = 0
    gained: float = 0

    @property
    def rate(self) -> float | None:
        """In a second. None until there are enough readings to tell."""
        return self.gained / self.seconds if self.age >= _LEAST_SECONDS and self.gained > 0 else None


def observe(pace: Pace | None, now: float, done: float) -> Pace:
    """The pace after one more reading. Give the first once work has begun. A count that falls begins anew."""
    if pace is None or done < pace.done or now < pace.at:
        return Pace(now, done)
    if now == pace.at:
        return pace
    elapsed = now - pace.at
    age = pace.age + elapsed
    memory = min(max(age * _MEMORY_SHARE, _SHORTEST_MEMORY_SECONDS), _LONGEST_MEMORY_SECONDS)
    kept = math.exp(-elapsed / memory)
    return Pace(now, done, age, pace.seconds * kept + elapsed, pace.gained * kept + done - pace.done)


def seconds_left(pace: Pace | None, total: float = 1) -> float | None:
    """From the latest reading, until the count reaches the total."""
    return max(total - pace.done, 0) / pace.rate if pace and pace.rate else None


def fraction_done(completions: int, ended: int, begun: Iterable[float]) -> float:
    """Of a sweep, from the indexes that have ended for good, and the fractions of the others."""
    return min((ended + sum(min(fraction, 1) for fraction in begun)) / completions, 1)


def sweep_seconds(workers: Sequence[tuple[float, float]], queued: int) -> float:
    """Until all is done, when each queued index goes to the first worker that is free.

    A worker is the seconds until its present index ends, and the seconds that it takes for another.
    """
    free = [(busy, max(each, 1e-3)) for busy, each in workers]
    # Of a long queue, most is dealt out at once: all that is begun before a time that cannot be the end.
    until = (queued - len(free)) / sum(1 / each for _, each in free)
    counts = [max(math.ceil((until - busy) / each), 0) for busy, each in free]
    free = sorted((busy + count * each, each) for (busy, each), count in zip(free, counts, strict=True))
    for _ in range(queued - sum(counts)):
        heapq.heapreplace(free, (free[0][0] + free[0][1], free[0][1]))
    return max(busy for busy, _ in free)


def format_seconds(seconds: float) -> str:
    """As kubectl writes an age, such as `45s`, `4m10s` or `2d3h`."""
    whole = math.ceil(seconds)
    for size, unit, smaller_size, smaller in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            rest = whole % size // smaller_size
            return f"{whole // size}{unit}" + (f"{rest}{smaller}" if rest else "")
    return f"{whole}s"
