"""The slowdown guard: measures what harvesting costs a stage, and rations bubbles to stay in budget.

Now and then the device *rests*: no side task runs for two iterations. Each rest is compared with the
harvested iterations on both sides of it, which cancels the trainer's own drift. One such sample is about
as noisy as the budget is large, so a Kalman filter pools them, taking cost to be proportional to ration.

A ration first shortens grants, down to half of each bubble. Below that it adds rests, so that the tighter
the budget, the more samples there are, and the cost that they show does not sink into the noise.
"""

import math
import statistics
import zlib
from collections import deque
from dataclasses import dataclass

from freeride_sidecar.scheduling.stage import Iteration

# The chip stays warm for about an iteration, which hid half of the cost from rests of one. So a rest lasts
# two, and the first iteration of each rest and of each harvest is left out.
REST_LENGTH = 2
REST_PERIOD = 64
EAGER_REST_PERIOD = 4  # while the cost is unknown: with a new side task, or after a surprise
MIN_RATION = 0.05
_LEAST_PART = 0.5  # of a bubble
# Cost may rise steeply as the bubbles fill and the GPU's mean power nears its limit: so come from below.
_FIRST_RATION, _GROWTH = 0.8, 1.1
_FEARED_COST = 0.01  # of an unknown task: a budget below it starts from a ration smaller in proportion
_EAGER_SAMPLES = 6
_FUTILE_SAMPLES = 4
_NEIGHBOURS = 8
_LONGEST_REST = 24
_CHANGES_TO_KNOW_NOISE = 10
# The part of the budget to aim at, from no ration to all. The rest is for the estimate's error, which is
# larger in proportion at a small ration, and for heat that lingers beyond an iteration.
_LEAST_AIM, _MOST_AIM = 0.6, 0.88
_PAUSE = 2.0  # a harvested iteration this many times as long as its fellows held something else
_SURPRISE = 3.0  # standard deviations
_TRUSTED_ERROR = 0.004  # what a GPU's noise leaves after a few samples
# The aim has room for an error of this part of the budget. A tight budget has to pay for the excess, or a
# few lucky samples would hold it over for hundreds of iterations.
_ROOM_FOR_ERROR, _CAUTION = 0.4, 1.5
_GOLDEN = 0x9E3779B9  # 2**32 over the golden ratio


def rests(iteration: int, period: int = REST_PERIOD) -> bool:
    """The same on every node, so a job rests as one; irregular, so it follows no habit of the trainer."""
    draw = zlib.crc32((iteration // REST_PERIOD).to_bytes(9, "little"))
    offset = draw % (REST_PERIOD // EAGER_REST_PERIOD) * EAGER_REST_PERIOD
    return (iteration - offset) % period < REST_LENGTH


def _works(iteration: int, duty: float) -> bool:
    """Spreads a part of the iterations evenly. Those of a small duty are among those of any larger one."""
    return iteration // REST_LENGTH * _GOLDEN % 2**32 < duty * 2**32


class _Cost:
    """An estimate of one kind of cost at the full ration."""

    def __init__(self) -> None:
        self.samples: deque[float] = deque(maxlen=32)
        self._mean, self._variance = 0.005, 0.01**2  # what side tasks cost on the GPUs measured
        self._misses: deque[float] = deque(maxlen=3)

    def learn(self, sample: float, ration: float, noise: float, duty: float = 1.0) -> bool:
        """Take the cost of iterations at `ration`, a `duty` of all. Returns whether it was a surprise."""
        self.samples.append(sample * duty)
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
        """Where the noise dwarfs the budget, as on a busy CPU, only what stands clear of it."""
        trusted = max(budget / 3 / ration, _TRUSTED_ERROR)
        return self._mean - 2 * max(math.sqrt(self._variance) - trusted, 0)

    def doubt(self, budget: float) -> float:
        """What to add to the believed cost, when rationing."""
        error = min(math.sqrt(self._variance), _TRUSTED_ERROR)
        return _CAUTION * max(error - _ROOM_FOR_ERROR * budget, 0)

    def measured(self) -> float | None:
        return statistics.median(self.samples) if len(self.samples) >= 3 else None


@dataclass(frozen=True)
class _Seen:
    """A harvested iteration, and the part of each bubble that it gave."""

    iteration: Iteration
    part: float


class Guard:
    """Chooses a device's rests, and sets its ration from what they show."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.ration = 1.0  # the part of the bubble time that may be granted
        self._was_harvested: bool | None = None
        self._before: list[_Seen] = []  # the end of the harvest before the latest rest
        self._rest: list[Iteration] = []
        self._after: list[_Seen] = []
        self._last: Iteration | None = None
        self._changes: deque[tuple[float, float]] = deque(maxlen=48)  # in busy and in total time
        self._unlearned: list[tuple[list[Iteration], list[_Seen]]] = []
        # Other stages may harvest through our eager rests, which then understate the time increase.
        self._slowdown, self._increase, self._job_increase = _Cost(), _Cost(), _Cost()
        self._eager_samples = _EAGER_SAMPLES
        self._futile_samples = 0

    @property
    def part(self) -> float:
        """How much of each bubble may be granted, in an iteration that is no rest."""
        return max(self.ration, _LEAST_PART)

    @property
    def _duty(self) -> float:
        return self.ration / self.part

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
        return self._futile_samples >= _FUTILE_SAMPLES

    def rests(self, iteration: int) -> bool:
        if math.isinf(self.budget):
            return False
        if self._eager_samples and self._duty > REST_LENGTH / EAGER_REST_PERIOD:
            return rests(iteration, EAGER_REST_PERIOD)
        return rests(iteration) or not _works(iteration, self._duty)

    def start_over(self, *, keep_ration: bool) -> None:
        """Other side tasks have other costs."""
        self._slowdown, self._increase, self._job_increase = _Cost(), _Cost(), _Cost()
        self._eager_samples, self._futile_samples = _EAGER_SAMPLES, 0
        self._was_harvested, self._before, self._rest, self._after = None, [], [], []
        self._unlearned.clear()
        if not keep_ration:
            first = max(_FIRST_RATION * min(self.budget / _FEARED_COST, 1), MIN_RATION)
            self.ration = 1.0 if math.isinf(self.budget) else first

    def observe(self, iteration: Iteration, harvested: bool) -> None:
        settled, self._was_harvested = harvested == self._was_harvested, harvested
        last, self._last = self._last, iteration
        if settled and last is not None:
            self._changes.append(
                (iteration.busy_ns / last.busy_ns - 1, iteration.total_ns / last.total_ns - 1)
            )
        if harvested and settled:
            self._after = [*self._after, _Seen(iteration, self.part)][-_NEIGHBOURS:]
        elif settled:
            self._rest = [*self._rest, iteration][-_LONGEST_REST:]
        if self._after and (not harvested or len(self._after) >= len(self._before)):
            if self._before and self._rest:
                self._unlearned.append((self._rest, [*self._before[-len(self._after) :], *self._after]))
            self._rest = []
            if not harvested:
                self._before, self._after = self._after, []
        # Taking the noise for smaller than it is would make one freak sample look certain.
        while self._unlearned and len(self._changes) >= _CHANGES_TO_KNOW_NOISE:
            self._compare(*self._unlearned.pop(0))

    def _compare(self, rest: list[Iteration], around: list[_Seen]) -> None:
        harvested = _without_pauses([seen.iteration for seen in around])
        rest, mean = _without_pauses(rest), statistics.fmean
        part = mean(seen.part for seen in around)
        slowdown = mean(each.busy_ns for each in harvested) / mean(each.busy_ns for each in rest) - 1
        increase = mean(each.total_ns for each in harvested) / mean(each.total_ns for each in rest) - 1
        widening = math.sqrt(1 / len(rest) + 1 / len(harvested))
        # A miss that is small beside the budget is no surprise, however steady the trainer.
        floor = 0 if math.isinf(self.budget) else self.budget / 4
        busy_noise = max(widening * _noise([busy for busy, _ in self._changes]), floor)
        total_noise = max(widening * _noise([total for _, total in self._changes]), floor)
        surprised = self._slowdown.learn(slowdown, part, busy_noise, self._duty)
        surprised |= self._increase.learn(increase, part, total_noise, self._duty)
        if all(rests(each.number) for each in rest):
            self._job_increase.learn(increase, part, total_noise, self._duty)
        if not math.isinf(self.budget):
            self._set_ration()
            self._eager_samples = max(self._eager_samples - 1, int(surprised))

    def _set_ration(self) -> None:
        costs = [each for each in (self._slowdown, self._increase, self._job_increase) if each.samples]
        cost = max(each.believed(self.ration, self.budget) for each in costs)
        feared = max(each.believed(self.ration, self.budget) + each.doubt(self.budget) for each in costs)
        aim = _LEAST_AIM + (_MOST_AIM - _LEAST_AIM) * self.ration
        wanted = self.budget * aim / max(feared, 1e-9)
        if len(self._slowdown.samples) >= 3:
            self.ration = max(MIN_RATION, min(wanted, self.ration * _GROWTH, 1.0))
        futile = self.ration == MIN_RATION and cost * MIN_RATION > self.budget
        self._futile_samples = self._futile_samples + 1 if futile else 0


def _without_pauses(iterations: list[Iteration]) -> list[Iteration]:
    shortest_ns = min(each.busy_ns for each in iterations)
    return [each for each in iterations if each.busy_ns < _PAUSE * shortest_ns]


def _noise(changes: list[float]) -> float:
    """One iteration's relative standard deviation, from successive changes: drift and pauses drop out."""
    # From a handful of them it may come out far too small.
    return max(statistics.median(map(abs, changes)) / 0.954 * (1 + 2 / len(changes)), 0.0002)
