"""A benchmark of the bubble share that sidecars measure, against (p-1)/(m+p-1).

Run it from the checkout: python -m tests.trainers.bubble_share
"""

import argparse

from tests.trainers.rig import Rig
from tests.waiting import until

SHAPES = {2: (2, 4, 8), 3: (3, 6), 4: (4, 8, 16)}
ITERATIONS = 5
TOLERANCE = 0.03


def measure(rig, schedule, micro_batches, forward_seconds):
    rig.build("torch", forward_seconds, schedule=schedule, micro_batches=micro_batches)
    rig.attach()
    rig.ask("run", iterations=ITERATIONS + 1)
    until(lambda: all(device.snapshot().iterations >= ITERATIONS - 1 for device in rig.devices))
    shares = [device.snapshot().bubble_share for device in rig.devices]
    rig.ask("detach")
    return shares


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forward-ms", type=float, default=150, help="a backward pass takes twice as long")
    forward_seconds = parser.parse_args().forward_ms / 1000
    print("| Schedule | p | m | Expected | Measured, first stage to last |\n|---|---|---|---|---|")
    worst = 0.0
    for stages, counts in SHAPES.items():
        with Rig(stages) as rig:
            for schedule, micro_batches in ((each, count) for each in ("GPipe", "1F1B") for count in counts):
                expected = (stages - 1) / (micro_batches + stages - 1)
                shares = measure(rig, schedule, micro_batches, forward_seconds)
                worst = max(worst, *(abs(share - expected) for share in shares))
                measured = ", ".join(f"{share:.1%}" for share in shares)
                print(
                    f"| {schedule} | {stages} | {micro_batches} | {expected:.1%} | {measured} |", flush=True
                )
    print(f"The largest difference is {worst * 100:.1f} points.")
    raise SystemExit(worst > TOLERANCE)


if __name__ == "__main__":
    main()
