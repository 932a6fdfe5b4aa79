"""What each kind of grant yields and costs beside the `uneven` stage of `freeride bench`.

    python benchmarks/uneven_grants.py --json uneven-grants.json vgg19 graph_sgd

No guard runs. Iterations take turns: rests, predicted grants alone, and open-ended grants too, in waits that
promise to last each of some patiences. Each pass is compared with the others of its kind and length.
"""

import argparse
import bisect
import json
import math
import shlex
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from freeride_api.savings import Prices
from freeride_api.states import Sharing
from freeride_cli.bench.figures import Blocks
from freeride_cli.bench.modes import Mode
from freeride_cli.bench.session import Plan
from freeride_cli.bench.suite import Suite
from freeride_cli.bench.trainers import UNEVEN_LAYERS, UNEVEN_WIDTH, Pipeline
from freeride_cli.local.machine import open_machine
from freeride_sidecar.harvest import device as harvested_device
from freeride_sidecar.model import Harvest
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


class KeepingIterations(Suite):
    def _describe(self, trial, session, alone_step_ns):
        baseline = self.plan.blocks.baseline
        steps = trial.steps_by_iteration[-baseline - len(trial.iterations) : -baseline]
        records = [
            {
                "number": each.number,
                "turn": turn_of(each.number),
                "work_ms": round(count * alone_step_ns / 1e6, 1),
                "passes": [*passes(each)],
            }
            for each, count in zip(trial.iterations, steps, strict=True)
        ]
        return {"turns": list(summarize(records)), "iterations": records}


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--sharing", type=Sharing, default=Sharing.SHARED)
    parser.add_argument("--cycles", type=int, default=6)
    settings = parser.parse_args()
    harvested_device.Arbiter = Cycle
    with open_machine("auto") as machine:
        device = machine.backend.devices()[0]
        blocks = Blocks(repeats=1, harvest=settings.cycles * len(TURNS) * TURN, baseline=2)
        plan = Plan(blocks, 8, device.total_bytes // 4, patience_seconds=60, learning=40)
        harvest = Harvest(True, math.inf, 0, machine.headroom_bytes, settings.sharing)
        size = {"layers": UNEVEN_LAYERS, "width": UNEVEN_WIDTH} if machine.has_gpus else {}
        trainer = Pipeline(nccl_receive=machine.has_gpus, uneven=True, **size)
        result = {"device": device.model, "command": shlex.join(["python", *sys.argv]), "rows": []}
        suite = KeepingIterations(machine, trainer, harvest, plan, Prices())
        for row in suite.rows(settings.tasks, [Mode.IMPERATIVE], {}, print):
            print(*map(json.dumps, row["turns"]), sep="\n")
            result["rows"].append(row)
            settings.json.write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()
