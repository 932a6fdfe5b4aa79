"""Simulates the slowdown guard beside trainers whose true slowdown is known. No GPU is involved.

    python benchmarks/guard_simulation.py --json benchmarks/results/guard.json

The stage is that of `freeride bench`. A run begins as a new side task does. It is *over* if its true mean
slowdown exceeds the budget, and it *keeps* the part of the bubbles that it granted from iteration 26 on. The
bench's baselines count for neither.
"""

import argparse
import itertools
import json
import math
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from freeride_sidecar.scheduling.guard import Guard
from freeride_sidecar.scheduling.stage import Iteration

BUSY_NS, TOTAL_NS = 330e6, 580e6
SETTLED = 26


@dataclass(frozen=True)
class Stage:
    """A trainer, and what a side task does to it. Noise and costs are fractions of its compute time."""

    cost: Callable[[float], float]  # at a part of each bubble
    noise: float = 0.007
    replay: tuple[float, ...] = ()  # a real stage's compute times, over their median, in the place of noise
    lag: float = 0.0  # the part of the cost that comes an iteration later
    slow_heat: float = 0.0  # a further cost with every bubble, which takes 60 iterations to come and to go
    pace: Callable[[int], float] = lambda number: 1.0
    pause_ns: float = 0.0  # one of its own, among the first 24 iterations
    misleading: float = 0.0  # more noise, which happens to fall on the harvested among the first 24
    start_up: int = 0  # iterations in which the task has its grants, but does not yet use them
    free_until: int = 0  # the iteration from which its work has a cost, with no other sign of that
    erratic: float = 0.0  # if above 0, the share of the harvested iterations that bear all the cost, unevenly
    uneven: bool = False  # each of four micro-batches takes 0.3 to 3 times as long
    late_ns: int = 0  # its wake-ups' delays, in a harvested iteration
    withheld: Callable[[int], bool] = lambda step: False


def recorded_times():
    """Those of an H100's stage in results/chart, with their spikes, drift and what their side task cost."""
    for path in sorted(Path(__file__).parent.glob("results/chart/*/harvest-samples.json")):
        samples = json.loads(path.read_text())
        times = samples["busy_ns"][samples["before"][0] : samples["after"][1]]
        median = statistics.median(times)
        yield from (each / median for each in times)


REPLAYED = {"noise": 0.005, "replay": tuple(recorded_times()), "lag": 0.5}


def train(guard, stage, iterations, seed, first=0):
    """Returns the part of its bubbles that each iteration gave, and its loss, over the mean compute time."""
    draw, parts, losses, paces = random.Random(seed), [], [], []
    paused, last_cost, heat = draw.randrange(24), 0.0, 0.0
    for step, number in enumerate(range(first, first + iterations)):
        part = 0 if guard.rests(number) or stage.withheld(step) else guard.part
        heat += (stage.slow_heat * part - heat) / 60
        cost = stage.cost(part) if step >= max(stage.start_up, stage.free_until) else 0
        if stage.erratic:
            cost *= draw.expovariate(stage.erratic) * (draw.random() < stage.erratic)
        slowdown = (1 - stage.lag) * cost + stage.lag * last_cost + heat
        last_cost, pace = cost, stage.pace(number)
        if stage.uneven:
            pace *= statistics.fmean(math.exp(draw.uniform(math.log(0.3), math.log(3))) for _ in range(4))
        pause_ns = stage.pause_ns if step == paused else 0
        noise = stage.replay[number % len(stage.replay)] - 1 if stage.replay else draw.gauss(0, stage.noise)
        noise += stage.misleading if part and step < 24 else 0
        busy_ns = BUSY_NS * pace * (1 + slowdown) * (1 + noise) + pause_ns
        total_ns = TOTAL_NS * pace * draw.gauss(1, stage.noise / 4) + pause_ns
        if not stage.withheld(step):
            guard.earn(int(busy_ns))
        if stage.late_ns and part:  # from predicted bubbles, so the guard's patience does not prevent it
            guard.charge(stage.late_ns, int(part * (total_ns - busy_ns)))
            slowdown += stage.late_ns / (BUSY_NS * pace)
        guard.observe(Iteration(number, int(total_ns), int(busy_ns)), part > 0)
        parts.append(part)
        if stage.start_up:
            guard.follow_work(*(int(sum(parts[n:]) * (TOTAL_NS - BUSY_NS)) for n in (0, stage.start_up)))
        losses.append(slowdown * pace)
        paces.append(pace)
    mean_pace = statistics.fmean(paces)
    return parts, [each / mean_pace for each in losses]


def judge(budget, stage, iterations, seeds):
    """The figures of a new task's runs, each of which begins at an iteration of its own."""
    measured = [step for step in range(SETTLED, iterations) if not stage.withheld(step)]
    paid, kept, stopped = [], [], 0
    for seed in seeds:
        guard = Guard(budget)
        guard.start_over(keep_ration=False)
        parts, slowdowns = train(guard, stage, iterations, seed, first=seed * 7919 % 10_000)
        paid.append(sum(slowdowns) / (SETTLED + len(measured)))
        kept.append(statistics.fmean(parts[step] for step in measured))
        stopped += guard.exhausted
    return {
        "runs": len(paid),
        "over": statistics.fmean(each > budget for each in paid),
        "mean_slowdown": statistics.fmean(paid),
        "worst_slowdown": max(paid),
        "mean_kept": statistics.fmean(kept),
        "kept_at_p10": sorted(kept)[len(kept) // 10],
        "stopped": stopped,
    }


def linear(cost):
    return lambda part: cost * part


def power_limit(cost):
    """The curve of results/heat.json: a slight cost, and a steep one as the GPU nears its limit."""
    return lambda part: 0.005 * part + (cost - 0.005) * part**6


def bench_baselines(step):
    """Those of `freeride bench`, by default: four, around three harvests of 12."""
    return step >= SETTLED and (step - SETTLED) % 16 < 4


def scenarios():
    """Each is a name, a budget, a stage, a number of iterations, and its share of `--runs`."""
    noises = {"0.55%": {"noise": 0.0055}, "0.7%": {"noise": 0.007}, "replayed": REPLAYED}
    for name, noise in noises.items():
        for budget, cost in ((0.01, 0.015), (0.01, 0.012), (0.003, 0.0055)):
            yield f"cost {cost:.2%}, noise {name}", budget, Stage(linear(cost), **noise), 200, 1
            yield f"cost {cost:.2%}, noise {name}", budget, Stage(linear(cost), **noise), 1000, 0.1
        for cost, (iterations, share) in itertools.product((0.04, 0.013), ((200, 1), (1000, 0.1))):
            stage = Stage(power_limit(cost), **noise)
            yield f"cost {cost:.2%} at the power limit, noise {name}", 0.01, stage, iterations, share
        for cost in (0.005, 0.008, 0.03):
            yield f"cost {cost:.2%}, noise {name}", 0.01, Stage(linear(cost), **noise), 200, 0.2
    for budget, cost in itertools.product((0.01, 0.003), (0.002, 0.0055, 0.008, 0.012)):
        stage = Stage(linear(cost), **REPLAYED, withheld=bench_baselines)
        yield f"cost {cost:.2%}, the bench's blocks", budget, stage, SETTLED + 3 * 16 + 4, 0.4
    others = {
        "cost 0.50%, a pause of 257 ms": Stage(linear(0.005), **REPLAYED, pause_ns=257e6),
        "cost 1.50%, a pause of 257 ms": Stage(linear(0.015), **REPLAYED, pause_ns=257e6),
        "cost 0.50%, which at first looks like 2%": Stage(linear(0.005), **REPLAYED, misleading=0.015),
        "cost 1.50%, after a start-up of 14": Stage(linear(0.015), **REPLAYED, start_up=14),
        "cost 1.50%, after a start-up of 50": Stage(linear(0.015), **REPLAYED, start_up=50),
        "cost 3%, all above 70% of a bubble": Stage(lambda part: 0.1 * max(part - 0.7, 0), **REPLAYED),
        "cost 0.50%, and 1.5% in wake-ups": Stage(linear(0.005), **REPLAYED, late_ns=5_000_000),
        "1.5% in wake-ups, uneven": Stage(linear(0), uneven=True, late_ns=5_000_000),
        "cost 0.50%, noise 1.2%": Stage(linear(0.005), 0.012),
        "cost 0.50%, noise 10%": Stage(linear(0.005), 0.1),
        "cost 7%, erratic": Stage(linear(0.07), erratic=1),
        "cost 30%, erratic": Stage(linear(0.3), erratic=1),
        "cost 7%, erratic, in one of 4": Stage(linear(0.07), erratic=0.25),
        "cost 30%, noise 10%": Stage(linear(0.3), 0.1),
        "cost 30%, uneven": Stage(linear(0.3), uneven=True),
        # What the rests cannot show.
        "cost 3%, erratic, in one of 20": Stage(linear(0.03), erratic=0.05),
        "cost 3.00%, noise 3%": Stage(linear(0.03), 0.03),
        "cost 1.50%, uneven": Stage(linear(0.015), uneven=True),
        "cost 0.70%, and 1.5% in slow heat": Stage(linear(0.007), **REPLAYED, slow_heat=0.015),
    }
    for name, stage in others.items():
        yield name, 0.01, stage, 200, 0.2
    for cost in (0.015, 0.03):
        stage = Stage(linear(cost), **REPLAYED, free_until=200)
        yield f"cost {cost:.2%} from iteration 200", 0.01, stage, 1000, 0.1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="of the main scenarios; fewer of the others")
    parser.add_argument("--first-seed", type=int, default=100_000, help="the guard was tuned on those below")
    parser.add_argument("--only", default="", help="scenarios with this in their names")
    parser.add_argument("--json", type=Path)
    settings, rows = parser.parse_args(), []
    for name, budget, stage, iterations, share in scenarios():
        if settings.only in name:
            runs = math.ceil(settings.runs * share)
            found = judge(budget, stage, iterations, range(settings.first_seed, settings.first_seed + runs))
            rows.append({"scenario": name, "budget": budget, "iterations": iterations, **found})
            print(
                "{scenario:40} budget {budget:.1%} {iterations:4} iterations: {over:6.1%} over, mean"
                " {mean_slowdown:.2%}, worst {worst_slowdown:.2%}; kept {mean_kept:.0%},"
                " {kept_at_p10:.0%} at p10; {stopped} stopped".format(**rows[-1]),
                flush=True,
            )
    if settings.json:
        lines = ",\n".join(map(json.dumps, rows))
        settings.json.write_text(f'{{"first_seed": {settings.first_seed}, "rows": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
