"""Runs the benchmarks in which no guard runs, and an arbiter of their own gives iterations turns."""

import argparse
import json
import math
import shlex
import sys
from pathlib import Path

from freeride_api.savings import Prices
from freeride_api.states import Sharing
from freeride_cli.bench.modes import Mode
from freeride_cli.bench.suite import Suite
from freeride_cli.local.machine import open_machine
from freeride_sidecar.harvest import device as harvested_device
from freeride_sidecar.model import Harvest


def main(description, arbiter, set_up, record, summarize, cycles):
    """`set_up` gives the trainer and the plan, from the machine, a task's quota and the number of cycles."""

    class KeepingIterations(Suite):
        def _describe(self, trial, session, alone_step_ns):
            baseline = self.plan.blocks.baseline
            steps = trial.steps_by_iteration[-baseline - len(trial.iterations) : -baseline]
            work_ms = (round(count * alone_step_ns / 1e6, 1) for count in steps)
            records = list(record(zip(trial.iterations, work_ms, strict=True)))
            return {"turns": list(summarize(records)), "iterations": records}

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--sharing", type=Sharing, default=Sharing.SHARED)
    parser.add_argument("--cycles", type=int, default=cycles)
    settings = parser.parse_args()
    harvested_device.Arbiter = arbiter
    with open_machine("auto") as machine:
        device = machine.backend.devices()[0]
        trainer, plan = set_up(machine, device.total_bytes // 4, settings.cycles)
        harvest = Harvest(True, math.inf, 0, machine.headroom_bytes, settings.sharing)
        result = {"device": device.model, "command": shlex.join(["python", *sys.argv]), "rows": []}
        suite = KeepingIterations(machine, trainer, harvest, plan, Prices())
        for row in suite.rows(settings.tasks, [Mode.IMPERATIVE], {}, print):
            print(*map(json.dumps, row["turns"]), sep="\n")
            result["rows"].append(row)
            settings.json.write_text(json.dumps(result) + "\n")
