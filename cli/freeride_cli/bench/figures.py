"""Yield, slowdown and time increase, from interleaved blocks of iterations."""

import bisect
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from freeride_cli.bench.traces import TrainedIteration
from freeride_cli.errors import UserError
from freeride_sidecar.model import Span

_STEADY = 0.05
_LEAST_FREEDOM = 3
_SILENCE_NS, _LINES_A_BURST = 100_000_000, 20
_MOST_SIDE_SHARE = 1.1  # all of the time, and room for noise


@dataclass(frozen=True)
class Blocks:
    """Baseline, harvest, baseline, ... baseline: each harvest has a baseline on both sides."""

    repeats: int
    harvest: int
    baseline: int
    first: int = 0

    @property
    def end(self) -> int:
        return self.first + self.repeats * (self.baseline + self.harvest) + self.baseline

    def withholds(self, iteration: int) -> bool:
        place = (iteration - self.first) % (self.baseline + self.harvest)
        return self.first <= iteration < self.end and place < self.baseline

    def baselines(self) -> list[range]:
        return [
            range(start, start + self.baseline)
            for start in range(self.first, self.end, self.baseline + self.harvest)
        ]

    def comparisons(self) -> list[tuple[list[int], list[int]]]:
        """Each repeat's iterations without and with. A baseline's first still feels the harvest before it.

        A baseline of one is for iterations that begin with seconds of cooling.
        """
        warm = min(self.baseline - 1, 1)
        return [
            ([*before[warm:], *after[warm:]], [*range(before.stop, after.start)])
            for before, after in pairwise(self.baselines())
        ]


@dataclass(frozen=True)
class Loans(Blocks):
    """For iterations of half a minute: one harvest, and one baseline from before any task has come.

    That follows iteration 0, which has no wait. In it the sidecar also learns how long the waits are.
    """

    @property
    def end(self) -> int:
        return self.first + self.harvest

    def withholds(self, iteration: int) -> bool:
        return False

    def comparisons(self) -> list[tuple[list[int], list[int]]]:
        return [([*range(1, 1 + self.baseline)], [*range(self.first, self.end)])]


@dataclass(frozen=True)
class Figures:
    """What one run of blocks measured, as fractions."""

    bubble_share: float
    yield_: float
    slowdown: float
    time_increase: float
    side_share: float  # the side work's time alone, over the time that passed


def measure(
    blocks: Blocks,
    iterations: Mapping[int, TrainedIteration],
    step_ends_ns: Sequence[int],
    alone_step_ns: float,
) -> list[Figures]:
    """One result for each repeat. The guard's own rests count as harvested iterations."""
    results = []
    for comparison in blocks.comparisons():
        base, harvested = ([iterations[number] for number in numbers] for numbers in comparison)
        # What the harvested iterations would have taken alone.
        busy_scale, idle_scale = (
            sum(each.due[part] for each in harvested) / max(sum(each.due[part] for each in base), 1)
            for part in (0, 1)
        )
        busy_ns = busy_scale * sum(each.busy_ns for each in base)
        idle_ns = idle_scale * sum(each.idle_ns for each in base)
        total_ns = sum(each.total_ns for each in harvested)
        bounds = [bisect.bisect(step_ends_ns, at) for at in (harvested[0].start_ns, harvested[-1].end_ns)]
        side_ns = (bounds[1] - bounds[0]) * alone_step_ns
        results.append(
            Figures(
                bubble_share=idle_ns / (busy_ns + idle_ns),
                yield_=side_ns / max(idle_ns, 1),
                slowdown=sum(each.busy_ns for each in harvested) / busy_ns - 1,
                time_increase=total_ns / (busy_ns + idle_ns) - 1,
                side_share=side_ns / total_ns,
            )
        )
    return results


def steps_by_iteration(iterations: Sequence[TrainedIteration], step_ends_ns: Sequence[int]) -> list[int]:
    """How many steps ended in each. It shows a start-up, the guard's rests and a short ration."""
    return [
        bisect.bisect(step_ends_ns, each.end_ns) - bisect.bisect(step_ends_ns, each.start_ns)
        for each in iterations
    ]


def check_possible(task: str, repeats: Sequence[Figures], only_in_bubbles: bool) -> None:
    """Refuses more side work than there was time for."""
    whole = mean(repeats)
    # Bubbles grow by what training loses.
    room = 1 - (1 - whole.bubble_share) / (1 + max(whole.time_increase, 0)) if only_in_bubbles else 1
    if (share := whole.side_share / max(room, 1e-9)) > _MOST_SIDE_SHARE:
        raise UserError(
            f"{task} did {share:.1f} times as much in the time that it had as on a device of its own, so"
            " its rate alone is wrong. Its steps may wait for a clock or another program, or it was timed"
            " on a busy machine or in another run"
        )


def steady_step_ns(ends_ns: Sequence[int], span_ns: float) -> float | None:
    """A step's mean time over the latest `span_ns` or more. None until its two halves agree."""
    cuts = [len(ends_ns) - 1]
    while len(cuts) < 3 and cuts[-1] > 0:
        half_span_back = bisect.bisect(ends_ns, ends_ns[cuts[-1]] - span_ns / 2) - 1
        cuts.append(min(half_span_back, cuts[-1] - 2))
    if len(cuts) < 3 or cuts[-1] < 0:
        return None

    def step_ns(first: int, last: int) -> float:
        return (ends_ns[last] - ends_ns[first]) / (last - first)

    last, middle, first = cuts
    change = step_ns(middle, last) / step_ns(first, middle) - 1
    return step_ns(first, last) if abs(change) < _STEADY else None


def come_in_bursts(ends_ns: Sequence[int], span_ns: float) -> bool:
    """Whether the latest `span_ns` were nearly all silences, with many steps' lines between them."""
    latest_ns = ends_ns[max(bisect.bisect(ends_ns, ends_ns[-1] - span_ns) - 1, 0) :]
    silences_ns = [later - end for end, later in pairwise(latest_ns) if later - end > _SILENCE_NS]
    silent = sum(silences_ns) > 0.9 * (latest_ns[-1] - latest_ns[0])
    return silent and len(latest_ns) > _LINES_A_BURST * len(silences_ns)


def slowdown_error(blocks: Blocks, iterations: Mapping[int, TrainedIteration]) -> float | None:
    """The standard error of the repeats' mean slowdown, taking the iterations to vary independently.

    None where too few iterations are compared to show their spread.
    """
    weights: defaultdict[int, float] = defaultdict(float)  # a baseline between two harvests counts for both
    squares = freedom = 0.0
    for comparison in blocks.comparisons():
        for numbers in comparison:
            busy_ns = [iterations[number].busy_ns / iterations[number].due[0] for number in numbers]
            mean_ns = statistics.fmean(busy_ns)
            squares += sum((each / mean_ns - 1) ** 2 for each in busy_ns)
            freedom += len(numbers) - 1
            for number in numbers:
                weights[number] += 1 / len(numbers) / blocks.repeats
    if freedom < _LEAST_FREEDOM:
        return None
    return math.sqrt(squares / freedom) * math.hypot(*weights.values())


def mean(results: Sequence[Figures]) -> Figures:
    return Figures(
        *(statistics.fmean(column) for column in zip(*(vars(r).values() for r in results), strict=True))
    )


def wake_up_delays_ns(blocks: Blocks, iterations: Mapping[int, TrainedIteration]) -> list[int]:
    """How much later than is usual alone the trainer's first kernel ended, after each harvested wait."""
    delays_ns = []
    for comparison in blocks.comparisons():
        alone_ns, beside_ns = (
            [ns for number in numbers if (ns := iterations[number].first_kernel_ns) is not None]
            for numbers in comparison
        )
        delays_ns += [ns - statistics.median_low(alone_ns) for ns in beside_ns]
    return delays_ns


def p99_seconds(lengths_ns: Sequence[int]) -> float | None:
    if len(lengths_ns) < 2:
        return None
    return statistics.quantiles(lengths_ns, n=100, method="inclusive")[-1] / 1e9


def resume_latencies_ns(iterations: Sequence[TrainedIteration], spans: Sequence[Span]) -> list[int]:
    """From the trainer's beginning a wait, by its own clock, to the side task's first launch."""
    starts_ns = sorted(span.start_ns for span in spans if span.kind == "side")
    latencies_ns = []
    for iteration in iterations:
        for began_ns in iteration.waits_ns:
            ended_ns = next((start for start, end in iteration.compute if end > began_ns), began_ns)
            first = bisect.bisect(starts_ns, began_ns)
            latencies_ns += [start - began_ns for start in starts_ns[first : first + 1] if start < ended_ns]
    return latencies_ns
