"""What a wake-up from an open-ended grant costs the stage of `freeride bench`, and what is charged for it.

    python benchmarks/wake_ups.py --json wake-ups.json --sharing Shared resnet18 vgg19

The stage is shallow, so that it wakes often, and no receive is deferred. Its iterations take turns: rests,
predicted grants, and open-ended grants with each amount of work in flight. Predicted grants heat the GPU
alike and end in time, so the others are compared with them. A turn's first iteration is left out.
"""

import argparse
import json
import math
import shlex
import statistics
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from freeride_api.savings import Prices
from freeride_api.states import Sharing
from freeride_cli.bench.figures import Blocks
from freeride_cli.bench.modes import Mode
from freeride_cli.bench.session import Plan
from freeride_cli.bench.suite import Suite
from freeride_cli.bench.trainers import Pipeline
from freeride_cli.local.machine import open_machine
from freeride_sidecar.harvest import device as harvested_device
from freeride_sidecar.model import Harvest
from freeride_sidecar.scheduling.arbiter import Arbiter
from freeride_sidecar.scheduling.wake_ups import NEVER

REST, PREDICTED = "rest", "predicted"
TURNS, TURN = (REST, 1500, PREDICTED, 400, 750), 8  # numbers are microseconds in flight
SHORTEST_WAIT_NS = 2_000_000
charges = defaultdict(list)  # by iteration: how late side work ended, and what was charged for that
pieces = defaultdict(list)  # likewise: the work that waited for each grant


def turn_of(iteration):
    return TURNS[iteration // TURN % len(TURNS)]


class Cycle(Arbiter):
    _granted_in = 0

    def harvests(self, iteration):
        return turn_of(iteration) != REST and super().harvests(iteration)

    def deferrals(self):
        return {}

    def charge(self, late_ns, *details):
        before_ns = self.accounts.late_ns
        super().charge(late_ns, *details)
        charges[self._granted_in].append((late_ns / 1e6, (self.accounts.late_ns - before_ns) / 1e6))

    def _offer(self, bubble, claim, now_ns):
        if bubble.expected_ns < SHORTEST_WAIT_NS:
            return None
        self._granted_in = self.ranks.first_stage.iteration
        if not bubble.granted:
            pieces[self._granted_in].append(round(claim.piece_ns / 1e6, 2))
        grant, turn = super()._offer(bubble, claim, now_ns), turn_of(self._granted_in)
        return replace(grant, in_flight_ns=turn * 1000) if grant and grant.open_ended else grant

    def _open_ended_start(self, bubble, claim, predicted_ns):
        return claim.piece_ns, NEVER if turn_of(self._granted_in) in (REST, PREDICTED) else 0


class KeepingIterations(Suite):
    def _describe(self, trial, session, alone_step_ns):
        baseline = self.plan.blocks.baseline
        steps = trial.steps_by_iteration[-baseline - len(trial.iterations) : -baseline]
        records = [
            {
                "turn": turn_of(each.number),
                "work_ms": round(count * alone_step_ns / 1e6, 1),
                "idle_ms": round(each.idle_ns / 1e6, 2),
                "passes_ms": [round((end - start) / 1e6, 2) for start, end in each.compute],
                "late_and_charged_ms": [[round(ms, 2) for ms in pair] for pair in charges[each.number]],
                "pieces_ms": pieces[each.number],
            }
            for each, count in zip(trial.iterations, steps, strict=True)
            if each.number % TURN
        ]
        return {"turns": list(summarize(records)), "iterations": records}


def summarize(records):
    by_turn = {turn: [each for each in records if each["turn"] == turn] for turn in TURNS}
    # Medians, since one pause of the stage's own outweighs a hundred wake-ups.
    busy_ms = {
        turn: statistics.median(sum(each["passes_ms"]) for each in its) for turn, its in by_turn.items()
    }
    idle_ms = statistics.fmean(each["idle_ms"] for each in by_turn[REST])
    for turn, its in by_turn.items():
        pairs = [pair for each in its for pair in each["late_and_charged_ms"]]
        row = {"turn": turn, "yield": statistics.fmean(each["work_ms"] for each in its) / idle_ms}
        row |= {"busy_ms": busy_ms[turn], "grants": len(pairs) / len(its)}
        if pairs:
            row["cost_ms"] = (busy_ms[turn] - busy_ms[PREDICTED]) / row["grants"]
            row["late_ms"], row["charged_ms"] = map(statistics.fmean, zip(*pairs, strict=True))
        yield {name: round(value, 3) if isinstance(value, float) else value for name, value in row.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--sharing", type=Sharing, default=Sharing.SHARED)
    parser.add_argument("--cycles", type=int, default=4)
    settings = parser.parse_args()
    harvested_device.Arbiter = Cycle
    with open_machine("auto") as machine:
        device = machine.backend.devices()[0]
        blocks = Blocks(repeats=1, harvest=settings.cycles * len(TURNS) * TURN, baseline=2)
        plan = Plan(blocks, 0, device.total_bytes // 4, patience_seconds=40)
        harvest = Harvest(True, math.inf, 0, machine.headroom_bytes, settings.sharing)
        trainer = Pipeline(layers=3, nccl_receive=machine.has_gpus)
        result = {"device": device.model, "command": shlex.join(["python", *sys.argv]), "rows": []}
        suite = KeepingIterations(machine, trainer, harvest, plan, Prices())
        for row in suite.rows(settings.tasks, [Mode.IMPERATIVE], {}, print):
            print(*map(json.dumps, row["turns"]), sep="\n")
            result["rows"].append(row)
            settings.json.write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()
