"""The slowdown guard: an account of the time that a stage has lost, against the time that it may lose.

Now and then the device *rests*: no side task runs for a few iterations, and the rest is compared with the
iterations around it. That is about as noisy as the budget is large, so the account is charged the most that
may have been lost. When it runs low there are more rests, which both pay it back and remove the doubt.
"""

import math
import statistics
import zlib
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from freeride_sidecar.scheduling.comparison import Comparison, Usual
from freeride_sidecar.scheduling.stage import Iteration
from freeride_sidecar.scheduling.start_up import StartUp
from freeride_sidecar.scheduling.wake_ups import NEVER, WakeUps

REST_LENGTH, REST_PERIOD = 2, 128  # the rests that all of a job's stages share
MIN_RATION = 0.05

# The *ration* is a *duty*, the share of the turns that work, times the *part* of each bubble that they grant.
_TURN = 4  # iterations that all work or all rest, apart from the job's own rests
_OPENING = 24  # a new task's first iterations, of which at least half are rests
_USUAL_COST = 0.006  # of a task that has not been measured
_GOLDEN = 0x9E3779B9  # 2**32 over the golden ratio
_PARTS = [percent / 100 for percent in range(100, 49, -5)]
_LEAST_PART = _PARTS[-1]
_FULLNESS = 1.3  # the power of the part in a ration's worth: short grants show less, and lose more to margins
_RARE_DUTY = 0.2  # below which grants are the shortest, so that the cost comes in smaller lumps

_CAUTION, _PROOF = 3.0, 3.0  # standard errors: added to what is charged, and needed to call a cost certain
_NOISY_PROOF = 4.0  # where noise dwarfs the budget, a false proof would take nearly all of the ration
_SUSPICION = 2.0  # standard errors over the budget, from which half of the turns rest until more is known
_GPU_NOISE = 0.01  # the most, in one iteration
_HORIZON = 180  # iterations, by which a new task is charged for all doubt about its cost
_EARNED = 0.97  # of the budget: the rest covers what is spent between one plan and the next
_PAYBACK = 12  # iterations, over which a debt is repaid or savings are spent
_FUTILE_ITERATIONS = 8
_USUAL_ITERATIONS = 100  # over which the reported costs are averaged

_AIM = 0.85  # the share of the budget that costs which are certain may take
# Set aside for heat, where iterations are too uneven to show it. The second is measured, the first assumed.
_UNSEEN_COST, _UNSEEN_SHARED_COST = 0.003, 0.007
_LEAST_FOR_WAKE_UPS = 0.2  # of the budget
_REPAYING = 1.3  # late wake-ups count for more while they are in debt, so that it shrinks


def rests(iteration: int) -> bool:
    """The same on every node, so a job rests as one; irregular, so it follows no habit of the trainer."""
    draw = zlib.crc32((iteration // REST_PERIOD).to_bytes(9, "little"))
    offset = draw % (REST_PERIOD // _TURN) * _TURN
    return (iteration - offset) % REST_PERIOD < REST_LENGTH


def _works(iteration: int, duty: float) -> bool:
    """Spreads a part of the turns evenly. Those of a small duty are among those of any larger one."""
    return iteration // _TURN * _GOLDEN % 2**32 < duty * 2**32


class _Figures(NamedTuple):
    """What the guard reports."""

    compares: bool
    slowdown: float | None
    time_increase: float | None


class Guard:
    """Chooses a device's rests, the length of its grants, and which waits are worth a wake-up."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._wake_ups = WakeUps()
        self._allowed = 0.0  # in iterations: the budget of each so far, less the late wake-ups
        self._usual_busy_ns, self._late_ns = 0.0, 0  # the second is of this iteration
        self._shared = False
        self._part, self._start_up = 1.0, StartUp()
        # Other stages may harvest through all but the job's rests, and so hide some of the time increase.
        self._busy, self._total, self._job = Comparison(), Comparison(), Comparison()
        self._begin()

    def _begin(self) -> None:
        self._busy, self._total, self._job = map(Comparison, (self._busy, self._total, self._job))
        self._iterations = self._futile = 0
        self._usual = Usual()
        self._lates: deque[float] = deque(maxlen=16)  # of harvested iterations, over the usual busy time
        self._latest_rests: deque[Iteration] = deque(maxlen=16)
        self._shown_cost: float | None = None  # worked out once an iteration, since a grant waits for `earn`
        self._earning = False
        self._duty = self._opening_duty()
        self._final: _Figures | None = None  # of side tasks that have all left

    @property
    def part(self) -> float:
        """How much of each predicted bubble may be granted, in an iteration that is no rest."""
        return 1.0 if math.isinf(self.budget) else self._part

    @property
    def ration(self) -> float:
        """The part of the bubble time that may be granted."""
        return 1.0 if math.isinf(self.budget) else self._part * self._duty

    @property
    def patience_ns(self) -> int:
        """How long a wait must promise to last, to be worth making the trainer wake late."""
        return 0 if math.isinf(self.budget) else self._wake_ups.patience_ns

    @property
    def compares(self) -> bool:
        """Whether the rests have shown anything. Until they do, the budget binds only late wake-ups."""
        return self._figures().compares

    @property
    def slowdown(self) -> float | None:
        return self._figures().slowdown

    @property
    def time_increase(self) -> float | None:
        return self._figures().time_increase

    @property
    def exhausted(self) -> bool:
        """Over budget even at the smallest ration."""
        if 0 < self._iterations < _OPENING:  # shorter grants have yet to be tried
            return False
        too_late = self.patience_ns == NEVER and self._wake_ups.delay_ratio() * MIN_RATION > self.budget
        return too_late or self._futile >= _FUTILE_ITERATIONS

    def rests(self, iteration: int) -> bool:
        return not math.isinf(self.budget) and (rests(iteration) or not _works(iteration, self._duty))

    def start_over(self, *, keep_ration: bool) -> None:
        """Other side tasks have other costs. They inherit a debt, but no savings."""
        self._part, self._start_up = self._part if keep_ration else 1.0, StartUp()
        self._wake_ups.start_over()
        self._measure_again()

    def follow_work(self, granted_ns: int, worked_ns: int) -> None:
        """Takes the side tasks' totals. What they cost in their start-up says nothing of their work."""
        if self._start_up.ends(granted_ns, worked_ns):
            self._measure_again()

    def finish(self) -> None:
        """The last side task has left. What it cost is reported until another comes."""
        figures = self._figures()
        self.start_over(keep_ration=False)
        self._final = figures

    def earn(self, busy_ns: int) -> None:
        """The trainer has computed for this long between two waits. A benchmark's baselines earn nothing."""
        self._earning = True
        budget = min(self.budget, 1e6)
        if self._shown_cost is not None:
            share = _AIM - max(self._shown_cost, 0) / budget
        else:
            unseen = _UNSEEN_SHARED_COST if self._shared else _UNSEEN_COST
            share = _EARNED - unseen / budget if self._iterations else _AIM
        self._wake_ups.earn(busy_ns, max(share, _LEAST_FOR_WAKE_UPS) * budget)

    def charge(self, late_ns: int, granted_ns: int) -> None:
        """The trainer woke this late from a wait, of which side tasks had `granted_ns`."""
        self._wake_ups.charge(late_ns, granted_ns)
        self._late_ns += late_ns

    def observe(self, iteration: Iteration, harvested: bool, shared: bool = False) -> None:
        """`harvested` is whether a side task was free to run in it, even if no wait was long enough."""
        self._shared = shared
        if self._iterations < _OPENING:  # what its rests saved would be spent in one burst
            self._wake_ups.forgo_savings()
        # Late side work is left out of the busy time. What remains after a long overlap says nothing.
        if self._late_ns > iteration.busy_ns and self._usual_busy_ns:
            iteration = replace(iteration, busy_ns=int(self._usual_busy_ns))
        part = self.part if harvested else 0.0
        self._busy.add(iteration.busy_ns, part)
        self._total.add(iteration.total_ns, part)
        self._job.add(iteration.total_ns, part, counts=harvested or rests(iteration.number))
        self._iterations += 1
        weight = 1 / min(self._iterations, _USUAL_ITERATIONS)
        duty = harvested if self._earning else self.ration / self.part
        self._usual.follow(weight, self.part, duty)
        self._shown_cost = self._busy.usual_cost(self._usual) if self._shows(self._busy) else None
        self._usual_busy_ns += weight * (iteration.busy_ns - self._usual_busy_ns)
        late = self._late_ns / self._usual_busy_ns
        earned = _EARNED * self.budget if self._earning else 0
        self._late_ns, self._earning = 0, False
        if math.isinf(self.budget):
            self._allowed = self._lost(0)
            return
        self._allowed += earned - late
        if harvested:
            self._lates.append(late)
            self._count_futile(iteration, late)
        else:
            self._latest_rests.append(iteration)
        if (iteration.number + 1) % _TURN == 0:
            self._plan()

    def _count_futile(self, iteration: Iteration, late: float) -> None:
        """Proof fades in each long rest, so only a likely cost that would fit starts the count again."""
        fitting = self.budget / MIN_RATION - late / _LEAST_PART
        comparisons = self._busy, self._total, self._job
        if self._part > _LEAST_PART or max(0, *(each.cost() for each in comparisons)) <= fitting:
            self._futile = 0
        elif max(0, *map(self._proven, comparisons)) > fitting:
            self._futile += self._is_slower_than_any_rest(iteration)

    def _is_slower_than_any_rest(self, iteration: Iteration) -> bool:
        """A pace of the trainer's own that keeps step with the turns passes for a cost, but not in this."""
        busy_ns, total_ns = (ns / (1 + 2 * self.budget) for ns in (iteration.busy_ns, iteration.total_ns))
        rested = self._latest_rests
        return all(busy_ns > each.busy_ns for each in rested) or all(
            total_ns > each.total_ns for each in rested
        )

    def _measure_again(self) -> None:
        self._allowed = min(self._allowed - self._lost(0), 0)
        self._wake_ups.forgo_savings()
        self._begin()

    def _figures(self) -> _Figures:
        if self._final is not None:
            return self._final
        late = self._wake_ups.slowdown
        if self._shown_cost is None:
            return _Figures(False, None if 0 < self._iterations < _OPENING else late, None)
        increases = (each.usual_cost(self._usual) for each in (self._job, self._total) if self._shows(each))
        return _Figures(True, self._shown_cost + (late or 0), next(increases, None))

    def _opening_duty(self) -> float:
        return max(min(0.5, self.budget / _USUAL_COST), MIN_RATION / self._part)

    def _errors(self, comparison: Comparison, wanted: float) -> float:
        """Standard errors to add. Where noise dwarfs the budget, doubt never ends, so only proof counts."""
        too_noisy = max(0, min(comparison.noise / max(self.budget, _GPU_NOISE) - 1.5, 1))
        return wanted - (wanted + _NOISY_PROOF) * too_noisy

    def _is_quiet(self, comparison: Comparison) -> bool:
        return self._errors(comparison, _CAUTION) > 0

    def _shows(self, comparison: Comparison) -> bool:
        precise = comparison.error < max(min(self.budget, 0.05), _GPU_NOISE) / 2
        return self._proven(comparison) > 0 or (precise and self._is_quiet(comparison))

    def _lost(self, errors: float) -> float:
        """In iterations, since the side tasks last changed."""
        return max(0, *(each.lost(self._errors(each, errors)) for each in (self._busy, self._total)))

    def _cost(self, errors: float, part: float) -> float:
        """Of an iteration that grants this part of its bubbles."""
        costs = [each.cost(self._errors(each, errors), part) for each in (self._busy, self._total)]
        if self._proven(self._job) > _AIM * self.budget:  # its rests are too few to go by before that
            costs.append(self._job.cost() / _AIM)
        return max(*costs, self._proven(self._job), 1e-9) * part

    def _proven(self, comparison: Comparison) -> float:
        return comparison.cost(self._errors(comparison, -_PROOF))

    def _plan(self) -> None:
        """Sets the next turn's part and duty."""
        # Doubt shrinks as rests add up, so paying for all of it at the start would starve a new task.
        caution = _CAUTION * min(self._iterations / _HORIZON, 1)
        balance = self._allowed - self._lost(caution)
        # Patience holds the late wake-ups down more cheaply, unless they come from predicted bubbles.
        lates = list(self._lates) if self._wake_ups.unchecked and self._lates else [0.0]
        late, self._part = statistics.fmean(lates), self._best_part(statistics.median_low(lates))
        likely, feared = (self._cost(errors, self._part) for errors in (0, caution))
        suspect = any(
            each.cost(-_SUSPICION) * self._part > self.budget and not self._is_quiet(each)
            for each in (self._busy, self._total)
        )
        room = (_EARNED - _LEAST_FOR_WAKE_UPS) * self.budget
        duty = min(
            (_EARNED * self.budget + balance / _PAYBACK) / (feared + late),
            # However much has been saved, the likely cost stays within the budget.
            self.budget / (likely + _REPAYING / _AIM * late),
            self._opening_duty() if self._iterations < _OPENING else 1,
            0.5 if suspect else 1,
            room / (_UNSEEN_SHARED_COST * self._part) if self._shared and self._shown_cost is None else 1,
        )
        self._duty = max(duty, MIN_RATION / self._part)

    def _best_part(self, late: float) -> float:
        """Shorter grants are better than rests only where the cost rises faster than the part."""

        def duty(part: float) -> float:
            return min(_AIM * self.budget / (self._cost(0, part) + late * part), 1)

        is_slight = self._cost(0, 1) + late < _AIM * _GPU_NOISE  # so noise would hide the shape of its curve
        best = 1.0 if is_slight else max(_PARTS, key=lambda part: duty(part) * part**_FULLNESS)
        return best if duty(best) >= _RARE_DUTY else _LEAST_PART
