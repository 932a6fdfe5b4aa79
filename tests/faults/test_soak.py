"""Side tasks come and go, in every way, while one sidecar runs. SOAK_MINUTES sets for how long."""

import os
import random
import socket
import statistics
import time
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from freeride_sidecar.host import processes
from tests.faults import programs
from tests.faults.node import MIB

MINUTES = float(os.environ.get("SOAK_MINUTES", "15"))
# The allocator takes memory in steps. Python's objects show a smaller leak than that.
SLACK = {"bytes": 1 * MIB, "objects": 1000}
# These have no value after a task that left before its cost was known.
ONCE_MEASURED = ("freeride_slowdown_ratio", "freeride_time_increase_ratio")


def visits(node):
    """Each starts a side task, and returns what brings about its end."""

    def starting(source, end, **settings):
        return lambda: (node.side(source, **settings), end)

    def after_work(end):
        return lambda side: end(side.await_work(30))

    def by_itself(side):
        pass

    return [
        starting(programs.COUNTING, after_work(node.dismiss)),
        starting(programs.COUNTING, after_work(node.dismiss), suspend_mode="GPU"),
        starting(programs.COUNTING, after_work(lambda side: side.group.kill())),
        starting(programs.PLAIN, after_work(node.forget)),
        starting(programs.PLAIN, after_work(node.dismiss), gated=False),
        starting("for _ in range(50): work()", by_itself),
        starting(programs.counting("if number == 30: os.kill(os.getpid(), 9)"), by_itself),
        starting(programs.counting("if number == 30: allocate(1 << 30)"), by_itself),
        starting("work(microseconds=600_000_000)", by_itself, pause_timeout_ns=100_000_000),
    ]


def measure(node, port):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/metrics"
    ) as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    assert all(len(family.samples) <= 1 for family in families if family.name in ONCE_MEASURED)
    series = sum(1 if family.name in ONCE_MEASURED else len(family.samples) for family in families)
    found = {"metric series": series, "ledger files": len(os.listdir(node.folder / "state" / "tasks"))}
    found["sidecar objects"] = node.await_status().objects
    for name, pid in (("sidecar", node.sidecar.pid), ("warden", node.warden.pid)):
        with open(f"/proc/{pid}/maps") as maps:
            found[f"{name} pages"] = sum("memfd:freeride" in line for line in maps)
        found[f"{name} bytes"] = processes.own_memory_bytes(pid)
        found[f"{name} descriptors"] = len(os.listdir(f"/proc/{pid}/fd"))
        found[f"{name} threads"] = len(processes.threads(pid))
    return found


@pytest.mark.slow
@pytest.mark.timeout(MINUTES * 60 + 300)
def test_memory_descriptors_threads_and_metric_series_stay_flat(gpu):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    gpu.assignment["max_slowdown"] = 1.0  # the guard rests and learns, but never cuts
    gpu.assign()
    gpu.start_warden(30)
    gpu.start_sidecar(metrics_port=port)
    gpu.start_trainer()
    gpu.await_state("Ready")
    # The sidecar keeps its last 4,096 spans: fill them first, or that would look like a leak.
    gpu.trainer.tell("busy, waits = 0, [0.002] * 100")
    gpu.trainer.await_iterations(45)
    gpu.trainer.tell("busy, waits = 0.03, [0.04]")

    draw, samples, stop_at = random.Random(0), [], time.monotonic() + MINUTES * 60
    while time.monotonic() < stop_at or len(samples) < 8:
        for side, end in [start() for start in draw.sample(visits(gpu), 3)]:
            end(side)
            side.await_end()
            side.child.process.wait()
            side.child.clean_up()
            gpu.sides.remove(side)
            if side.owner in gpu.assignment["tasks"]:
                side.await_verdict()
                gpu.forget(side)
        gpu.await_status(lambda status: not status.tasks)
        samples.append(measure(gpu, port))

    print(f"\n{3 * len(samples)} side tasks in {MINUTES:g} minutes; the median of each eighth:")
    eighths = [samples[len(samples) * n // 8 : len(samples) * (n + 1) // 8] for n in range(8)]
    growth = {}
    for name in samples[0]:
        medians = [statistics.median_low(sample[name] for sample in part) for part in eighths]
        print(f"{name:>19}", *(f"{median:>10}" for median in medians))
        # The first quarter is for its other windows to fill.
        if medians[-1] > medians[2] + SLACK.get(name.split()[-1], 0):
            growth[name] = medians
    assert not growth
    assert statistics.median(sample["sidecar pages"] for sample in samples) == 1  # the trainer's
    gpu.check_recovery()
