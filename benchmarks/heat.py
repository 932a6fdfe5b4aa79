"""What a side program costs the stage of `freeride bench`, by the part of each bubble that it is granted.

    python benchmarks/heat.py --json heat.json "python benchmarks/programs/graph_training.py"

A fixed cycle of parts stands in the guard's place, each for five iterations, of which the first is left out.
"""

import argparse
import bisect
import json
import math
import shlex
import statistics
import sys
import threading
import time
from pathlib import Path

from freeride_api.savings import Prices
from freeride_cli.bench.figures import Blocks
from freeride_cli.bench.modes import Mode
from freeride_cli.bench.programs import Program
from freeride_cli.bench.session import Plan
from freeride_cli.bench.suite import Suite
from freeride_cli.bench.trainers import Pipeline
from freeride_cli.local.machine import open_machine
from freeride_sidecar.model import Harvest
from freeride_sidecar.scheduling import arbiter, guard

PARTS, TURN = (0, 0.85, 0.5, 1, 0.7), 5
READINGS = ("milliwatts", "sm_mhz", "celsius")


def part_of(iteration):
    return PARTS[iteration // TURN % len(PARTS)]


class Cycle(guard.Guard):
    """With no budget, the rest of the guard stands still."""

    part = 1.0

    def rests(self, iteration):
        return not part_of(iteration)

    def observe(self, iteration, harvested, shared):
        self.part = part_of(iteration.number + 1) or 1.0


class KeepingIterations(Suite):
    def _describe(self, trial, session, alone_step_ns):
        return {"iterations": trial.iterations, "steps": trial.steps_by_iteration, "step_ns": alone_step_ns}


def watch(samples):
    import pynvml
    from record_clock import sample

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    while True:
        samples.append(sample(handle))
        time.sleep(0.05)


def records(row, baseline, samples):
    times_ns = [each["at_ns"] for each in samples]
    steps = row["steps"][-baseline - len(row["iterations"]) : -baseline]
    for each, count in zip(row["iterations"], steps, strict=True):
        seen = samples[bisect.bisect(times_ns, each.start_ns) : bisect.bisect(times_ns, each.end_ns)]
        record = {"number": each.number, "part": part_of(each.number), "steps": count}
        record |= {"passes_ms": [round((end - start) / 1e6, 2) for start, end in each.compute]}
        record |= {"busy_ms": each.busy_ns / 1e6, "idle_ms": each.idle_ns / 1e6}
        yield record | {name: round(statistics.fmean(x[name] for x in seen)) for name in READINGS if seen}


def summarize(iterations, step_ms):
    by_part = {
        part: [each for each in iterations if each["part"] == part and each["number"] % TURN]
        for part in sorted(PARTS)
    }

    def mean(part, name):
        return statistics.fmean(each[name] for each in by_part[part])

    def error_ms(part):
        return statistics.stdev(each["busy_ms"] for each in by_part[part]) / math.sqrt(len(by_part[part]))

    for part, its in by_part.items():
        yield {
            "part": part,
            "yield": mean(part, "steps") * step_ms / mean(0, "idle_ms"),
            "slowdown": mean(part, "busy_ms") / mean(0, "busy_ms") - 1,
            "slowdown_error": math.hypot(error_ms(part), error_ms(0)) / mean(0, "busy_ms"),
        } | {name: mean(part, name) for name in READINGS if name in its[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", help="a command that prints a line after each step")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--cycles", type=int, default=4)
    settings, samples = parser.parse_args(), []
    arbiter.Guard = Cycle
    with open_machine("auto") as machine:
        device = machine.backend.devices()[0]
        if machine.has_gpus:
            threading.Thread(target=watch, args=[samples], daemon=True).start()
        blocks = Blocks(repeats=1, harvest=settings.cycles * len(PARTS) * TURN, baseline=2)
        programs = {settings.side: Program(settings.side, ".")}
        plan = Plan(blocks, 0, device.total_bytes // 4, patience_seconds=60, programs=programs)
        harvest = Harvest(True, math.inf, 0, machine.headroom_bytes)
        suite = KeepingIterations(machine, Pipeline(nccl_receive=machine.has_gpus), harvest, plan, Prices())
        [row] = suite.rows([settings.side], [Mode.IMPERATIVE], {}, print)
    iterations = list(records(row, blocks.baseline, samples))
    parts = list(summarize(iterations, row["step_ns"] / 1e6))
    result = {"device": device.model, "command": shlex.join(["python", *sys.argv]), "parts": parts}
    settings.json.write_text(json.dumps(result | {"iterations": iterations}) + "\n")
    print(*map(json.dumps, parts), sep="\n")


if __name__ == "__main__":
    main()
