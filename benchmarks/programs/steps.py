"""These programs know nothing of FreeRide, and download nothing. Each prints one number after each step."""

import argparse
import itertools


def options(description, **defaults):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, help="default: until it is stopped")
    for name, default in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    return parser.parse_args()


def run(step, settings):
    for _ in itertools.islice(itertools.count(), settings.steps):
        print(f"{float(step())}\n", end="", flush=True)  # in one write, since processes may share the output
