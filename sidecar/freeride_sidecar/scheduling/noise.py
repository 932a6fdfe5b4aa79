"""How much a trainer's iterations vary, and whether that is its own doing or the side tasks'.

Noise is the standard deviation of the logarithm of one iteration's time. It is taken from the *steps* between
two iterations in a row that were both harvested or both rests, so that drift drops out.
"""

import math
import statistics
from collections import deque
from collections.abc import Sequence

RECENT = 64
_STEPS_TO_KNOW = 9
_LEAST = 0.0005
_JUMP = 7  # standard deviations
_RARE_JUMPS, _FREQUENT_JUMPS = 2, 5  # among the recent iterations
_LARGE = 5  # times the rests' median step
_COMMON, _LACKING = 0.15, 4  # large steps: their share of the harvested ones, and how many the rests lack


class Noise:
    """The noise of one measure of an iteration's time."""

    def __init__(self, earlier: "Noise | None" = None) -> None:
        """What an `earlier` one saw of the trainer alone still holds."""
        self.own = self.harvested = math.inf  # of the trainer alone, and beside side tasks
        self.disturbed = False  # harvested iterations vary far more than rests
        self.jitter = math.inf  # of all iterations, without their pauses and jumps
        self._steps: deque[float] = deque(maxlen=RECENT)
        self._rest_steps: deque[float] = deque(earlier._rest_steps if earlier else (), RECENT)
        self._harvested_steps: deque[float] = deque(maxlen=RECENT)
        self._jumps: deque[float] = deque(maxlen=RECENT)  # steps that are large and lasting, and otherwise 0
        self._jumpy = False

    def add_step(self, step: float, harvested: bool) -> None:
        self._steps.append(step)
        (self._harvested_steps if harvested else self._rest_steps).append(step)
        if len(self._steps) >= _STEPS_TO_KNOW:
            self.jitter = _jitter(self._steps)
        if len(self._harvested_steps) >= _LACKING and self._rest_steps:
            self.disturbed = _is_disturbed(self._harvested_steps, self._rest_steps)

    def add_lasting_step(self, step: float) -> None:
        """One that passes over any pause. A trainer that often jumps may well do so just as a rest begins."""
        self._jumps.append(step if step > _JUMP * self.jitter else 0)
        jumps = len(self._jumps) - self._jumps.count(0)
        self._jumpy = jumps >= (_RARE_JUMPS if self._jumpy else _FREQUENT_JUMPS)
        if self.disturbed:
            self.own = _jitter(self._rest_steps)
            self.harvested = max(_root_mean_square(self._harvested_steps) / math.sqrt(2), self.own)
        else:
            self.own = self.harvested = max(self.jitter, _root_mean_square(self._jumps) * self._jumpy)


def _jitter(steps: Sequence[float]) -> float:
    longest = 5 * statistics.median(steps)
    usual = statistics.fmean([step for step in steps if step <= longest]) / 1.128
    return max(usual * (1 + 2 / len(steps)), _LEAST)  # from a handful it may come out far too small


def _is_disturbed(harvested: Sequence[float], rests: Sequence[float]) -> bool:
    """Whether large steps are common beside side tasks, and the rests lack too many for that to be chance."""
    large = _LARGE * max(statistics.median(rests), _LEAST)
    beside, alone = (sum(step > large for step in steps) / len(steps) for steps in (harvested, rests))
    return beside > max(_COMMON, 3 * alone) and (beside - alone) * len(rests) >= _LACKING


def _root_mean_square(steps: Sequence[float]) -> float:
    return math.hypot(*steps) / math.sqrt(len(steps))
