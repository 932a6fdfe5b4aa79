"""A model of a 1F1B pipeline: when each stage's input is ready, and how long its micro-batches are."""

import argparse
import random
from collections.abc import Mapping, Sequence

Operation = tuple[str, int]  # "forward", "backward" or "update", and a micro-batch
Costs = Mapping[tuple[str, int], float]  # by an operation's kind and its micro-batch's tokens

MOST_STRETCH = 3
_LEAST_STRETCH = 0.3
_EVEN_CALIBRATION = 4


def order(stage: int, stages: int, micro_batches: int) -> list[Operation]:
    ahead = min(stages - stage - 1, micro_batches)
    operations = [("forward", index) for index in range(ahead)]
    for index in range(micro_batches):
        operations += [("forward", ahead + index)] * (ahead + index < micro_batches) + [("backward", index)]
    return operations


class Lengths:
    """The tokens of each iteration's micro-batches. The first iterations try every length, to time it."""

    def __init__(self, context: int, micro_batches: int, uneven: bool) -> None:
        self._context, self._count, self._uneven = context, micro_batches, uneven
        self._unit = max(context // 8, 1)
        self.calibration = [[context] * micro_batches] * _EVEN_CALIBRATION
        if uneven:
            every = range(self._rounded(MOST_STRETCH), self._rounded(_LEAST_STRETCH) - 1, -self._unit)
            one_pass = [
                [every[(first + index) % len(every)] for index in range(micro_batches)]
                for first in range(0, len(every), micro_batches)
            ]
            # The longest come first, so that the memory's peak is known from the start.
            self.calibration = [[every[0]] * micro_batches, *one_pass, *one_pass]

    def of(self, iteration: int) -> Sequence[int]:
        if iteration < len(self.calibration):
            return self.calibration[iteration]
        if not self._uneven:
            return [self._context] * self._count
        span, draw = MOST_STRETCH - _LEAST_STRETCH, random.Random(iteration).betavariate
        skew = (MOST_STRETCH - 1) / (1 - _LEAST_STRETCH)  # which makes the mean 1
        return [self._rounded(_LEAST_STRETCH + span * draw(1, skew)) for _ in range(self._count)]

    def _rounded(self, stretch: float) -> int:
        return max(round(stretch * self._context / self._unit), 1) * self._unit


class Neighbours:
    """When the other stages finish each operation of one iteration, given when the real one did."""

    def __init__(
        self, settings: argparse.Namespace, costs_ns: Costs, tokens: Sequence[int], start_ns: int, seed: int
    ) -> None:
        stages = range(settings.stages)
        self._orders = [order(stage, settings.stages, settings.micro_batches) for stage in stages]
        draw = random.Random(seed).uniform
        self._costs_ns = {
            (stage, (kind, index)): int(
                costs_ns.get((kind, tokens[index]), 0) * (1 + draw(-settings.jitter, settings.jitter))
            )
            for stage in stages
            for kind, index in self._orders[stage]
        }
        self._start_ns = start_ns
        self.done_ns: dict[tuple[int, Operation], int] = {}

    def ready_ns(self, stage: int, operation: Operation) -> int:
        source = stage - 1 if operation[0] == "forward" else stage + 1
        return self._end_ns(source, operation) if 0 <= source < len(self._orders) else self._start_ns

    def all_done_ns(self) -> int:
        return self._end_ns(0, self._orders[0][-1])

    def _end_ns(self, stage: int, operation: Operation) -> int:
        if (stage, operation) not in self.done_ns:
            place = self._orders[stage].index(operation)
            free_ns = self._end_ns(stage, self._orders[stage][place - 1]) if place else self._start_ns
            begin_ns = max(free_ns, self.ready_ns(stage, operation))
            self.done_ns[stage, operation] = begin_ns + self._costs_ns[stage, operation]
        return self.done_ns[stage, operation]
