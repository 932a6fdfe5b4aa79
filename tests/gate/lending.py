"""The benchmark's lending trainer and a side task on the stand-in driver, for memory_program.py."""

import itertools
import json
import sys
import time

import __main__ as gpu

MIB = 1 << 20


def train(compute_seconds, wait_seconds, peak_bytes):
    """As freeride_workloads.waiting_trainer does, with its trace."""
    weights = gpu.allocate(2 * MIB)
    with open(sys.argv[sys.argv.index("--trace") + 1], "a", buffering=1) as trace:
        for iteration in itertools.count():
            start_ns, wait_ns = time.monotonic_ns(), int(wait_seconds * 1e9) if iteration else 0
            time.sleep(wait_ns / 1e9)
            woke_ns, ballast, steps = time.monotonic_ns(), gpu.allocate(peak_bytes), 0
            while time.monotonic_ns() - woke_ns < compute_seconds * 1e9:
                gpu.stir(weights, 1, 100_000)
                gpu.call("cuCtxSynchronize")
                steps += 1
            gpu.free(ballast)
            end_ns = time.monotonic_ns()
            record = {"stage": 0, "iteration": iteration, "parameters": 0, "due": (steps, wait_ns)}
            record |= {"start_ns": start_ns, "end_ns": end_ns, "compute": [(woke_ns, end_ns)]}
            print(json.dumps(record), file=trace)


def work(size_bytes):
    """Prints a digest after each step, most of which it sleeps: a busy machine must not mistime it."""
    address, _ = gpu.allocate(size_bytes)
    gpu.stir((address, size_bytes), 0)
    for step in itertools.count():
        gpu.stir((address, size_bytes), step, 500)
        time.sleep(0.05)
        print(gpu.digest((address, 64), (address + size_bytes - MIB, 64)))
