"""What the loader and the hook cost a trainer, and the sidecar a node of eight GPUs.

The last two need one GPU, which is shown eight times. Each device has a real training process whose markers
the GPU writes, and a real side task behind the launch gate and MPS; and each is read through NVML.
"""

import argparse
import ctypes
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

DEVICES = 8
SECONDS, PATIENCE_SECONDS = 4, 40


def time_loader():
    """The median time that `true` takes from start to exit, with the loader and without, in turns."""
    from freeride_api.states import Waits
    from freeride_cli.local import supply

    if obstacle := supply.obstacle(Waits.PIPELINE):
        sys.exit(obstacle)
    environments = {"plain_ms": {}, "loaded_ms": supply.environment(Waits.PIPELINE)}
    times = {name: [] for name in environments}
    for _ in range(500):
        for name, environment in environments.items():
            began = time.perf_counter()
            subprocess.run(["/bin/true"], env=environment, check=True)
            times[name].append(time.perf_counter() - began)
    return {name: round(statistics.median(each) * 1000, 2) for name, each in times.items()}


def time_hook(path):
    """The median time on the trainer's thread, in and out of a wait, by what the thread was doing before.

    A thread's first call into the driver after other work is slow, whoever makes it. So this also gives what
    the hook adds to the launch that follows every wait.
    """
    import torch

    import freeride

    freeride.cuda.gpu_uuid = lambda _: "GPU-0"
    model = torch.nn.TransformerEncoderLayer(256, 4, device="cuda")
    value, counter = torch.zeros(64, 4, 256, device="cuda"), torch.zeros(1, device="cuda")

    def wait():
        with freeride.bubble("recv"):
            pass

    def launch():
        counter.add_(1)

    def medians_us(before, *sequences):
        costs = [[] for _ in sequences]
        for _ in range(150):
            for sequence, its_costs in zip(sequences, costs, strict=True):
                before()
                began = time.perf_counter()
                for call in sequence:
                    call()
                its_costs.append(time.perf_counter() - began)
                freeride.end_iteration()
        return [round(statistics.median(each) * 1e6) for each in costs]

    situations = {
        "after a forward and backward pass": lambda: model(value).sum().backward(),
        "after another wait": wait,
        "after sleeping for 5 ms": lambda: time.sleep(0.005),
    }
    medians_us(lambda: time.sleep(0.002), [wait])  # while it connects
    found = {}
    for name, before in situations.items():
        hook_us, launch_us, both_us = medians_us(before, [wait], [launch], [wait, launch])
        found[name] = {"hook_us": hook_us, "launch_us": launch_us, "added_to_launch_us": both_us - launch_us}

    def on_gpu_us(*sequence):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(40_000_000)  # clock cycles, in which the host gets ahead
        start.record()
        for call in sequence * 100:
            call()
        end.record()
        freeride.end_iteration()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / 100

    added_us = statistics.median(on_gpu_us(wait, launch) - on_gpu_us(launch) for _ in range(11))
    found["with the host running ahead"] = {"markers_on_gpu_us": added_us}
    Path(path).write_text(json.dumps(found))


def train(device):
    import torch

    import freeride

    torch.zeros(1, device="cuda")
    freeride.cuda.gpu_uuid = lambda _: device
    while True:
        for work_ms, wait_ms in ((3, 25), (78, 110), (53, 0), (27, 22), (58, 24), (56, 0), (56, 56)):
            time.sleep(work_ms / 1000)
            with freeride.bubble("recv"):
                time.sleep(wait_ms / 1000)
        freeride.end_iteration()


def ride():
    cuda, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(1 << 20))
    while not cuda.cuMemsetD8Async(memory, 1, ctypes.c_size_t(1 << 20), None):
        time.sleep(0.001)


def await_devices(node, condition):
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while late := [device for device in node.sidecar.snapshot() if not condition(device)]:
        if time.monotonic() > give_up_at:
            sys.exit(f"no progress in {PATIENCE_SECONDS} s: {late[0]}")
        time.sleep(0.2)


def measure(part):
    from freeride_api.states import DeviceState
    from freeride_cli.local.child import held, shell
    from freeride_cli.local.machine import open_machine
    from freeride_cli.local.node import Node
    from freeride_sidecar.model import Harvest, Task

    with open_machine("nvidia") as machine:
        gpu = machine.backend.devices()[0]
        devices = [replace(gpu, id=f"GPU-{index}") for index in range(DEVICES)]
        machine.backend.devices = lambda: devices
        found, hook = {"model": gpu.model}, machine.directory / "hook.json"
        if part != "sidecar":
            with Node(machine, Harvest()) as node:
                command = [sys.executable, __file__, "--role", "hook", str(hook)]
                node.start_trainer(command, machine.device_environment(gpu.id)).process.wait()
            found["hook"] = json.loads(hook.read_text())
        if part == "hook":
            return found
        with Node(machine, Harvest(max_slowdown=math.inf)) as node:
            ranks = [f"{sys.executable} {__file__} --role train {device.id} &" for device in devices]
            node.start_trainer(shell(" ".join([*ranks, "wait"])), machine.device_environment(gpu.id))
            await_devices(node, lambda device: device.state is DeviceState.READY)
            environment = machine.device_environment(gpu.id) | machine.gate_environment()
            environment |= machine.quota_environment(2 << 30)
            for device in devices:
                owner, _ = node.prepare(held([sys.executable, __file__, "--role", "ride"]), environment)
                node.admit(Task(owner, owner, device.id, 2 << 30))
            await_devices(node, lambda device: device.harvested_seconds)
            before = sum(os.times()[:4])
            time.sleep(SECONDS)
            cores = (sum(os.times()[:4]) - before) / SECONDS
            with open("/proc/self/statm") as statm:
                resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return found | {"sidecar": {"devices": DEVICES, "cores": cores, "resident_bytes": resident}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=("loader", "hook", "sidecar"), help="default: the last two")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--role", nargs="+", help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.role:
        role, *arguments = settings.role
        {"hook": time_hook, "train": train, "ride": ride}[role](*arguments)
        return
    found = time_loader() if settings.part == "loader" else measure(settings.part)
    print(text := json.dumps({"command": shlex.join(["python", *sys.argv])} | found))
    if settings.json:
        settings.json.write_text(text + "\n")


if __name__ == "__main__":
    main()
