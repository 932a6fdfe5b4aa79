"""What the observer costs a launch-bound trainer, on one GPU: `python -m benchmarks.observer_cost FILE.json`.

Two runs of one program differ by more than the cost, so one observed process is compared with itself. Between
blocks of 10 ms it swaps the driver's functions for the observer's, and back, in the tables where the CUDA
runtime and NVIDIA's libraries keep them. The observer's thread runs throughout, so its CPU time is given too.
"""

import ctypes
import gc
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from freeride.gate import observer_path
from tests.gate.listener import Listener

SECONDS, BLOCK_SECONDS, SETTLE_SECONDS = 9, 0.01, 0.003
CALLS = ["cuLaunchKernel", "cuLaunchKernelEx", "cuMemcpyAsync", "cuMemcpyDtoDAsync", "cuMemsetD8Async"]


def trainers():
    """The GPU's name, and each trainer's step."""
    import torch

    counter, batch = torch.zeros(1, device="cuda"), torch.randn(16, 64, device="cuda")
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(64, 64), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, foreach=False)

    def bare_launches():
        for _ in range(100):
            counter.zero_()

    def small_model():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return torch.cuda.get_device_name(), {"100 bare launches": bare_launches, "small model": small_model}


def drivers_by_observers():
    """The address of each of the driver's functions, by that of the observer's stand-in."""
    driver, libc_dlsym = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libc.so.6").dlsym
    libc_dlsym.restype = ctypes.c_void_p
    address = libc_dlsym(ctypes.c_void_p(driver._handle), b"cuGetProcAddress_v2")

    def find(look_up, name):
        found = ctypes.c_void_p()
        look_up(name.encode(), ctypes.byref(found), 12000, ctypes.c_uint64(0), None)
        return found.value

    unobserved = ctypes.CFUNCTYPE(ctypes.c_int)(address)
    pairs = {find(driver.cuGetProcAddress_v2, name): find(unobserved, name) for name in CALLS}
    return {ours: real for ours, real in pairs.items() if ours != real}


def places_of(addresses):
    """The words that hold one of them, in the data of every library but the observer."""
    library = ""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access, _, _, _, *name = line.split()
        owner, library = name[0] if name else library, name[0] if name else ""  # zeroed data has no name
        start, end = (int(each, 16) for each in span.split("-"))
        if access == "rw-p" and ".so" in owner and "freeride_observer" not in owner and end - start < 1 << 28:
            data = ctypes.string_at(start, end - start)
            for address in addresses:
                at = -1
                while (at := data.find(address.to_bytes(8, sys.byteorder), at + 1)) >= 0:
                    yield ctypes.c_uint64.from_address(start + at)


def seconds_a_step(step, seconds):
    began, steps = time.perf_counter(), 0
    while (took := time.perf_counter() - began) < seconds:
        step()
        steps += 1
    return took / steps


def watcher_seconds():
    task = next(
        each for each in Path("/proc/self/task").iterdir() if (each / "comm").read_text() == "freeride\n"
    )
    return sum(map(int, (task / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def compare(step, swaps):
    def block(observed):
        for place, ours, real in swaps:
            place.value = ours if observed else real
        seconds_a_step(step, SETTLE_SECONDS)
        return seconds_a_step(step, BLOCK_SECONDS)

    dice, pairs, began, watched = random.Random(0), [], time.monotonic(), watcher_seconds()
    while time.monotonic() - began < SECONDS:
        times = {observed: block(observed) for observed in dice.sample([False, True], 2)}
        pairs.append((times[False], times[True]))
    block(True)
    costs = [100 * (observed / plain - 1) for plain, observed in pairs]
    medians = sorted(statistics.median(dice.choices(costs, k=len(costs))) for _ in range(1000))
    return {
        "step_us": round(statistics.median(plain for plain, _ in pairs) * 1e6, 1),
        "cost_percent": round(statistics.median(costs), 3),
        "interval_95_percent": [round(medians[25], 3), round(medians[974], 3)],
        "thread_percent_of_a_core": round(100 * (watcher_seconds() - watched) / SECONDS, 1),
        "pairs": len(pairs),
        "pairs_cost_percent": [round(cost, 2) for cost in costs],
    }


def train():
    gpu, steps = trainers()
    for step in steps.values():
        step()
        seconds_a_step(step, 0.3)
    reals = drivers_by_observers()
    swaps = [(place, place.value, reals[place.value]) for place in places_of(reals)]
    gc.disable()
    results = {name: compare(step, swaps) for name, step in steps.items()}
    print(json.dumps({"gpu": gpu, "addresses_swapped": len(swaps), "trainers": results}))


def main(target):
    with tempfile.TemporaryDirectory() as folder:
        listener = Listener(Path(folder, "s"))
        environment = os.environ | {"LD_PRELOAD": str(observer_path()), "FREERIDE_SOCKET": f"{folder}/s"}
        try:
            result = json.loads(
                subprocess.check_output([sys.executable, __file__, "--train"], env=environment)
            )
        finally:
            listener.close()
    # The observer sees no launch in an unobserved block, so each run of those must have passed for idle.
    result["idle_periods"] = len(listener.idle_periods())
    Path(target).write_text(json.dumps(result) + "\n")
    for figures in result["trainers"].values():
        del figures["pairs_cost_percent"]
    print(json.dumps(result))
    if result["idle_periods"] < sum(each["pairs"] for each in result["trainers"].values()) / 2:
        sys.exit("The blocks without the observer were observed all the same, so these figures mean nothing.")


if __name__ == "__main__":
    train() if sys.argv[1] == "--train" else main(sys.argv[1])
