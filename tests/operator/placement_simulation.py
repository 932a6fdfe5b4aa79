"""Our placement beside the FreeRide paper's. Run `python -m tests.operator.placement_simulation`."""

import random
from dataclasses import dataclass, replace
from statistics import fmean

from freeride_api.quantity import GIB
from freeride_operator.placement.hosts import Demand, Resident, Site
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
    sites, owner = [], job()
    for _ in range(4):
        micro_batches, forward = rng.choice((4, 8, 16, 32)), rng.uniform(0.02, 0.1)
        least, rise = rng.uniform(2, 16), rng.uniform(4, 12)
        iteration = 3 * forward * (micro_batches + 3)
        for stage in range(4):
            between_iterations, first_backward = 3 * forward * stage, 2 * forward * (3 - stage)
            lengths = filter(None, [between_iterations, first_backward, *[forward] * (3 - stage)])
            bubbles = tuple((seconds, seconds / iteration) for seconds in lengths)
            offered = int((least + rise * stage) * GIB)
            sites.append(
                Site(f"GPU-{len(sites)}", len(sites), owner, "trainer", offered, SLOTS, (stage,), bubbles)
            )
    return sites


def arrivals(rng, sites, load):
    """Tasks with `load` times as much work as there is bubble time. A third pause only between steps."""
    budget = load * HORIZON_MINUTES * sum(share for site in sites for _, share in site.bubbles)
    tasks = []
    while budget > 0:
        gib = rng.choices((2, 4, 8, 16, 24), weights=(3, 3, 2, 1, 1))[0]
        step = rng.uniform(0.015, 0.15) if rng.random() < 1 / 3 else None
        demand = Demand(f"task-{len(tasks)}", "team", gib * GIB, step_seconds=step)
        tasks.append(Work(demand, rng.randrange(HORIZON_MINUTES), rng.uniform(5, 40)))
        budget -= tasks[-1].minutes
    return tasks


def ours(demand, sites):
    decision = place(demand, [host(*sites)])
    return decision.site if isinstance(decision, Start) else None


def papers(demand, sites):
    """Enough memory, then the fewest tasks. It is given our queue: the paper rejects what does not fit."""
    fitting = [
        site for site in sites if site.free_bytes >= demand.memory_bytes and len(site.residents) < SLOTS
    ]
    return min(fitting, key=lambda site: len(site.residents), default=None)


def pace(work, site):
    """Work done in a minute. The residents take the bubbles in turn."""
    step, total = work.demand.step_seconds, 0
    for seconds, share in site.bubbles:
        usable = seconds - SWITCH_SECONDS
        total += share * (usable // step * step if step else usable) / seconds
    return total / len(site.residents)


def harvest(policy, seed, load):
    """The share of all bubble time that became side work."""
    rng = random.Random(seed)
    sites = pipelines(rng)
    coming = sorted(arrivals(rng, sites, load), key=lambda work: -work.arrival)
    waiting, running, done, freed = [], {}, 0, False
    for minute in range(HORIZON_MINUTES):
        candidates, waiting = (waiting, []) if freed else ([], waiting)
        while coming and coming[-1].arrival == minute:
            candidates.append(coming.pop())
        for work in candidates:
            if site := policy(work.demand, sites):
                name = work.demand.task_uid
                resident = Resident(name, name, work.demand.memory_bytes)
                sites[site.index], running[name] = replace(site, residents=(*site.residents, resident)), work
            else:
                waiting.append(work)
        freed = False
        for site in sites:
            for resident in site.residents:
                work = running[resident.pod]
                progress = min(pace(work, site), work.minutes)
                work.minutes, done = work.minutes - progress, done + progress
            staying = tuple(each for each in site.residents if running[each.pod].minutes > 0)
            if len(staying) < len(site.residents):
                sites[site.index], freed = replace(site, residents=staying), True
    return done / (HORIZON_MINUTES * sum(share for site in sites for _, share in site.bubbles))


def main():
    seeds = range(100)
    print("| Load | Paper's | Ours | Gain | Seeds where ours harvests more |\n|---|---|---|---|---|")
    for load in (0.25, 0.5, 0.75, 1, 1.5, 2):
        theirs, mine = ([harvest(policy, seed, load) for seed in seeds] for policy in (papers, ours))
        wins = sum(a > b for a, b in zip(mine, theirs, strict=True))
        gain = fmean(mine) / fmean(theirs) - 1
        print(
            f"| {load:g} | {fmean(theirs):.1%} | {fmean(mine):.1%} | {gain:+.1%} | {wins} of {len(seeds)} |"
        )


if __name__ == "__main__":
    main()
