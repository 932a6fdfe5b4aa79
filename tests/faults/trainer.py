"""A small real training run, whose losses show any disturbance.

Importing torch takes seconds, so this program does that once, and forks a trainer for each line of input.
"""

import itertools
import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import torch

import freeride


def losses():
    torch.manual_seed(0)
    layers = torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Dropout(0.1), torch.nn.Linear(32, 1)
    model = torch.nn.Sequential(*layers)
    while True:
        inputs = torch.randn(8, 16)
        loss = (model(inputs) - inputs.sin().sum(1, keepdim=True)).square().mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        with torch.no_grad():
            for parameter, gradient in zip(model.parameters(), gradients, strict=True):
                parameter -= 0.01 * gradient
        yield loss.item().hex()


def pipeline_losses(folder):
    """This process is the last of two stages, and the first is slow, so that it has bubbles."""
    import torch.distributed as dist
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    store, rank = folder / f"store-{os.getpid()}", int(os.fork() != 0)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=2)
    torch.manual_seed(rank)
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.GELU(), torch.nn.Dropout(0.1))
    schedule = ScheduleGPipe(PipelineStage(model, rank, 2, torch.device("cpu")), 2, torch.nn.MSELoss())
    optimizer, attached = torch.optim.SGD(model.parameters(), 0.1), "FREERIDE_SOCKET" in os.environ
    if rank and attached:
        freeride.attach(schedule)
    while True:
        optimizer.zero_grad()
        if rank:
            schedule.step(target=torch.randn(8, 16), losses=(found := []))
            yield sum(found).item().hex()
        else:
            time.sleep(0.05 * attached)
            try:
                schedule.step(torch.randn(8, 16))
            except RuntimeError:  # the last stage has finished
                os._exit(0)
        optimizer.step()


def train(folder, pipelined):
    """Between iterations it runs the statements in the file `do`, which may change `plan`."""
    plan = {"folder": folder, "busy": 0.03, "waits": [0.04], "in_bubble": lambda: None, "stop": False}
    plan |= {"freeride": freeride, "os": os, "time": time}
    with open(folder / "iterations", "a", buffering=1) as log:
        for loss in pipeline_losses(folder) if pipelined else losses():
            for seconds in () if pipelined else plan["waits"]:
                time.sleep(plan["busy"])
                with freeride.bubble("recv"):
                    time.sleep(seconds / 2)
                    plan["in_bubble"]()
                    time.sleep(seconds / 2)
            freeride.end_iteration()
            print(time.monotonic_ns(), loss, file=log)
            if (folder / "do").exists():
                statements = (folder / "do").read_text()
                (folder / "do").unlink()
                exec(statements, plan)
            if plan["stop"]:
                return


def train_undisturbed(folder, pipelined, iterations):
    found = itertools.islice(pipeline_losses(folder) if pipelined else losses(), iterations)
    (folder / "undisturbed").write_text(" ".join(found))


if __name__ == "__main__":
    torch.set_num_threads(1)
    next(losses())  # the first backward pass imports more
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for order in map(json.loads, sys.stdin):
        if pid := os.fork():
            print(pid, flush=True)
            continue
        try:
            os.setsid()
            folder = Path(order["folder"])
            if "socket" in order:
                os.environ["FREERIDE_SOCKET"] = order["socket"]
                train(folder, order["pipelined"])
                (folder / "finished").touch()
            else:
                train_undisturbed(folder, order["pipelined"], order["iterations"])
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
