"""The slowdown guard: measures what harvesting costs a stage, and rations bubbles to stay in budget.

Now and then an iteration *rests*: no side task runs in it. Each rest is compared with the harvested
iterations on both sides of it, which cancels the trainer's own drift.
"""

import math
import statistics
import zlib
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from freeride_sidecar.stage import Iteration

REST_PERIOD = 32
EAGER_REST_PERIOD = 4  # while the cost of a new task, or of a smaller ration, is unknown
MIN_RATION = 0.05
_EAGER_SAMPLES = 4
_MIN_SAMPLES = 3
_MAX_SAMPLES = 12
_NEIGHBOURS = 3
# Aim below the budget: a single rest is too short to show all of the cost, such as a warmer chip.
_AIM = 0.7


def rests(iteration: int, period: int = REST_PERIOD) -> bool:
    """The same on every node, so a job rests as one; irregular, so it follows no habit of the trainer."""
    offset = zlib.crc32((iteration // REST_PERIOD).to_bytes(9, "little")) % REST_PERIOD
    return (iteration - offset) % period == 0


@dataclass(frozen=True)
class _Sample:
    slowdown: float
    time_increase: float
    job_wide: bool


class Guard:
    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.ration = 1.0  # the part of the bubble time that may be granted
        self.exhausted = False  # over budget even at the smallest ration
        self.slowdown: float | None = None
        self.time_increase: float | None = None
        self._window: deque[tuple[Iteration, bool]] = deque(maxlen=2 * _NEIGHBOURS + 1)
        self._harvested: deque[Iteration] = deque(maxlen=48)
        self._samples: deque[_Sample] = deque(maxlen=_MAX_SAMPLES)
        self._eager = True

    def rests(self, iteration: int) -> bool:
        if math.isinf(self.budget):
            return False
        return rests(iteration, EAGER_REST_PERIOD if self._eager else REST_PERIOD)

    def start_over(self, *, keep_ration: bool) -> None:
        """The side tasks have changed, and with them the cost."""
        self._set_ration(self.ration if keep_ration else 1.0, eager=True)
        self.exhausted = False

    def observe(self, iteration: Iteration, harvested: bool) -> None:
        self._window.append((iteration, harvested))
        if harvested:
            self._harvested.append(iteration)
        sample = self._sample()
        if sample is not None:
            self._samples.append(sample)
            self._eager = self._eager and len(self._samples) < _EAGER_SAMPLES
            if len(self._samples) >= _MIN_SAMPLES:
                self._adjust()

    def _sample(self) -> _Sample | None:
        """Compare the iteration in the middle of the window, if it is a rest between harvested ones."""
        window = list(self._window)
        middle = len(window) - 1 - _NEIGHBOURS
        if middle < 1 or window[middle][1]:
            return None
        rest = window[middle][0]
        pairs = [(window[middle - step], window[middle + step]) for step in range(1, middle + 1)]
        around = [(before, after) for (before, one), (after, other) in pairs if one and other]
        if not around:
            return None
        busy_ns = statistics.median((before.busy_ns + after.busy_ns) / 2 for before, after in around)
        total_ns = statistics.median((before.total_ns + after.total_ns) / 2 for before, after in around)
        return _Sample(busy_ns / rest.busy_ns - 1, total_ns / rest.total_ns - 1, rests(rest.number))

    def _adjust(self) -> None:
        busy_noise = _noise([each.busy_ns for each in self._harvested])
        total_noise = _noise([each.total_ns for each in self._harvested])
        estimates = [
            _estimate([each.slowdown for each in self._samples], busy_noise),
            _estimate([each.time_increase for each in self._samples], total_noise),
        ]
        # Other stages may have harvested through our eager rests, which then understate the time increase.
        job_wide = [each.time_increase for each in self._samples if each.job_wide]
        if len(job_wide) >= _MIN_SAMPLES:
            estimates.append(_estimate(job_wide, total_noise))
        self.slowdown, self.time_increase = estimates[0][0], estimates[-1][0]

        aim, full = self.budget * _AIM, len(self._samples) == _MAX_SAMPLES
        over = [
            cost
            for cost, error in estimates
            if cost - 2.5 * error > aim or (cost > self.budget and cost - (1.5 if full else 2) * error > aim)
        ]
        at_most = max(cost + error for cost, error in estimates)
        if over:
            self.exhausted = self.ration <= MIN_RATION and max(over) > self.budget
            # Much of the cost tends to lie in the last part of a bubble, so cut by less than the excess.
            self._set_ration(self.ration * min(max(math.sqrt(aim / max(over)), 0.4), 0.95), eager=True)
        elif self.ration < 1 and at_most < 0.6 * aim:
            self._set_ration(self.ration * min(math.sqrt(aim / max(at_most, 1e-9)), 1.5), eager=False)
        elif self.ration < 1 and full and all(cost < 0.8 * aim for cost, _ in estimates):
            self._set_ration(self.ration * 1.1, eager=False)

    def _set_ration(self, ration: float, *, eager: bool) -> None:
        self.ration = min(max(ration, MIN_RATION), 1.0)
        self._eager = eager
        self._samples.clear()
        self._window.clear()


def _noise(times_ns: list[int]) -> float:
    """One iteration's relative standard deviation, from successive differences: drift and pauses drop out."""
    return statistics.median(abs(after / before - 1) for before, after in pairwise(times_ns)) / 0.954


def _estimate(samples: list[float], noise: float) -> tuple[float, float]:
    """The cost and its standard error. A median errs 1.25 times as much as a mean; neighbours add 10%."""
    return statistics.median(samples), 1.25 * 1.1 * noise / math.sqrt(len(samples))
