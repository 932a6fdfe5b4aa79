"""The launch gate under short grants that are renewed: `python -m benchmarks.rolling_grants FILE.json`.

For each task and each limit in flight, it gives the task's speed as a share of that without a limit,
the work that the gate reports as a share of the time, and how long work goes on after a revocation.
"""

import json
import os
import random
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from freeride.gate import library_path
from freeride.pages import ReportWord
from tests.gate.keeper import MS, Keeper

LIMITS_MS, NO_LIMIT_MS = (1.5, 1.0), 10_000
GRANT_MS, RENEW_SECONDS, SECONDS, REVOCATIONS = 20, 0.005, 0.6, 25


def tasks():
    """The GPU's name, a function that waits for it, and each task's step."""
    import torch
    import torchvision

    def product(size):
        matrix = torch.randn(size, size, device="cuda", dtype=torch.bfloat16)
        return lambda: matrix @ matrix

    def training(model, batch_size):
        batch = torch.randn(batch_size, 3, 224, 224, device="cuda")
        optimizer = torch.optim.SGD(model.cuda().parameters(), 1e-4)

        def step():
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

        return step

    counter = torch.zeros(1, device="cuda")
    steps = {
        "bare launches": counter.zero_,
        "product of 4096": product(4096),
        "product of 12288": product(12288),
        "resnet18": training(torchvision.models.resnet18(), 64),
        "sleeping": lambda: (counter.zero_(), time.sleep(0.002)),
    }
    return torch.cuda.get_device_name(), torch.cuda.synchronize, steps


def work():
    """Runs the task that a line names until the next line, and answers with its seconds a step."""
    gpu, synchronize, steps = tasks()
    for step in [*steps.values()] * 4:
        step()
    synchronize()
    print(json.dumps([gpu, list(steps)]), flush=True)
    with open(0, "rb", buffering=0) as orders:
        while name := orders.readline().decode().strip():
            began, count = time.monotonic(), 0
            while not select.select([orders], [], [], 0)[0]:
                look_at = time.monotonic() + 0.002
                while time.monotonic() < look_at:
                    steps[name]()
                    count += 1
            synchronize()
            took = time.monotonic() - began
            orders.readline()
            print(json.dumps([took, count]), flush=True)


def roll(keeper, limit_ms, seconds):
    grant_ms = 60_000 if limit_ms == NO_LIMIT_MS else GRANT_MS
    keeper.grant(grant_ms, limit_ms)
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, RENEW_SECONDS))
        keeper.renew(grant_ms)


def finish(keeper, task):
    print(file=task.stdin, flush=True)
    keeper.renew(60_000)
    answer = json.loads(task.stdout.readline())
    while keeper.report(ReportWord.BUSY):
        time.sleep(0.001)
    return answer


def speed(keeper, task, name, limit_ms):
    worked_ns = keeper.report(ReportWord.WORKED_NS)
    keeper.grant(GRANT_MS, limit_ms)
    print(name, file=task.stdin, flush=True)
    roll(keeper, limit_ms, SECONDS / 3 if limit_ms == NO_LIMIT_MS else SECONDS)  # its queue runs on
    seconds, steps = finish(keeper, task)
    worked = (keeper.report(ReportWord.WORKED_NS) - worked_ns) / 1e9 / seconds
    return {"step_ms": round(1000 * seconds / steps, 4), "worked_percent": round(100 * worked, 1)}


def wake_ups(keeper, task, name, limit_ms):
    """From each revocation to the end of the work as reported, and to the gate's saying that it is idle."""
    dice, ended_ms, idle_ms = random.Random(0), [], []
    keeper.grant(GRANT_MS, limit_ms)
    print(name, file=task.stdin, flush=True)
    for _ in range(REVOCATIONS):
        roll(keeper, limit_ms, dice.uniform(0.008, 0.02))
        revoked_ns = keeper.revoke()
        while keeper.report(ReportWord.BUSY):
            pass
        idle_ms.append((time.monotonic_ns() - revoked_ns) / MS)
        ended_ms.append(max(keeper.report(ReportWord.ENDED_NS) - revoked_ns, 0) / MS)
    finish(keeper, task)
    return {
        f"{what}_ms": {"median": round(statistics.median(times), 2), "most": round(max(times), 2)}
        for what, times in (("ended", ended_ms), ("idle", idle_ms))
    }


def measure(keeper, task, name):
    result = {"no limit": speed(keeper, task, name, NO_LIMIT_MS)}
    for limit_ms in LIMITS_MS:
        figures = speed(keeper, task, name, limit_ms)
        figures["speed_percent"] = round(100 * result["no limit"]["step_ms"] / figures["step_ms"], 1)
        result[f"{limit_ms} ms"] = figures | wake_ups(keeper, task, name, limit_ms)
    print(name, json.dumps(result), flush=True)
    return result


def main(target):
    with tempfile.TemporaryDirectory() as folder:
        keeper = Keeper(Path(folder))
        keeper.grant(600_000)
        environment = os.environ | {"LD_PRELOAD": str(library_path()), "FREERIDE_SOCKET": f"{folder}/s"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        try:
            with subprocess.Popen(
                [sys.executable, __file__, "--work"], env=environment, text=True, **pipes
            ) as task:
                gpu, names = json.loads(task.stdout.readline())
                results = {name: measure(keeper, task, name) for name in names}
        finally:
            keeper.close()
    Path(target).write_text(json.dumps({"gpu": gpu, "tasks": results}, indent=1) + "\n")


if __name__ == "__main__":
    work() if sys.argv[1] == "--work" else main(sys.argv[1])
