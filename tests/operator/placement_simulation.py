"""Our placement beside the FreeRide paper's. Run `python -m tests.operator.placement_simulation`."""

import json
import random
from dataclasses import dataclass, replace
from statistics import fmean

from freeride_api.quantity import GIB
from freeride_operator.placement.hosts import Demand, Device, SidePod
from freeride_operator.placement.policy import Start, place
from tests.operator.builders import host, job

HORIZON_MINUTES = 12 * 60
SLOTS = 4
SWITCH_SECONDS = 0.002


@dataclass
class Work:
    demand: Demand
    arrival: int
    minutes: float  # left to do, on a device of its own


def pipelines(rng):
    """Four 1F1B jobs of four stages. An earlier stage holds more activations, and so offers less."""
    devices, owner = [], job()
    for _ in range(4):
        micro_batches, forward = rng.choice((4, 8, 16, 32)), rng.uniform(0.02, 0.1)
        least, rise = rng.uniform(2, 16), rng.uniform(4, 12)
        iteration = 3 * forward * (micro_batches + 3)
        for stage in range(4):
            between_iterations, first_backward = 3 * forward * stage, 2 * forward * (3 - stage)
            lengths = filter(None, [between_iterations, first_backward, *[forward] * (3 - stage)])
            bubbles = tuple((seconds, seconds / iteration) for seconds in lengths)
            offered = int((least + rise * stage) * GIB)
            devices.append(
                Device(
                    f"GPU-{len(devices)}", len(devices), owner, "trainer", offered, SLOTS, (stage,), bubbles
                )
            )
    return devices


def arrivals(rng, devices, load):
    """Tasks with `load` times as much work as there is bubble time. A third pause only between steps."""
    budget = load * HORIZON_MINUTES * sum(share for device in devices for _, share in device.bubbles)
    tasks = []
    while budget > 0:
        gib = rng.choices((2, 4, 8, 16, 24), weights=(3, 3, 2, 1, 1))[0]
        step = rng.uniform(0.015, 0.15) if rng.random() < 1 / 3 else None
        demand = Demand(f"task-{len(tasks)}", "team", gib * GIB, step_seconds=step)
        tasks.append(Work(demand, rng.randrange(HORIZON_MINUTES), rng.uniform(5, 40)))
        budget -= tasks[-1].minutes
    return tasks


def ours(demand, devices):
    decision = place(demand, [host(*devices)])
    return decision.device if isinstance(decision, Start) else None


def papers(demand, devices):
    """Enough memory, then the fewest tasks. It is given our queue: the paper rejects what does not fit."""
    fitting = [
        device
        for device in devices
        if device.free_bytes >= demand.memory_bytes and len(device.side_pods) < SLOTS
    ]
    return min(fitting, key=lambda device: len(device.side_pods), default=None)


def pace(work, device):
    """Work done in a minute. The side_pods take the bubbles in turn."""
    step, total = work.demand.step_seconds, 0
    for seconds, share in device.bubbles:
        usable = seconds - SWITCH_SECONDS
        total += share * (usable // step * step if step else usable) / seconds
    return total / len(device.side_pods)


def harvest(policy, seed, load):
    """The share of all bubble time that became side work."""
    rng = random.Random(seed)
    devices = pipelines(rng)
    coming = sorted(arrivals(rng, devices, load), key=lambda work: -work.arrival)
    waiting, running, done, freed = [], {}, 0, False
    for minute in range(HORIZON_MINUTES):
        candidates, waiting = (waiting, []) if freed else ([], waiting)
        while coming and coming[-1].arrival == minute:
            candidates.append(coming.pop())
        for work in candidates:
            if device := policy(work.demand, devices):
                name = work.demand.task_uid
                side_pod = SidePod(name, name, work.demand.memory_bytes)
                devices[device.index], running[name] = (
                    replace(device, side_pods=(*device.side_pods, side_pod)),
                    work,
                )
            else:
                waiting.append(work)
        freed = False
        for device in devices:
            for side_pod in device.side_pods:
                work = running[side_pod.pod]
                progress = min(pace(work, device), work.minutes)
                work.minutes, done = work.minutes - progress, done + progress
            staying = tuple(each for each in device.side_pods if running[each.pod].minutes > 0)
            if len(staying) < len(device.side_pods):
                devices[device.index], freed = replace(device, side_pods=staying), True
    return done / (HORIZON_MINUTES * sum(share for device in devices for _, share in device.bubbles))


def main():
    seeds, rows = range(100), []
    for load in (0.25, 0.5, 0.75, 1, 1.5, 2):
        theirs, mine = ([harvest(policy, seed, load) for seed in seeds] for policy in (papers, ours))
        row = {"load": load, "papers": fmean(theirs), "ours": fmean(mine)}
        row["gain"] = row["ours"] / row["papers"] - 1
        rows.append(row | {"seeds_won": sum(a > b for a, b in zip(mine, theirs, strict=True))})
    print(json.dumps({"seeds": len(seeds), "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
