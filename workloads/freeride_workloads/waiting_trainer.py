"""A trainer with no pipeline and no SDK, which computes for a while and then waits on the host.

The wait stands for a data loader that stalls, or for the rollouts of reinforcement learning.
"""

import argparse
import gc
import itertools
import random
import signal
import threading
import time
from collections.abc import Sequence
from typing import Any

import torch

from freeride_workloads import options, stand_in_model
from freeride_workloads.errors import InputError, reported
from freeride_workloads.trace import TraceFile


def _train(settings: argparse.Namespace, stop: threading.Event) -> None:
    if settings.wait[0] > settings.wait[1]:
        raise InputError("--wait takes the shortest wait first")
    model = stand_in_model.Model(settings, options.chosen_device(settings.device))
    probe = torch.zeros(1, device=model.device)
    gc.collect()
    gc.freeze()
    trace = TraceFile(settings.trace) if settings.trace else None
    draw = random.Random(0).uniform
    record: dict[str, Any] = {}
    for iteration in itertools.islice(itertools.count(), settings.iterations or None):
        start_ns, wait_ns = time.monotonic_ns(), int(draw(*settings.wait) * 1e9)
        time.sleep(wait_ns / 1e9)
        woke_ns = time.monotonic_ns()
        probe.add_(1)
        model.finish()
        first_kernel_ns, losses = time.monotonic_ns() - woke_ns, list[float]()
        while not losses or time.monotonic_ns() - woke_ns < settings.compute * 1e9:
            output, loss = model.forward()
            model.backward(output)
            model.update()
            if trace and record and not losses:
                trace.append(record)  # so a reader learns of an iteration well before the next wait but one
            losses.append(loss.item())
        end_ns = time.monotonic_ns()
        record = {"stage": 0, "iteration": iteration, "parameters": model.parameters, "losses": losses}
        record |= {"start_ns": start_ns, "end_ns": end_ns, "compute": [(woke_ns, end_ns)]}
        record |= {"waits_ns": [start_ns], "due": (len(losses), wait_ns), "first_kernel_ns": first_kernel_ns}
        if stop.is_set():
            break
    if trace:
        trace.append(record)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="freeride_workloads.waiting_trainer", description=__doc__)
    add, seconds = parser.add_argument, options.positive_real
    add("--compute", type=seconds, default=0.3, metavar="SECONDS", help="start steps for this long")
    add(
        "--wait",
        type=seconds,
        nargs=2,
        default=(0.02, 0.5),
        metavar=("SHORTEST", "LONGEST"),
        help="then wait for some seconds between these",
    )
    stand_in_model.add_options(parser)
    settings = parser.parse_args(argv)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with reported("waiting_trainer"):
        _train(settings, stop)


if __name__ == "__main__":
    main()
