"""One real GPT stage of a 1F1B pipeline whose other stages are modelled, for machines with one GPU.

The other stages take as long as this one did before anything else ran. They react to its delays, and
never slow down themselves.
"""

import argparse
import copy
import gc
import itertools
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence

import torch
from torch import distributed, nn

import freeride
from freeride_workloads import options
from freeride_workloads.errors import InputError, reported
from freeride_workloads.trace import TraceFile
from freeride_workloads.transformer import Block

Operation = tuple[str, int]  # "forward" or "backward", and a micro-batch

_CALIBRATION_ITERATIONS = 4
_SIZES = {
    "cuda": {"layers": 12, "width": 2560, "batch": 8, "context": 1024},
    "cpu": {"layers": 2, "width": 128, "batch": 4, "context": 128},
}
# Far less than an activation, because it crosses a loopback socket that stands for a fast interconnect.
_MESSAGE_FLOATS = 16384


def order(stage: int, stages: int, micro_batches: int) -> list[Operation]:
    ahead = min(stages - stage - 1, micro_batches)
    operations = [("forward", index) for index in range(ahead)]
    for index in range(micro_batches):
        operations += [("forward", ahead + index)] * (ahead + index < micro_batches) + [("backward", index)]
    return operations


class Neighbours:
    """When the other stages finish each operation of one iteration, given when the real one did."""

    def __init__(self, settings: argparse.Namespace, costs_ns: Mapping[str, float], start_ns: int, seed: int):
        stages = range(settings.stages)
        self._orders = [order(stage, settings.stages, settings.micro_batches) for stage in stages]
        draw = random.Random(seed).uniform
        self._costs_ns = {
            (stage, operation): int(costs_ns[operation[0]] * (1 + draw(-settings.jitter, settings.jitter)))
            for stage in stages
            for operation in self._orders[stage]
        }
        self._start_ns = start_ns
        self.done_ns: dict[tuple[int, Operation], int] = {}

    def ready_ns(self, stage: int, operation: Operation) -> int:
        source = stage - 1 if operation[0] == "forward" else stage + 1
        return self._end_ns(source, operation) if 0 <= source < len(self._orders) else self._start_ns

    def all_done_ns(self) -> int:
        return self._end_ns(0, self._orders[0][-1])

    def _end_ns(self, stage: int, operation: Operation) -> int:
        if (stage, operation) not in self.done_ns:
            place = self._orders[stage].index(operation)
            free_ns = self._end_ns(stage, self._orders[stage][place - 1]) if place else self._start_ns
            begin_ns = max(free_ns, self.ready_ns(stage, operation))
            self.done_ns[stage, operation] = begin_ns + self._costs_ns[stage, operation]
        return self.done_ns[stage, operation]


def _sleep_until(when_ns: int) -> None:
    time.sleep(max(when_ns - time.monotonic_ns() - 300_000, 0) / 1e9)
    while time.monotonic_ns() < when_ns:
        pass


def _join_nccl(rank: int, port: int) -> torch.Tensor:
    # NCCL allows two ranks on one GPU only if it believes that they are on different hosts.
    os.environ.update(NCCL_HOSTID=f"modelled-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    distributed.init_process_group("nccl", init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    return torch.zeros(_MESSAGE_FLOATS, device="cuda")


def _serve_as_peer(port: int) -> None:
    """Send one message at each time read from standard input."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the stage may be waiting; closing our input ends us
    message = _join_nccl(1, port)
    for line in sys.stdin:
        _sleep_until(int(line))
        distributed.send(message, 0)
        torch.cuda.synchronize()
    distributed.destroy_process_group()


class _Receiver:
    """Keeps a real NCCL receive waiting until a second process sends."""

    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "freeride_workloads.modelled_stage", "--peer-of", str(port)]
        reader, self._times = os.pipe()
        self._peer = subprocess.Popen(command, stdin=reader)
        os.close(reader)
        self._message = _join_nccl(0, port)
        self.receive(0)
        torch.cuda.synchronize()

    def receive(self, when_ns: int) -> None:
        """As in real training, the host goes on at once and only the stream waits."""
        os.write(self._times, b"%d\n" % when_ns)
        distributed.recv(self._message, 1)

    def close(self) -> None:
        os.close(self._times)
        distributed.destroy_process_group()
        self._peer.wait()


def _make_deterministic() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    # Nothing here reads memory before writing it, and the fills would be timed as the stage's work.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


class _Stage:
    """The real stage: its weights, and one iteration of its work."""

    def __init__(self, settings: argparse.Namespace, device: torch.device) -> None:
        size = {name: getattr(settings, name) or value for name, value in _SIZES[device.type].items()}
        self._settings, self._on_gpu = settings, device.type == "cuda"
        dtype = torch.bfloat16 if self._on_gpu else torch.float32
        torch.manual_seed(0)
        with device:
            blocks = [Block(size["width"], max(size["width"] // 128, 1)) for _ in range(size["layers"])]
            self.module = nn.Sequential(*blocks).to(dtype)
            self._input = torch.randn(size["batch"], size["context"], size["width"], dtype=dtype)
        self._input.requires_grad_()
        self._gradient = torch.randn_like(self._input) * 1e-3
        self._optimizer = torch.optim.SGD(self.module.parameters(), lr=1e-6)
        self._first_weights = copy.deepcopy(self.module.state_dict()) if settings.replay else {}
        self.loss = 0.0  # of the last iteration: the function of the output whose gradient is `_gradient`
        self.opened_ns: list[int] = []  # when each wait of the last iteration began
        self.receiver = _Receiver() if settings.nccl_receive else None

    def rewind(self) -> None:
        """Go back to the first weights, so that the losses repeat."""
        self.module.load_state_dict(self._first_weights)
        if self._on_gpu:
            torch.cuda.synchronize()

    def iterate(self, neighbours: Neighbours, start_ns: int) -> list[tuple[str, int, int]]:
        """Returns each piece of work, with when its input was ready and when its result was."""
        settings, outputs, done_ns = self._settings, {}, start_ns
        spans, losses, self.opened_ns = [], [], []
        for operation in [*order(settings.stage, settings.stages, settings.micro_batches), ("update", 0)]:
            kind, index = operation
            last = kind == "update"
            ready_ns = neighbours.all_done_ns() if last else neighbours.ready_ns(settings.stage, operation)
            self.opened_ns.append(time.monotonic_ns())
            with freeride.bubble("collective" if last else "recv", deferrable=self.receiver is not None):
                if self.receiver is None:
                    _sleep_until(ready_ns)
                else:
                    self.receiver.receive(ready_ns)
            if kind == "forward":
                outputs[index] = self.module(self._input)
                losses.append((outputs[index].detach() * self._gradient).sum(dtype=torch.float32))
            elif kind == "backward":
                outputs.pop(index).backward(self._gradient)
            else:
                self._optimizer.step()
                self._optimizer.zero_grad()
                self._input.grad = None
            if self._on_gpu:
                torch.cuda.synchronize()
            spans.append((kind, max(ready_ns, done_ns), done_ns := time.monotonic_ns()))
            neighbours.done_ns[settings.stage, operation] = done_ns
        self.loss = torch.stack(losses).mean().item()
        freeride.end_iteration()
        return spans


def _train(settings: argparse.Namespace, stop: threading.Event) -> None:
    device = options.chosen_device(settings.device)
    if settings.stage >= settings.stages:
        raise InputError(f"--stage {settings.stage} must be below the {settings.stages} stages")
    if settings.nccl_receive and device.type != "cuda":
        raise InputError("--nccl-receive needs a GPU")
    os.environ["RANK"] = str(settings.stage)  # what the SDK reports as the stage
    if settings.replay:
        _make_deterministic()
    stage = _Stage(settings, device)
    # A full collection would walk every object of torch's in the middle of some iteration.
    gc.collect()
    gc.freeze()
    parameters = sum(parameter.numel() for parameter in stage.module.parameters())
    trace = TraceFile(settings.trace) if settings.trace else None
    costs_ns = {"forward": 0.0, "backward": 0.0}
    for iteration in itertools.islice(itertools.count(), settings.iterations or None):
        if settings.replay and iteration % settings.replay == 0:
            stage.rewind()
        start_ns = time.monotonic_ns()
        spans = stage.iterate(Neighbours(settings, costs_ns, start_ns, iteration), start_ns)
        if iteration < _CALIBRATION_ITERATIONS:
            costs_ns = {
                k: statistics.median_low(e - s for kind, s, e in spans if kind == k) for k in costs_ns
            }
        if trace:
            times = {"start_ns": start_ns, "end_ns": spans[-1][2], "compute": [span[1:] for span in spans]}
            times["waits_ns"] = stage.opened_ns
            place = {"stage": settings.stage, "iteration": iteration, "parameters": parameters}
            trace.append({**place, **times, "loss": stage.loss})
        if stop.is_set():
            break
    if stage.receiver is not None:
        stage.receiver.close()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="freeride_workloads.modelled_stage", description=__doc__)
    add = parser.add_argument
    add("--stage", type=options.count, default=1, help="the real one, counted from 0")
    add("--stages", type=options.positive, default=4)
    add("--micro-batches", type=options.positive, default=4)
    for name in _SIZES["cuda"]:
        add(f"--{name}", type=options.positive, help=f"default: {_SIZES['cuda'][name]} on a GPU")
    add("--jitter", type=float, default=0.0, help="the other stages' times vary by up to this fraction")
    add("--nccl-receive", action="store_true", help="wait in a real NCCL receive")
    add("--iterations", type=options.count, default=0, help="0: until SIGTERM")
    add(
        "--replay",
        type=options.positive,
        metavar="N",
        help="use deterministic kernels, and go back to the first weights every N iterations: "
        "a run of N then gives the losses of any longer one",
    )
    add("--trace", metavar="FILE", help="append a JSON line for each iteration; - for stdout")
    add("--peer-of", type=int, help=argparse.SUPPRESS)
    options.add_device(parser)
    settings = parser.parse_args(argv)
    if settings.peer_of:
        _serve_as_peer(settings.peer_of)
        return
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with reported("modelled_stage"):
        _train(settings, stop)


if __name__ == "__main__":
    main()
