"""Compares harvested iterations with rests, in one measure of their time, by a Kalman filter.

The logarithm of an iteration's time is taken to be the sum of:

- the trainer's own *level*, which wanders, jumps, and may have a *slope*;
- the *cost* of harvesting, times the part of each bubble that was given, and a *bend* in that line: work that
  takes a GPU to its power limit costs little until the bubbles are nearly full;
- a *lag* where that part has just changed, since the chip stays warm for about an iteration;
- noise, of which side tasks may add some.

The time *lost* so far is a state too, so that new evidence corrects the past as well.
"""

import math
from collections import deque
from dataclasses import dataclass
from operator import mul

from freeride_sidecar.scheduling.noise import RECENT, Noise

_STATES = _LEVEL, _SLOPE, _COST, _BEND, _LAG, _LOST = range(6)
_UNKNOWN_COST = 0.03
# Standard deviations for each iteration. The first two are in units of the noise.
_LEVEL_DRIFT, _SLOPE_DRIFT, _COST_DRIFT = 0.4, 0.001, 0.0001
_STEEPNESS = 6  # the power of the part in the steepest curve, which is that of benchmarks/heat.py
_UNKNOWN_BEND = 0.4  # of the cost
_WILD, _SURPRISE = 3.5, 3.0  # standard deviations


@dataclass(frozen=True, slots=True)
class _Sample:
    """One iteration."""

    log_time: float
    part: float
    counts: bool


@dataclass(slots=True)
class _Stretch:
    """Iterations in a row that were all harvested, or all rests."""

    harvested: bool
    given: float = 0.0  # the sum of their parts
    length: int = 0
    # How much costlier than expected harvesting looked in its first two, and that in standard deviations.
    excess: float = 0.0
    surprise: float = 0.0


def _weights(*parts: float) -> dict[int, float]:
    """Of what iterations that gave these parts cost. With no bend, the curve is halfway to the steepest."""
    straight, steep = sum(parts), sum(part**_STEEPNESS for part in parts)
    return {_COST: (straight + steep) / 2, _BEND: straight - steep}


def _linear(logarithmic: float, usual: float) -> float:
    """A logarithm understates a large cost: where 0.18 is `usual`, it stands for 20%."""
    usual = min(usual, 1)
    return logarithmic * math.expm1(usual) / usual if usual > 0 else logarithmic


class Usual:
    """A running mean of what iterations have given."""

    def __init__(self) -> None:
        self.weights = _weights()

    def follow(self, weight: float, part: float, duty: float = 1) -> None:
        for state, each in _weights(part).items():
            self.weights[state] += weight * (duty * each - self.weights[state])


class Comparison:
    """An estimate of what harvesting costs. Figures are fractions of one iteration's time."""

    def __init__(self, earlier: "Comparison | None" = None) -> None:
        """An `earlier` one was of the same trainer, with other side tasks."""
        self._noise: Noise = Noise(earlier._noise if earlier else None)
        self._waiting: deque[_Sample] = deque(maxlen=RECENT)  # for the noise to be known, or the next one
        self._last: _Sample | None = None  # that was no pause
        self._given = 0.0  # the sum of all parts
        self._part = 1.0  # of the latest harvested iteration
        self._stretches: deque[_Stretch] = deque(maxlen=3)
        self._largest_cost = 0.0
        self._mean = [0.0 for _ in _STATES]
        self._covariance = [[0.0 for _ in _STATES] for _ in _STATES]
        self._doubt({_LEVEL: 1.0, _COST: _UNKNOWN_COST, _LAG: _UNKNOWN_COST})

    @property
    def noise(self) -> float:
        """One iteration's standard deviation, for the trainer alone."""
        return self._noise.own

    @property
    def error(self) -> float:
        """The standard error of `cost`."""
        return self._estimate(_weights(self._part))[1] / self._part

    def cost(self, errors: float = 0, part: float | None = None) -> float:
        """Of an iteration, over the part that it gives (by default the latest), plus so many errors."""
        part = part or self._part
        mean, error = self._estimate(_weights(part))
        return _linear(mean + errors * error, mean) / part

    def usual_cost(self, usual: Usual) -> float:
        """Of the mean iteration, rests included."""
        return _linear(self._estimate(usual.weights)[0], self._estimate(_weights(self._part))[0])

    def lost(self, errors: float = 0) -> float:
        """In all iterations so far, plus so many standard errors."""
        mean, error = self._estimate({_LOST: 1.0} | _weights(*(each.part for each in self._waiting)))
        return _linear(mean + errors * error, self._estimate(_weights(self._part))[0])

    def add(self, time: float, part: float, counts: bool = True) -> None:
        """Takes an iteration that gave `part` of each bubble. Unless it `counts`, its time is no evidence."""
        sample, waiting = _Sample(math.log(time), part, counts), self._waiting
        if waiting and bool(waiting[-1].part) == bool(part):
            self._noise.add_step(abs(sample.log_time - waiting[-1].log_time), bool(part))
        waiting.append(sample)
        self._part = part or self._part
        while len(waiting) > 1 and math.isfinite(self._noise.jitter):
            self._learn(waiting.popleft(), waiting[0])

    def _estimate(self, weights: dict[int, float]) -> tuple[float, float]:
        """A weighted sum of the states, and its standard error."""
        pairs = weights.items()
        variance = sum(a * b * self._covariance[i][j] for i, a in pairs for j, b in pairs)
        return sum(self._mean[state] * weight for state, weight in pairs), math.sqrt(max(variance, 0))

    def _learn(self, sample: _Sample, following: _Sample) -> None:
        last, noise = self._last, self._noise
        if last is None:
            last = self._last = _Sample(following.log_time, 0.0, False)
            self._mean[_LEVEL] = sample.log_time
            noise.own = noise.harvested = noise.jitter
            self._doubt({_SLOPE: 0.1 * noise.own, _COST: 3 * noise.own, _LAG: 3 * noise.own})
        self._advance(sample.part)
        # Harvests last several iterations, so one that stands out from both neighbours is the trainer's own.
        stands_out = sample.log_time - max(last.log_time, following.log_time) > _WILD * noise.own
        if stands_out and not (noise.disturbed and sample.part):
            return
        self._last, before = sample, (noise.own, noise.harvested)
        noise.add_lasting_step(abs(sample.log_time - last.log_time) * (bool(last.part) == bool(sample.part)))
        if noise.own > 2 * before[0] or not 0.5 < noise.harvested / before[1] < 2:
            # What was learned is worth less than it seemed.
            doubt = max(noise.harvested, before[1])
            self._doubt_together([0.0, 0.0, doubt, doubt / 2, 0.0, doubt * self._given])
        if sample.counts:
            weights = [1.0, 0.0, *_weights(sample.part).values(), last.part - sample.part, 0.0]
            self._watch(sample.part, *self._correct(sample.log_time, weights, bool(sample.part)))

    def _advance(self, part: float) -> None:
        self._given += part
        cost, bend = _weights(part).values()
        for row in (self._mean, *self._covariance):
            row[_LEVEL] += row[_SLOPE]
            row[_LOST] += cost * row[_COST] + bend * row[_BEND]
        rows = self._covariance
        rows[_LEVEL] = [a + b for a, b in zip(rows[_LEVEL], rows[_SLOPE], strict=True)]
        rows[_LOST] = [
            a + cost * b + bend * c for a, b, c in zip(rows[_LOST], rows[_COST], rows[_BEND], strict=True)
        ]
        self._doubt({_LEVEL: _LEVEL_DRIFT * self.noise, _SLOPE: _SLOPE_DRIFT * self.noise})
        drift = max(_COST_DRIFT, 0.01 * self._mean[_COST])
        self._doubt({_COST: drift, _LAG: drift, _BEND: drift / 2 * (self._part < 1)})
        largest = max(self._largest_cost, self._mean[_COST])
        self._doubt({_BEND: _UNKNOWN_BEND * math.sqrt(largest**2 - self._largest_cost**2)})
        self._largest_cost = largest

    def _correct(self, log_time: float, weights: list[float], harvested: bool) -> tuple[float, float]:
        """Returns by how much the iteration was longer than expected, and that miss's standard deviation."""
        noise = self._noise.harvested if harvested else self._noise.own
        miss = log_time - sum(map(mul, weights, self._mean))
        shared = [sum(map(mul, weights, row)) for row in self._covariance]
        variance = sum(map(mul, weights, shared)) + noise**2
        spread = math.sqrt(variance)
        if abs(miss) > _WILD * spread and not (harvested and self._noise.disturbed):
            # The trainer has changed its pace, unless `_watch` finds otherwise.
            self._mean[_LEVEL] += miss
            self._doubt({_LEVEL: 2 * noise})
        else:
            self._mean = [a + b * miss / variance for a, b in zip(self._mean, shared, strict=True)]
            self._doubt_together(shared, -1 / variance)
        return miss, spread

    def _watch(self, part: float, miss: float, spread: float) -> None:
        """Notices that the cost has jumped: only that surprises both as a harvest ends and as one begins."""
        stretches = self._stretches
        if not stretches or stretches[-1].harvested != bool(part):
            stretches.append(_Stretch(bool(part)))
        latest = stretches[-1]
        latest.given += part
        latest.length += 1
        if latest.length <= 2:
            latest.excess += miss if part else -miss
            latest.surprise += (miss if part else -miss) / spread
        if latest.length != 2 or len(stretches) < 3:
            return
        surprises = stretches[-2].surprise, latest.surprise
        if min(surprises) > _SURPRISE or max(surprises) < -_SURPRISE:
            given = sum(each.given for each in stretches)
            usual_part = given / sum(each.length for each in stretches if each.harvested)
            jump = min(stretches[-2].excess, latest.excess, key=abs) / usual_part
            change = [-jump * part, 0.0, jump, jump / 2, 0.0, jump * given]
            self._mean = [a + b for a, b in zip(self._mean, change, strict=True)]
            self._doubt_together(change, 1 / 4)
            self._doubt({_LAG: jump})
            latest.surprise = 0

    def _doubt(self, deviations: dict[int, float]) -> None:
        for state, deviation in deviations.items():
            self._covariance[state][state] += deviation**2

    def _doubt_together(self, deviations: list[float], weight: float = 1.0) -> None:
        self._covariance = [
            [a + b * scale * weight for a, b in zip(row, deviations, strict=True)]
            for row, scale in zip(self._covariance, deviations, strict=True)
        ]
