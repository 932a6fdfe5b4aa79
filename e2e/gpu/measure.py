"""The figures of one harvest, from the traces of the trainer and the side task.

One trainer pod warms up and then runs a baseline, the harvest, and another baseline. The three are fixed
before any time is read, and a steady drift of the GPU's speed falls on both sides of the comparison alike.
"""

import statistics
from dataclasses import asdict, dataclass
from itertools import pairwise

from freeride_cli.bench import figures
from freeride_cli.bench.traces import TrainedIteration


@dataclass(frozen=True)
class Plan:
    """How many iterations each part of the run takes."""

    warm_up: int = 55  # until the GPU's temperature is steady
    baseline: int = 41
    settle: int = 26  # as in the bench: it outlasts the guard's first, frequent rests
    harvest: int = 128  # one of the guard's periods, so that its rests count at their true share
    cool_down: int = 8


@dataclass(frozen=True)
class Windows:
    """The numbers of the iterations that are compared."""

    before: range
    harvest: range
    after: range


def step_alone_ns(steps):
    """Over the later half of a run on a GPU of its own, which leaves out the start-up."""
    ends_ns = [step["end_ns"] for step in steps[len(steps) // 2 :]]
    return (ends_ns[-1] - ends_ns[0]) / (len(ends_ns) - 1)


def working_seconds(step_ends_ns, start_ns, end_ns):
    """How long a side task worked between two times, by its own clock.

    A step that was paused counts for as long as the others took. That is longer than a step takes alone.
    """
    ends_ns = [each for each in step_ends_ns if start_ns < each <= end_ns]
    lengths_ns = [b - a for a, b in pairwise(ends_ns)]
    paused_ns = 2 * min(lengths_ns)
    return len(ends_ns) * statistics.fmean(each for each in lengths_ns if each < paused_ns) / 1e9


def harvest_figures(windows, records, step_ends_ns, alone_step_ns):
    """The bench's figures, with the slowdown's standard error and what shows how far to trust it."""
    by_number = {record["iteration"]: TrainedIteration.from_record(record) for record in records}
    compared = dict(enumerate(by_number[n] for n in (*windows.before, *windows.harvest, *windows.after)))
    blocks = figures.Blocks(repeats=1, harvest=len(windows.harvest), baseline=len(windows.before))
    (found,) = figures.measure(blocks, compared, step_ends_ns, alone_step_ns)

    def busy_ns(numbers):
        return statistics.fmean(by_number[number].busy_ns for number in numbers)

    before_ns, after_ns = busy_ns(windows.before[1:]), busy_ns(windows.after[1:])
    return asdict(found) | {
        "slowdown_error": figures.slowdown_error(blocks, compared),
        "baseline_drift": after_ns / before_ns - 1,
        "slowdown_with_start_up": (
            busy_ns(range(windows.before.stop, windows.harvest.stop))
            / statistics.fmean([before_ns, after_ns])
            - 1
        ),
    }


def wrong_losses(records, reference):
    """The iterations whose loss is not that of the reference, which is one whole replay."""
    return [
        each["iteration"] for each in records if each["loss"] != reference[each["iteration"] % len(reference)]
    ]


def longest_over_usual(records):
    """The longest time from one iteration's start to the next one's, over the median."""
    lengths_ns = [b["start_ns"] - a["start_ns"] for a, b in pairwise(records)]
    return max(lengths_ns) / statistics.median(lengths_ns)
