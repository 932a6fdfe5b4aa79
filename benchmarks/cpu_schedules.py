"""The yield of a real two-stage GPT on two cores, under each of torch's seven schedules.

Each stage has a side task, an unchanged program that computes. Yield is taken over iterations 20 to 59, from
the programs' own clocks, against the bubbles of 20 further iterations without side tasks. A shared machine's
speed drifts by far more than the budget, so the cost comes from 200 more: two with side tasks, two without.

It needs torch and the source folders on PYTHONPATH, and no installation. It runs one schedule on each pair of
the physical cores that it may use, so `taskset` says how many run at once. With more than two, the sidecars
have cores apart from the stages', as they have beside a GPU.
"""

import argparse
import bisect
import json
import math
import os
import queue
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from freeride_cli.bench.traces import Trace, TrainedIteration
from freeride_cli.local.child import held
from freeride_cli.local.machine import open_machine
from freeride_cli.local.node import Node
from freeride_sidecar.model import Harvest, Task
from freeride_sidecar.scheduling.arbiter import Tuning

SINGLE_STAGE, V_SHAPED = ("GPipe", "1F1B"), ("ZBVZeroBubble", "DualPipeV")
SCHEDULES = (*SINGLE_STAGE, "Interleaved1F1B", "LoopedBFS", "InterleavedZeroBubble", *V_SHAPED)
MEASURED, BASELINE, PAIRED = range(20, 60), range(61, 81), range(84, 284)
LAYERS, WIDTH, CONTEXT, BATCH, MICRO_BATCHES = 4, 128, 128, 16, 4
SIDE_TASK = """
import itertools, os, sys, time
trace = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
for _ in range(int(sys.argv[2])) or itertools.count():
    sum(range(20_000))
    os.write(trace, b'{"end_ns": %d, "cpu_ns": %d}\\n' % (time.monotonic_ns(), time.process_time_ns()))
"""


def train(name, path):
    import torch
    from torch import distributed
    from torch.distributed import pipelining

    import freeride
    from freeride_workloads.transformer import VOCABULARY, stage_module

    def timed(function):
        def call(*args, **kwargs):
            start_ns = time.monotonic_ns()
            result = function(*args, **kwargs)
            if not compute or compute[-1][0] < start_ns:  # or it was counted, by a call inside this one
                compute.append((start_ns, time.monotonic_ns()))
            return result

        return call

    def loss(logits, target):
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), target.flatten())

    distributed.init_process_group("gloo")
    rank, compute, stages = distributed.get_rank(), [], []
    indices = [rank] if name in SINGLE_STAGE else [rank, 3 - rank if name in V_SHAPED else 2 + rank]
    for index in indices:
        count = 2 * len(indices)
        module = stage_module(index, count, layers=LAYERS, width=WIDTH, heads=2, context=CONTEXT, seed=0)
        stages.append(stage := pipelining.PipelineStage(module, index, count, torch.device("cpu")))
        # It only warms NCCL up, and in torch 2.11 has the foot of a V send to itself, which gloo cannot.
        stage._get_init_p2p_neighbors_ops = list
        for method in ("forward_one_chunk", "backward_one_chunk", "backward_weight_one_chunk"):
            setattr(stage, method, timed(getattr(stage, method)))
    schedule = getattr(pipelining.schedules, f"Schedule{name}")(
        stages[0] if name in SINGLE_STAGE else stages, MICRO_BATCHES, timed(loss)
    )
    freeride.attach(schedule)
    optimizer = torch.optim.AdamW([p for each in stages for p in each.submod.parameters()], fused=True)
    with open(path, "a", buffering=1) as trace:
        for iteration in range(PAIRED.stop):
            start_ns, cpu_ns = time.monotonic_ns(), time.process_time_ns()
            text = torch.randint(VOCABULARY, (BATCH, CONTEXT + 1), generator=torch.manual_seed(iteration))
            inputs = [text[:, :-1].contiguous()] if any(each.is_first for each in stages) else []
            target = text[:, 1:].contiguous() if any(each.is_last for each in stages) else None
            schedule.step(*inputs, target=target, return_outputs=False)
            timed(optimizer.step)()
            optimizer.zero_grad()
            distributed.all_reduce(torch.ones(1))
            times = {"start_ns": start_ns, "end_ns": time.monotonic_ns(), "compute": compute}
            times["cpu_ns"] = time.process_time_ns() - cpu_ns
            trace.write(json.dumps({"stage": rank, "iteration": iteration, **times}) + "\n")
            compute.clear()
    distributed.destroy_process_group()


def step_alone_ns(path):
    """At the machine's fastest, so that a slow moment cannot raise the yield."""
    trace = Trace(path)
    subprocess.run([sys.executable, "-c", SIDE_TASK, trace.path, "3001"], check=True)
    steps_ns = [later - earlier for earlier, later in pairwise(trace.step_ends_ns())]
    return min(statistics.median(steps_ns[at : at + 100]) for at in range(0, len(steps_ns), 100))


def is_withheld(number):
    return number % 4 >= 2 if number in PAIRED else number >= MEASURED.stop


def paired_cost(name, times_ns):
    pairs = [sum(times_ns[at : at + 2]) / sum(times_ns[at + 2 : at + 4]) for at in PAIRED[::4]]
    logarithms = list(map(math.log, pairs))
    error = statistics.stdev(logarithms) / math.sqrt(len(pairs))
    return {name: math.expm1(statistics.fmean(logarithms)), f"{name}_error": error}


def measure(name, budget, pair, spare):
    harvest, tuning = Harvest(max_slowdown=budget), Tuning(withheld=is_withheld)
    os.sched_setaffinity(0, {*pair, *spare})
    with open_machine("cpu", pair) as machine, Node(machine, harvest, tuning) as node:
        step_ns, trace = step_alone_ns(machine.directory / "before"), Trace(machine.directory / "trainer")
        command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        command += ["--nproc-per-node", "2", __file__, "--train", name, str(trace.path)]
        trainer, sides = node.start_trainer(command, {"OMP_NUM_THREADS": "1"}), []
        for stage, device in enumerate(machine.backend.devices()):
            while not node.sidecar.snapshot()[stage].offered_bytes:
                if trainer.status is not None:
                    sys.exit(f"the trainer ended before it was harvested, under {name}")
                time.sleep(0.05)
            sides.append(Trace(machine.directory / device.id))
            owner, _ = node.prepare(held([sys.executable, "-c", SIDE_TASK, str(sides[-1].path), "0"]), {})
            node.admit(Task(owner, owner, device.id, 256 << 20))
        for thread in threading.enumerate():
            os.sched_setaffinity(thread.native_id, spare or pair)
        while trainer.status is None and len(trace.records()) < 2 * BASELINE.start:
            time.sleep(0.2)
        devices = node.sidecar.snapshot()
        trainer.process.wait()
        step_ns = min(step_ns, step_alone_ns(machine.directory / "after"))
        stages = [
            of_stage([each for each in trace.records() if each["stage"] == at], side, step_ns, devices[at])
            for at, side in enumerate(sides)
        ]
    worked, bubbles, idle = (
        sum(each[f"{part}_seconds"] for each in stages) for part in ("worked", "bubble", "idle_core")
    )
    yields = {"yield": worked / bubbles, "yield_of_idle_core": worked / idle}
    return {"schedule": name, **yields, "load": os.getloadavg()[0], "stages": stages}


def of_stage(records, side, step_ns, device):
    iterations = [TrainedIteration.from_record(each) for each in records]
    cpu_ns = statistics.fmean(records[number]["cpu_ns"] for number in BASELINE)
    harvested, baseline = ([iterations[number] for number in part] for part in (MEASURED, BASELINE))
    ends_ns, mean = side.step_ends_ns(), statistics.fmean
    steps_by_start = [bisect.bisect(ends_ns, each.start_ns) for each in iterations]
    steps = steps_by_start[MEASURED.stop] - steps_by_start[MEASURED.start]
    all_steps = steps_by_start[BASELINE.start]
    busy_ns, total_ns = mean(each.busy_ns for each in baseline), mean(each.total_ns for each in baseline)
    return {
        "worked_seconds": steps * step_ns / 1e9,
        "bubble_seconds": (total_ns - busy_ns) * len(harvested) / 1e9,
        # Between its passes the trainer also uses the core itself, to send and to follow its schedule.
        "idle_core_seconds": (total_ns - cpu_ns) * len(harvested) / 1e9,
        "iteration_seconds": total_ns / 1e9,
        **paired_cost("slowdown", [each.busy_ns for each in iterations]),
        **paired_cost("time_increase", [each.total_ns for each in iterations]),
        # Up to the baseline: the steps at their time alone, the side task's CPU clock, the sidecar's account.
        "all_worked_seconds": all_steps * step_ns / 1e9,
        "all_cpu_seconds": side.records()[all_steps - 1]["cpu_ns"] / 1e9 if all_steps else None,
        "status": {
            field: getattr(device, f"{field}_seconds")
            for field in ("bubble", "harvested", "unharvested", "overhead", "wake_up_delay")
        },
        "busy_total_and_worked_ms": [
            [round(ns / 1e6, 1) for ns in (each.busy_ns, each.total_ns, (after - before) * step_ns)]
            for each, (before, after) in zip(iterations, pairwise(steps_by_start), strict=False)
        ],
    }


def split_cores():
    """Pairs for stages, and the rest. A side task would slow a stage on the other thread of its core."""
    allowed, by_siblings = sorted(os.sched_getaffinity(0)), {}
    for core in allowed:
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        by_siblings.setdefault(siblings.read_text() if siblings.exists() else core, core)
    cores = list(by_siblings.values()) if len(by_siblings) > 1 else allowed
    cores = cores[:-1] if cores == allowed and len(cores) > 2 else cores
    pairs = list(zip(cores[::2], cores[1::2], strict=False))
    return pairs, sorted(set(allowed).difference(*pairs))


def measure_apart(name, percent, free_pairs, spare):
    """In a process of its own, with its own sidecar. A schedule that fails leaves the others' rows."""
    pair = free_pairs.get()
    command = [sys.executable, __file__, "--measure", json.dumps([name, percent / 100, pair, spare])]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    free_pairs.put(pair)
    if done.returncode:
        print(f"{name:22} failed", flush=True)
        return None
    row = json.loads(done.stdout.splitlines()[-1]) | {"cores": pair, "sidecar_cores": spare or pair}
    increase, error = (row["stages"][0][key] for key in ("time_increase", "time_increase_error"))
    print(f"{name:22} yield {row['yield']:4.0%}   time increase {increase:+.1%} ± {error:.1%}", flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedule", action="append", choices=SCHEDULES, help="default: all")
    parser.add_argument("--max-slowdown-percent", type=float, default=1.0)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument(
        "--each-iteration", action="store_true", help="put every iteration's times in the JSON"
    )
    parser.add_argument("--train", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    settings = parser.parse_args()
    percent, free_pairs = settings.max_slowdown_percent, queue.SimpleQueue()
    if settings.train:
        train(*settings.train)
        return
    if settings.measure:
        print(json.dumps(measure(*json.loads(settings.measure))))
        return
    pairs, spare = split_cores()
    if not pairs:
        sys.exit("it needs two cores")
    for pair in pairs:
        free_pairs.put(pair)
    rows, names = [], settings.schedule or SCHEDULES
    with ThreadPoolExecutor(len(pairs)) as pool:
        results = pool.map(lambda name: measure_apart(name, percent, free_pairs, spare), names)
        for row in filter(None, results):
            rows.append(row)
            for stage in () if settings.each_iteration else row["stages"]:
                del stage["busy_total_and_worked_ms"]
            if settings.json:
                settings.json.write_text(json.dumps({"max_slowdown_percent": percent, "rows": rows}) + "\n")
    sys.exit(len(rows) < len(names))


if __name__ == "__main__":
    main()
