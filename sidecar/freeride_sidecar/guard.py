"""The slowdown guard: measures what harvesting costs a stage, and rations bubbles to stay in budget.

Now and then an iteration *rests*: no side task runs in it. Each rest is compared with the harvested
iterations on both sides of it, which cancels the trainer's own drift. One such sample is about as noisy as
the budget is large, so a Kalman filter pools them, taking the cost to be proportional to the ration.
"""

import math
import statistics
import zlib
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from freeride_sidecar.stage import Iteration

REST_PERIOD = 32
EAGER_REST_PERIOD = 2  # while the cost is unknown: with a new side task, or after a surprise
MIN_RATION = 0.05
_EAGER_SAMPLES = 10
_NEIGHBOURS = 2
_AIM = 0.8  # of the budget, which leaves room for the estimate's error
_SURPRISE = 3.0  # standard deviations


def rests(iteration: int, period: int = REST_PERIOD) -> bool:
    """The same on every node, so a job rests as one; irregular, so it follows no habit of the trainer."""
    offset = zlib.crc32((iteration // REST_PERIOD).to_bytes(9, "little")) % REST_PERIOD
    return (iteration - offset) % period == 0


class _Cost:
    """An estimate of one kind of cost at the full ration."""

    def __init__(self) -> None:
        self.samples: deque[float] = deque(maxlen=16)
        self._mean, self._variance = 0.005, 0.01**2  # what side tasks cost on the GPUs measured
        self._misses: deque[float] = deque(maxlen=3)

    def learn(self, sample: float, ration: float, noise: float) -> bool:
        """Returns whether the sample was a surprise."""
        self.samples.append(sample)
        self._variance += (0.05 * max(self._mean, 0.01)) ** 2  # costs drift
        miss = sample - self._mean * ration
        spread = math.hypot(math.sqrt(self._variance) * ration, noise)
        self._misses.append(miss / spread)
        if len(self._misses) == 3 and (min(self._misses) > 2 or max(self._misses) < -2):
            self._variance += (min(map(abs, self._misses)) * spread / ration) ** 2  # the cost has jumped
            spread = math.hypot(math.sqrt(self._variance) * ration, noise)
            self._misses.clear()
        # An evaluation or a checkpoint pause makes a wild sample: it counts as a large one, no more.
        tamed = max(-_SURPRISE * spread, min(miss, _SURPRISE * spread))
        gain = self._variance * ration / spread**2
        self._mean += gain * tamed
        self._variance *= 1 - gain * ration
        return tamed != miss

    def believed(self, ration: float, budget: float) -> float:
        """Where the noise dwarfs the budget, only what stands clear of it."""
        return self._mean - 2 * max(math.sqrt(self._variance) - budget / 3 / ration, 0)

    def measured(self) -> float | None:
        return statistics.median(self.samples) if len(self.samples) >= 3 else None


@dataclass(frozen=True)
class _Seen:
    iteration: Iteration
    ration: float  # 0 in a rest


class Guard:
    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.ration = 1.0  # the part of the bubble time that may be granted
        self._window: deque[_Seen] = deque(maxlen=2 * _NEIGHBOURS + 1)
        self._harvested: deque[Iteration] = deque(maxlen=48)
        # Other stages may harvest through our eager rests, which then understate the time increase.
        self._slowdown, self._increase, self._job_increase = _Cost(), _Cost(), _Cost()
        self._eager_samples = _EAGER_SAMPLES
        self._futile_samples = 0

    @property
    def slowdown(self) -> float | None:
        return self._slowdown.measured()

    @property
    def time_increase(self) -> float | None:
        job_wide = self._job_increase.measured()
        return self._increase.measured() if job_wide is None else job_wide

    @property
    def exhausted(self) -> bool:
        """Over budget even at the smallest ration."""
        return self._futile_samples >= _EAGER_SAMPLES

    def rests(self, iteration: int) -> bool:
        if math.isinf(self.budget):
            return False
        return rests(iteration, EAGER_REST_PERIOD if self._eager_samples else REST_PERIOD)

    def start_over(self, *, keep_ration: bool) -> None:
        """Other side tasks have other costs."""
        self._slowdown, self._increase, self._job_increase = _Cost(), _Cost(), _Cost()
        self._eager_samples, self._futile_samples = _EAGER_SAMPLES, 0
        self._window.clear()
        self.ration = self.ration if keep_ration else 1.0

    def observe(self, iteration: Iteration, harvested: bool) -> None:
        self._window.append(_Seen(iteration, self.ration if harvested else 0))
        if harvested:
            self._harvested.append(iteration)
        window = list(self._window)
        middle = len(window) - 1 - _NEIGHBOURS
        if middle < 1 or window[middle].ration or len(self._harvested) < 3:
            return
        pairs = [(window[middle - step], window[middle + step]) for step in range(1, middle + 1)]
        around = [seen for pair in pairs if all(each.ration for each in pair) for seen in pair]
        if around:
            self._compare(window[middle].iteration, around)

    def _compare(self, rest: Iteration, around: list[_Seen]) -> None:
        ration = statistics.fmean(seen.ration for seen in around)
        slowdown = statistics.fmean(seen.iteration.busy_ns for seen in around) / rest.busy_ns - 1
        increase = statistics.fmean(seen.iteration.total_ns for seen in around) / rest.total_ns - 1
        widening = math.sqrt(1 + 1 / len(around))
        busy_noise = widening * _noise([each.busy_ns for each in self._harvested])
        total_noise = widening * _noise([each.total_ns for each in self._harvested])
        surprised = self._slowdown.learn(slowdown, ration, busy_noise)
        surprised |= self._increase.learn(increase, ration, total_noise)
        if rests(rest.number):
            self._job_increase.learn(increase, ration, total_noise)
        if math.isinf(self.budget):
            return

        costs = [each for each in (self._slowdown, self._increase, self._job_increase) if each.samples]
        cost = max(each.believed(self.ration, self.budget) for each in costs)
        wanted = self.budget * _AIM / max(cost, 1e-9)
        if len(self._slowdown.samples) >= 3:
            # Between rare rests a step too far would last long, and cost may rise steeply at a bubble's end.
            most = self.ration * (1.5 if self._eager_samples else 1.08)
            self.ration = max(MIN_RATION, min(wanted, most, 1.0))
        futile = self.ration == MIN_RATION and cost * MIN_RATION > self.budget
        self._futile_samples = self._futile_samples + 1 if futile else 0
        self._eager_samples = max(self._eager_samples - 1, 3 if surprised or futile else 0)


def _noise(times_ns: list[int]) -> float:
    """One iteration's relative standard deviation, from successive differences: drift and pauses drop out."""
    changes = [abs(after / before - 1) for before, after in pairwise(times_ns)]
    # From a handful of them it may come out far too small.
    return max(statistics.median(changes) / 0.954 * (1 + 2 / len(changes)), 0.0002)
