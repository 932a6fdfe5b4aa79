"""What deferred receives cost four real NCCL ranks on one GPU, when transfers are large. It prints JSON.

Run it from the checkout: python -m benchmarks.transfers

The ranks run torch's 1F1B over loopback sockets. They compute with one-thread kernels under one MPS server,
and so side by side, as on four GPUs. Each has a sidecar of its own, whose side task only sleeps: any rise in
iteration time is the deferrals'. Every third iteration defers nothing. The last few are `unallowed`: their
deferrals make no allowance for the transfer, nor for a trainer that is late.
"""

import argparse
import contextlib
import datetime
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS = 4
WARM_UP, UNALLOWED = 5, 4
KERNEL_MS = 0.5


def train(settings):
    import torch
    from torch import distributed
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    import freeride
    from freeride.deferral import Deferral
    from tests.trainers.rank import defer_without_a_gpu, deferrals, record_deferrals

    def work(passes):
        if settings.cpu:
            time.sleep(passes * settings.forward_ms / 1000)
        for _ in range(0 if settings.cpu else int(passes * settings.forward_ms / KERNEL_MS)):
            torch.cuda._sleep(int(KERNEL_MS * 1.9e6))

    class Work(torch.autograd.Function):
        @staticmethod
        def forward(_, hidden):
            work(1)
            return hidden.clone()

        @staticmethod
        def backward(_, gradient):
            work(2)
            return gradient

    class Stage(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))

        def forward(self, hidden):
            return Work.apply(hidden * self.scale)

    def length_unless_unallowed(deferral, iteration, began_ns, advised_ns, length=Deferral.length_ns):
        return advised_ns if unallowed else length(deferral, iteration, began_ns, advised_ns)

    Deferral.length_ns = length_unless_unallowed
    record_deferrals()
    if settings.cpu:
        defer_without_a_gpu()
    rank, device = int(os.environ["RANK"]), torch.device("cpu" if settings.cpu else "cuda:0")
    # On a hang NCCL's watchdog ends the kernels. Killing an MPS client that has work could hang the GPU.
    distributed.init_process_group("gloo" if settings.cpu else "nccl", timeout=datetime.timedelta(seconds=25))
    for mib in settings.mib:
        print(json.dumps({"next_mib": mib}), flush=True)
        stage = PipelineStage(Stage().to(device), rank, RANKS, device)
        schedule = Schedule1F1B(stage, RANKS, loss_fn=lambda output, _: output.mean())
        inputs = [torch.ones(RANKS, mib << 18, device=device)] if rank == 0 else []
        target = torch.ones(RANKS, device=device) if rank == RANKS - 1 else None
        sys.stdin.readline()
        freeride.attach(schedule)
        # Larger transfers make longer iterations, and so get more of the time.
        seconds = settings.seconds * mib**0.5 / sum(each**0.5 for each in settings.mib)
        until, unallowed, lengths = None, 0, []
        while unallowed <= UNALLOWED:
            began = time.monotonic()
            ending = len(lengths) > WARM_UP and began + (UNALLOWED + 1) * min(lengths) > until
            flag = torch.full((1,), float(ending), device=device)
            schedule.step(*inputs, target=target, return_outputs=False)
            distributed.all_reduce(flag)
            unallowed += bool(flag.item() or unallowed)
            lengths.append(time.monotonic() - began)
            until = until or time.monotonic() + seconds
            record = {
                "mib": mib,
                "ms": lengths[-1] * 1e3,
                "slept_ms": sum(deferrals) * 1e3,
                "unallowed": unallowed,
            }
            print(json.dumps(record), flush=True)
            deferrals.clear()
        freeride.detach(schedule)
    distributed.destroy_process_group()


def serve(settings):
    """One rank, and its sidecar."""
    folder = Path(settings.folder, os.environ["RANK"])
    command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--role", "train"]
    environment = os.environ | {"FREERIDE_SOCKET": str(folder / "socket")}
    rank = subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    from freeride_sidecar.scheduling.arbiter import Tuning
    from freeride_sidecar.scheduling.transfers import Transfers
    from tests.trainers.rig import Device

    def lead_unless_unallowed(transfers, key, least_ns, lead=Transfers.lead_ns):
        leads_ns[key] = lead(transfers, key, least_ns), transfers.transfer_ns(key)
        return least_ns if records and records[-1]["unallowed"] else leads_ns[key][0]

    Transfers.lead_ns, records, leads_ns = lead_unless_unallowed, [], {}
    device = Device(folder, Tuning(withheld=lambda iteration: iteration % 3 == 0))
    with rank, device.sidecar, contextlib.ExitStack() as side_task:
        for line in rank.stdout:
            record = json.loads(line) if line.startswith("{") else {}
            if "next_mib" in record:
                side_task.close()
                device.hold([rank.pid], f"job-{record['next_mib']}")
                has_task = False
                leads_ns.clear()
                print(file=rank.stdin, flush=True)
            elif record:
                records.append(
                    record | {"leads_ms": [[ns / 1e6 for ns in each] for each in leads_ns.values()]}
                )
                if not has_task and device.snapshot().offered_bytes:
                    has_task = True
                    side_task.enter_context(device.side_task())
    (folder / "records").write_text(json.dumps(records))


def summarize(mib, ranks):
    ranks = [[record for record in records if record["mib"] == mib] for records in ranks]
    iterations = [
        {
            "ms": round(each[0]["ms"], 1),
            "slept_ms": [round(record["slept_ms"]) for record in each],
            "unallowed": each[0]["unallowed"],
        }
        for each in zip(*ranks, strict=True)
    ]
    lengths = {"undeferred": [], "deferred": [], "unallowed": []}
    for each in iterations[WARM_UP:]:
        if not any(each["slept_ms"]):
            lengths["undeferred"].append(each["ms"])
        elif each["unallowed"] != 2:  # in which the advice changes
            lengths["unallowed" if each["unallowed"] > 2 else "deferred"].append(each["ms"])
    result = {"mib": mib}
    for name, values in lengths.items():
        result[name] = {"iterations": len(values)}
        if values and lengths["undeferred"]:
            increase = statistics.mean(values) / statistics.mean(lengths["undeferred"]) - 1
            result[name] |= {
                "mean_ms": round(statistics.mean(values), 1),
                "deviation_ms": round(statistics.pstdev(values), 1),
                "increase_percent": round(100 * increase, 2),
            }
    leads = [[[round(ms, 1) for ms in pair] for pair in each[-UNALLOWED - 1]["leads_ms"]] for each in ranks]
    return result | {"lead_and_transfer_ms": leads, "iterations": iterations}


def measure(settings):
    from freeride_sidecar.host import mps

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        if not settings.cpu:
            stack.enter_context(mps.MpsDaemon(folder / "mps", folder / "log"))
        environment = os.environ | {
            mps.PIPE_VARIABLE: str(folder / "mps"),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "WORLD_SIZE": str(RANKS),
            "OMP_NUM_THREADS": "1",
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_IB_DISABLE": "1",
        }
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--folder", name, "--role", "serve"]
        # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
        nodes = [
            subprocess.Popen(command, env=environment | {"RANK": str(rank), "NCCL_HOSTID": f"host{rank}"})
            for rank in range(RANKS)
        ]
        for node in nodes:
            node.wait()
        ranks = [json.loads((folder / f"{rank}/records").read_text()) for rank in range(RANKS)]
    sizes = [summarize(mib, ranks) for mib in settings.mib]
    print(json.dumps({"command": sys.argv[1:], "forward_ms": settings.forward_ms, "sizes": sizes}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, nargs="+", default=[64, 256], help="the sizes of a transfer")
    parser.add_argument("--seconds", type=float, default=30, help="of training, for all sizes together")
    parser.add_argument("--forward-ms", type=float, default=8)
    parser.add_argument("--cpu", action="store_true", help="rehearse over gloo, with stages that sleep")
    parser.add_argument("--role", default="measure", help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    settings = parser.parse_args()
    {"measure": measure, "serve": serve, "train": train}[settings.role](settings)
