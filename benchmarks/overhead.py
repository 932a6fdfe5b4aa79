"""What the hook costs a trainer, and the sidecar a node of eight GPUs. It needs one GPU, shown eight times.

Each device has a real training process whose markers the GPU writes, and a real side task behind the launch
gate and MPS; and each is read through NVML. The arguments `main hook` or `main sidecar` choose one part.
"""

import ctypes
import math
import os
import statistics
import sys
import time
from dataclasses import replace

DEVICES = 8
SECONDS = 4


def time_hook():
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
    for name, before in situations.items():
        hook_us, launch_us, both_us = medians_us(before, [wait], [launch], [wait, launch])
        print(
            f"{name}: the hook takes {hook_us} us, and adds {both_us - launch_us} to a launch's {launch_us}"
        )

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
    print(f"with the host running ahead: a wait's markers take the GPU {added_us:.1f} us")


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


def main(part="both"):
    from freeride_api.states import DeviceState
    from freeride_cli.local.child import held, shell
    from freeride_cli.local.machine import open_machine
    from freeride_cli.local.node import Node
    from freeride_sidecar.model import Harvest, Task

    with open_machine("nvidia") as machine:
        gpu = machine.backend.devices()[0]
        devices = [replace(gpu, id=f"GPU-{index}") for index in range(DEVICES)]
        machine.backend.devices = lambda: devices
        if part != "sidecar":
            with Node(machine, Harvest()) as node:
                environment = machine.device_environment(gpu.id)
                node.start_trainer([sys.executable, __file__, "hook"], environment).process.wait()
        if part == "hook":
            return
        with Node(machine, Harvest(max_slowdown=math.inf)) as node:
            ranks = [f"{sys.executable} {__file__} train {device.id} &" for device in devices]
            node.start_trainer(shell(" ".join([*ranks, "wait"])), machine.device_environment(gpu.id))
            while any(device.state is not DeviceState.READY for device in node.sidecar.snapshot()):
                time.sleep(0.2)
            environment = machine.device_environment(gpu.id) | machine.gate_environment()
            environment |= machine.quota_environment(2 << 30)
            for device in devices:
                owner, _ = node.prepare(held([sys.executable, __file__, "ride"]), environment)
                node.admit(Task(owner, owner, device.id, 2 << 30))
            while not all(device.harvested_seconds for device in node.sidecar.snapshot()):
                time.sleep(0.2)
            before = sum(os.times()[:4])
            time.sleep(SECONDS)
            cores = (sum(os.times()[:4]) - before) / SECONDS
            with open("/proc/self/statm") as statm:
                resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            print(f"sidecar, {DEVICES} devices on {gpu.model}: {cores:.0%} of a core, {resident >> 20} MiB")


if __name__ == "__main__":
    role, *arguments = sys.argv[1:] or ["main"]
    {"main": main, "hook": time_hook, "train": train, "ride": ride}[role](*arguments)
