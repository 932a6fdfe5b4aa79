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


def _sleep(until_ns: int, stop: threading.Event) -> None:
    while (left_ns := until_ns - time.monotonic_ns()) > 0 and not stop.is_set():
        time.sleep(min(left_ns / 1e9, 0.5))


def _ballast_bytes(model: stand_in_model.Model, peak_bytes: int) -> int:
    """What a step leaves of the peak."""
    model.backward(model.forward()[0])
    model.update()
    return max(peak_bytes - torch.cuda.memory_reserved(), 0)


def _train(settings: argparse.Namespace, stop: threading.Event) -> None:
    if settings.wait[0] > settings.wait[1]:
        raise InputError("--wait takes the shortest wait first")
    model = stand_in_model.Model(settings, options.chosen_device(settings.device))
    probe = torch.zeros(1, device=model.device)
    frees = settings.peak_bytes is not None
    ballast_bytes = _ballast_bytes(model, settings.peak_bytes) if frees else 0
    gc.collect()
    gc.freeze()
    trace = TraceFile(settings.trace) if settings.trace else None
    draw = random.Random(0).uniform
    record: dict[str, Any] = {}
    for iteration in itertools.islice(itertools.count(), settings.iterations or None):
        start_ns, wait_ns = time.monotonic_ns(), int(draw(*settings.wait) * 1e9)
        if frees and not iteration:  # it has yet to free anything
            wait_ns = 0
        _sleep(start_ns + wait_ns, stop)
        if stop.is_set():
            break
        woke_ns = time.monotonic_ns()
        ballast = torch.empty(ballast_bytes, dtype=torch.uint8, device=model.device) if frees else None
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
        if frees:
            del ballast, output, loss
            torch.cuda.empty_cache()
        end_ns = time.monotonic_ns()
        record = {"stage": 0, "iteration": iteration, "parameters": model.parameters, "losses": losses}
        record |= {"start_ns": start_ns, "end_ns": end_ns, "compute": [(woke_ns, end_ns)]}
        record |= {"waits_ns": [start_ns], "due": (len(losses), wait_ns), "first_kernel_ns": first_kernel_ns}
        if trace and frees:  # its waits are long, and the benchmark acts as one begins
            trace.append(record)
            record = {}
    if trace and record:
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
    add(
        "--peak-bytes",
        type=options.positive,
        metavar="BYTES",
        help="hold this much of the device while computing, and only the weights while waiting",
    )
    stand_in_model.add_options(parser)
    settings = parser.parse_args(argv)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with reported("waiting_trainer"):
        _train(settings, stop)


if __name__ == "__main__":
    main()
