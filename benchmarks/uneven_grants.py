"""What each kind of grant yields and costs beside the `uneven` stage of `freeride bench`.

    python benchmarks/uneven_grants.py --json uneven-grants.json vgg19 graph_sgd

No guard runs. Iterations take turns: rests, predicted grants alone, and open-ended grants too, in waits that
promise to last each of some patiences. Each pass is compared with the others of its kind and length.
"""

import bisect
import math
import statistics
from collections import defaultdict

import turns

from freeride_cli.bench.figures import Blocks
from freeride_cli.bench.session import Plan
from freeride_cli.bench.trainers import UNEVEN_LAYERS, UNEVEN_WIDTH, Pipeline
from freeride_sidecar.scheduling.arbiter import Arbiter
from freeride_sidecar.scheduling.wake_ups import NEVER
from freeride_workloads.neighbours import Lengths, order

REST, PREDICTED = "rest", "predicted"
TURNS, TURN = (REST, 0, PREDICTED, 40), 5  # numbers are milliseconds of patience
CONTEXT = 1024
charges = []  # when the trainer woke, how late side work ended, and what was charged for that


def turn_of(iteration):
    return TURNS[iteration // TURN % len(TURNS)]


class Cycle(Arbiter):
    def harvests(self, iteration):
        return turn_of(iteration) != REST and super().harvests(iteration)

    def charge(self, late_ns, *details):
        before_ns = self.accounts.late_ns
        super().charge(late_ns, *details)
        charges.append((self.woke_ns, late_ns, self.accounts.late_ns - before_ns))

    @property
    def _patience_ns(self):
        turn = turn_of(self.ranks.first_stage.iteration)
        return NEVER if turn in (REST, PREDICTED) else turn * 1_000_000


def passes(iteration):
    """Kind and tokens, and in ms: the wait before, the pass, how late side work ended, and the charge."""
    tokens = Lengths(CONTEXT, Pipeline.micro_batches, uneven=True).of(iteration.number)
    operations = [*order(Pipeline.stage, Pipeline.stages, Pipeline.micro_batches), ("update", 0)]
    for (kind, index), began, (start, end) in zip(
        operations, iteration.waits_ns, iteration.compute, strict=True
    ):
        its = charges[bisect.bisect(charges, (began,)) : bisect.bisect(charges, (end,))]
        times_ns = max(start - began, 0), end - start, *(sum(each[n] for each in its) for n in (1, 2))
        yield [kind, tokens[index] * (kind != "update"), *(round(ns / 1e6, 2) for ns in times_ns)]


def record(iterations):
    for each, work_ms in iterations:
        turn = turn_of(each.number)
        yield {"number": each.number, "turn": turn, "work_ms": work_ms, "passes": [*passes(each)]}


def summarize(records):
    """For each turn, means over its iterations. Its cost is against the rests."""
    lengths_ms = defaultdict(list)
    for each in records:
        for kind, tokens, _, pass_ms, *_ in each["passes"]:
            lengths_ms[kind, tokens].append(pass_ms)
    usual_ms = {key: statistics.fmean(its) for key, its in lengths_ms.items()}
    by_turn = {turn: [each for each in records if each["turn"] == turn] for turn in TURNS}
    extra_ms = {
        turn: [sum(row[3] - usual_ms[row[0], row[1]] for row in each["passes"]) for each in its]
        for turn, its in by_turn.items()
    }
    for turn, its in by_turn.items():
        waited_ms, busy_ms, _, charged_ms = (
            sum(row[n] for each in its for row in each["passes"]) / len(its) for n in range(2, 6)
        )
        errors = (statistics.variance(extra_ms[each]) / len(extra_ms[each]) for each in (turn, REST))
        figures = {
            "yield": statistics.fmean(each["work_ms"] for each in its) / waited_ms,
            "busy_ms": busy_ms,
            "cost_ms": statistics.fmean(extra_ms[turn]) - statistics.fmean(extra_ms[REST]),
            "error_ms": math.sqrt(sum(errors)),
            "charged_ms": charged_ms,
        }
        yield {"turn": turn} | {name: round(value, 3) for name, value in figures.items()}


def set_up(machine, quota_bytes, cycles):
    blocks = Blocks(repeats=1, harvest=cycles * len(TURNS) * TURN, baseline=2)
    size = {"layers": UNEVEN_LAYERS, "width": UNEVEN_WIDTH} if machine.has_gpus else {}
    trainer = Pipeline(nccl_receive=machine.has_gpus, uneven=True, **size)
    return trainer, Plan(blocks, 8, quota_bytes, patience_seconds=60, learning=40)


if __name__ == "__main__":
    turns.main(__doc__, Cycle, set_up, record, summarize, cycles=6)
