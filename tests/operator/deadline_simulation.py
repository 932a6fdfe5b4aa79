"""How many deadlines the real planner meets in a simulated cluster, and what it pays beside hindsight.

python -m tests.operator.deadline_simulation --output benchmarks/results/deadlines.json
"""

import argparse
import json
import math
import random
from pathlib import Path

from tests.operator.world import Program, Training, World

HOUR = 3600
COLUMNS = (
    "seed",
    "run_seconds",
    "allowed_seconds",
    "took_seconds",
    "paid_seconds",
    "least_paid_seconds",
    "pods",
)


def between(chance, low, high):
    """Evenly on a logarithmic scale."""
    return math.exp(chance.uniform(math.log(low), math.log(high)))


def draw(seed):
    """A program, the time that it is allowed, and the trainers that it will find."""
    chance = random.Random(seed)
    program = Program(
        seconds=between(chance, HOUR / 2, 8 * HOUR),
        start_seconds=between(chance, 10, 60),
        save_seconds=between(chance, 2, 20),
        # Above 1, the devices that it can pay for are slower than the trainer's.
        speed_in_bubbles=chance.uniform(0.7, 1.1),
    )
    # At the low end a device of its own, taken at once, just meets it.
    allowed = math.ceil((program.start_seconds + program.seconds + 1) * between(chance, 1, 8))
    mean_up, usual_share = between(chance, HOUR / 2, 24 * HOUR), chance.uniform(0.15, 0.45)
    mean_down = mean_up * between(chance, 0.03, 1.5)
    now, trainings = 0, []
    if chance.random() < mean_down / (mean_up + mean_down):
        now = round(chance.expovariate(1 / mean_down))
    while now < allowed:
        end = now + math.ceil(chance.expovariate(1 / mean_up))
        trainings.append(Training(now, end, usual_share * chance.uniform(0.75, 1.25), chance.random() < 0.2))
        now = end + math.ceil(chance.expovariate(1 / mean_down))
    return program, allowed, trainings


def least_paid_seconds(program, allowed, trainings):
    """No schedule pays less: this one knows the future, pays where bubbles are poorest, and moves freely.

    It is charged only the start in each trainer's bubbles, and one start on a device.
    """
    spans = [
        (each.share, max(min(each.end, allowed) - each.start - 1.5 * program.start_seconds, 0))
        for each in trainings
    ]
    spans.append((0, allowed - sum(seconds for _, seconds in spans)))
    short, paid = program.seconds - sum(share * seconds for share, seconds in spans), 0
    for share, seconds in sorted(spans):
        taken = min(max(short, 0) / (1 - share), seconds)
        short, paid = short - taken * (1 - share), paid + taken
    return paid and paid + program.start_seconds


def simulate(seed):
    program, allowed, trainings = draw(seed)
    world = World(program, trainings, {"fallback": {"finishWithin": f"{allowed}s"}}).run(2 * allowed)
    assert world.status.phase == "Complete", seed
    figures = (
        program.seconds,
        allowed,
        world.now,
        world.paid_seconds,
        least_paid_seconds(program, allowed, trainings),
    )
    return dict(zip(COLUMNS, (seed, *map(round, figures), len(world.manifests)), strict=True))


def summary(runs):
    free = [run for run in runs if not run["least_paid_seconds"]]
    paid, least = (sum(run[column] for run in runs) for column in ("paid_seconds", "least_paid_seconds"))
    return {
        "tasks": len(runs),
        "met": sum(run["took_seconds"] <= run["allowed_seconds"] for run in runs),
        "latest_seconds": max(run["took_seconds"] - run["allowed_seconds"] for run in runs),
        "paid_over_least": round(paid / least, 4) if least else None,
        "paid_over_run_time": round(paid / sum(run["run_seconds"] for run in runs), 4),
        "bubbles_sufficed": len(free),
        "of_those_paid_nothing": sum(not run["paid_seconds"] for run in free),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    runs = [simulate(seed) for seed in range(options.first_seed, options.first_seed + options.tasks)]
    results = {"all": summary(runs)}
    for low, high in ((1, 1.1), (1.1, 2), (2, 4), (4, math.inf)):
        if band := [run for run in runs if low <= run["allowed_seconds"] / run["run_seconds"] < high]:
            results[f"allowed {low} to {high} times the run time"] = summary(band)
    print(json.dumps(results, indent=1))
    if options.output:
        rows = [list(run.values()) for run in runs]
        options.output.write_text(json.dumps({"summary": results, "columns": COLUMNS, "runs": rows}) + "\n")


if __name__ == "__main__":
    main()
