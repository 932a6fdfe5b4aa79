"""One real GPT stage of a 1F1B pipeline whose other stages are modelled, for machines with one GPU.

The other stages take as long as this one did before anything else ran. They react to its delays, and
never slow down themselves.
"""

import argparse
import copy
import gc
import itertools
import os
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

import torch
from torch import distributed

import freeride
from freeride_workloads import options, stand_in_model
from freeride_workloads.errors import InputError, reported
from freeride_workloads.neighbours import MOST_STRETCH, Lengths, Neighbours, order
from freeride_workloads.trace import TraceFile

# Far less than an activation, because it crosses a loopback socket that stands for a fast interconnect.
_MESSAGE_FLOATS = 16384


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
        self._settings = settings
        self.model = stand_in_model.Model(settings, device, MOST_STRETCH if settings.uneven else 1)
        self._first_weights = copy.deepcopy(self.model.module.state_dict()) if settings.replay else {}
        self.operations = [*order(settings.stage, settings.stages, settings.micro_batches), ("update", 0)]
        self.loss = 0.0  # of the last iteration
        self.opened_ns: list[int] = []  # when each wait of the last iteration began
        self.receiver = _Receiver() if settings.nccl_receive else None

    def rewind(self) -> None:
        """Go back to the first weights, so that the losses repeat."""
        self.model.module.load_state_dict(self._first_weights)
        self.model.finish()

    def iterate(self, neighbours: Neighbours, tokens: Sequence[int], start_ns: int) -> list[tuple[int, int]]:
        """Returns when each operation's input was ready, and when its result was."""
        stage, outputs, done_ns = self._settings.stage, {}, start_ns
        spans, losses, self.opened_ns = [], [], []
        for operation in self.operations:
            kind, index = operation
            last = kind == "update"
            ready_ns = neighbours.all_done_ns() if last else neighbours.ready_ns(stage, operation)
            self.opened_ns.append(time.monotonic_ns())
            with freeride.bubble("collective" if last else "recv", deferrable=self.receiver is not None):
                if self.receiver is None:
                    _sleep_until(ready_ns)
                else:
                    self.receiver.receive(ready_ns)
            if kind == "forward":
                outputs[index], loss = self.model.forward(tokens[index])
                losses.append(loss)
            elif kind == "backward":
                self.model.backward(outputs.pop(index))
            else:
                self.model.update()
            self.model.finish()
            spans.append((max(ready_ns, done_ns), done_ns := time.monotonic_ns()))
            neighbours.done_ns[stage, operation] = done_ns
        self.loss = torch.stack(losses).mean().item()
        freeride.end_iteration()
        return spans


def _train(settings: argparse.Namespace, stop: threading.Event) -> None:
    device = options.chosen_device(settings.device)
    if settings.stage >= settings.stages:
        raise InputError(f"--stage {settings.stage} must be below the {settings.stages} stages")
    if settings.nccl_receive and device.type != "cuda":
        raise InputError("--nccl-receive needs a GPU")
    if settings.replay and settings.uneven:
        raise InputError("--replay cannot repeat the losses of --uneven micro-batches")
    os.environ["RANK"] = str(settings.stage)  # what the SDK reports as the stage
    if settings.replay:
        _make_deterministic()
    if settings.uneven:
        torch.backends.cuda.enable_cudnn_sdp(False)  # it would compile a plan for each length
    stage = _Stage(settings, device)
    # A full collection would walk every object of torch's in the middle of some iteration.
    gc.collect()
    gc.freeze()
    trace = TraceFile(settings.trace) if settings.trace else None
    lengths = Lengths(stage.model.context, settings.micro_batches, settings.uneven)
    costs_ns: dict[tuple[str, int], float] = {}
    for iteration in itertools.islice(itertools.count(), settings.iterations or None):
        if settings.replay and iteration % settings.replay == 0:
            stage.rewind()
        tokens, start_ns = lengths.of(iteration), time.monotonic_ns()
        spans = stage.iterate(Neighbours(settings, costs_ns, tokens, start_ns, iteration), tokens, start_ns)
        keys = [(kind, 0 if kind == "update" else tokens[index]) for kind, index in stage.operations]
        record = {"stage": settings.stage, "iteration": iteration, "parameters": stage.model.parameters}
        record |= {"start_ns": start_ns, "end_ns": spans[-1][1], "compute": spans}
        record |= {"waits_ns": stage.opened_ns, "loss": stage.loss}
        if iteration < len(lengths.calibration):
            timed = [(key, end - start) for key, (start, end) in zip(keys, spans, strict=True)]
            costs_ns |= {key: statistics.median_low(ns for k, ns in timed if k == key) for key in keys}
            record["calibrating"] = True
        elif settings.uneven:
            busy_ns = sum(costs_ns[key] for key in keys)
            total_ns = Neighbours(settings, costs_ns, tokens, 0, iteration).all_done_ns() + costs_ns[keys[-1]]
            record["due"] = busy_ns, total_ns - busy_ns
        if trace:
            trace.append(record)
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
    add("--uneven", action="store_true", help="draw each micro-batch's length: 0.3 to 3 times the context")
    add("--jitter", type=float, default=0.0, help="the other stages' times vary by up to this fraction")
    add("--nccl-receive", action="store_true", help="wait in a real NCCL receive")
    add(
        "--replay",
        type=options.positive,
        metavar="N",
        help="use deterministic kernels, and go back to the first weights every N iterations: "
        "a run of N then gives the losses of any longer one",
    )
    add("--peer-of", type=int, help=argparse.SUPPRESS)
    stand_in_model.add_options(parser)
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
