"""Train a byte-level GPT as a pipeline, one stage to a process. Start it with torchrun."""

import argparse
import itertools
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.nn import functional

import freeride
from freeride_workloads import lines, options
from freeride_workloads.errors import InputError, reported
from freeride_workloads.trace import Clock, HostClock, TraceFile, clock_for
from freeride_workloads.transformer import stage_module

_SCHEDULES = {"1f1b": Schedule1F1B, "gpipe": ScheduleGPipe}
_HEAD_WIDTH = 64
_LAYERS_PER_STAGE = {"cpu": 2, "cuda": 6}
_DEFAULTS = {
    "cpu": {"width": 128, "context": 128, "batch": 8},
    "cuda": {"width": 1024, "context": 1024, "batch": 32},
}
_LOG_EVERY = 10


class _TimedStage(PipelineStage):
    """A stage that notes when it computes."""

    def __init__(self, module: nn.Module, stage: int, stages: int, device: torch.device, clock: Clock):
        super().__init__(module, stage, stages, device)
        self._clock = clock
        self._marks: list[tuple[Any, Any]] = []

    @contextmanager
    def computing(self) -> Iterator[None]:
        start = self._clock.mark()
        yield
        self._marks.append((start, self._clock.mark()))

    def forward_one_chunk(self, *args: Any, **kwargs: Any) -> Any:
        with self.computing():
            return super().forward_one_chunk(*args, **kwargs)

    def backward_one_chunk(self, *args: Any, **kwargs: Any) -> Any:
        with self.computing():
            return super().backward_one_chunk(*args, **kwargs)

    def take_marks(self) -> list[tuple[Any, Any]]:
        marks, self._marks = self._marks, []
        return marks


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="freeride_workloads.gpt", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE", help="text to learn; default: Python's built-in help topics")
    add("--iterations", type=options.count, default=100, help="0: until SIGTERM; default: 100")
    add("--schedule", choices=list(_SCHEDULES), default="1f1b")
    add("--micro-batches", type=options.positive, help="default: one for each stage, and at least 2")
    add("--layers", type=options.positive, help="in the whole model")
    add("--width", type=options.positive)
    add("--context", type=options.positive, help="bytes in a sequence")
    add("--batch", type=options.positive, help="sequences in an iteration")
    add("--seed", type=options.count, default=0)
    add("--trace", metavar="FILE", help="append a JSON line for each stage and iteration; - for stdout")
    options.add_device(parser)
    return parser


def _settle(settings: argparse.Namespace, stages: int, device: torch.device) -> None:
    """Fill in the sizes that the user left out, and refuse those that cannot work."""
    defaults = _DEFAULTS[device.type]
    settings.micro_batches = settings.micro_batches or max(stages, 2)
    settings.layers = settings.layers or _LAYERS_PER_STAGE[device.type] * stages
    settings.width = settings.width or defaults["width"]
    settings.context = settings.context or defaults["context"]
    settings.batch = settings.batch or defaults["batch"] + -defaults["batch"] % settings.micro_batches
    if settings.layers % stages:
        raise InputError(f"--layers {settings.layers} must be a multiple of the {stages} stages")
    if settings.batch % settings.micro_batches:
        raise InputError(
            f"--batch {settings.batch} must be a multiple of the {settings.micro_batches} micro-batches"
        )
    if settings.schedule == "1f1b" and settings.micro_batches < stages:
        raise InputError(f"1f1b needs a micro-batch for each stage; pass --micro-batches {stages} or more")


def _read_text(path: Path | None, context: int) -> Tensor:
    if path is None:
        from pydoc_data.topics import topics

        text = "\n".join(topics[name] for name in sorted(topics)).encode()
    else:
        with lines.unpacked(path) as stream:
            text = stream.read()
        if b"\0" in text:
            print(f"gpt: {path} is not UTF-8 text; learning its bytes as they are", file=sys.stderr)
    if len(text) <= context:
        raise InputError(
            f"{path or 'the built-in text'}: {len(text)} bytes do not fill a context of {context}; "
            "give more text, or a smaller --context"
        )
    return torch.frombuffer(bytearray(text), dtype=torch.uint8)


def _batches(text: Tensor, settings: argparse.Namespace) -> Iterator[Tensor]:
    """Random windows of the text, the same on every stage. Each has one more byte, the last target."""
    generator = torch.Generator().manual_seed(settings.seed)
    windows = text.unfold(0, settings.context + 1, 1)
    while True:
        yield windows[torch.randint(len(windows), (settings.batch,), generator=generator)].long()


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    # Averaged separately: the reduction inside cross_entropy is not deterministic on every GPU.
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").mean()


def _prepare_device(choice: str) -> torch.device:
    device = options.chosen_device(choice)
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.set_float32_matmul_precision("high")
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    elif "OMP_NUM_THREADS" not in os.environ:
        # A stage has one core, and the number of threads would change the order of additions.
        torch.set_num_threads(1)
    return device


def _train(settings: argparse.Namespace, text: Tensor, device: torch.device, stop: threading.Event) -> None:
    rank, stages = distributed.get_rank(), distributed.get_world_size()
    width = settings.width
    module = stage_module(
        rank,
        stages,
        layers=settings.layers,
        width=width,
        heads=1 if width % _HEAD_WIDTH else width // _HEAD_WIDTH,
        context=settings.context,
        seed=settings.seed,
    ).to(device)
    optimizer = torch.optim.AdamW(module.parameters(), lr=min(3e-3, 0.25 / width), fused=True)
    trace = TraceFile(settings.trace) if settings.trace else None
    clock = clock_for(device) if trace else HostClock()
    stage = _TimedStage(module, rank, stages, device, clock)
    schedule = _SCHEDULES[settings.schedule](stage, settings.micro_batches, loss_fn=_loss)
    freeride.attach(schedule)

    for iteration, batch in enumerate(
        itertools.islice(_batches(text, settings), settings.iterations or None)
    ):
        start = clock.mark()
        batch = batch.to(device)
        losses: list[Tensor] = []
        inputs = [batch[:, :-1].contiguous()] if stage.is_first else []
        target = batch[:, 1:].contiguous() if stage.is_last else None
        schedule.step(*inputs, target=target, losses=losses, return_outputs=False)
        with stage.computing():
            optimizer.step()
            optimizer.zero_grad()

        # All stages agree on when to stop, so that none is left waiting for one that has gone.
        shared = torch.full((2,), float(stop.is_set()), device=device)
        shared[0] = torch.stack(losses).detach().mean() if stage.is_last else 0.0
        distributed.all_reduce(shared)
        end = clock.mark()
        loss, stopping = shared.tolist()

        marks = stage.take_marks()
        if trace:
            trace.append(
                {
                    "stage": rank,
                    "iteration": iteration,
                    "start_ns": clock.read_ns(start),
                    "compute": [[clock.read_ns(mark) for mark in span] for span in marks],
                    "end_ns": clock.read_ns(end),
                    "loss": loss if stage.is_last else None,
                }
            )
        if stage.is_last and (
            iteration % _LOG_EVERY == 0 or stopping or iteration + 1 == settings.iterations
        ):
            sys.stderr.write(f"gpt: iteration {iteration}, loss {loss:.4f}\n")
        if stopping:
            break
    if trace:
        trace.close()


def main(argv: Sequence[str] | None = None) -> None:
    settings = _parser().parse_args(argv)
    stop = threading.Event()
    with reported("gpt"):
        if "RANK" not in os.environ:
            raise InputError("start it with torchrun: torchrun --nproc-per-node 2 -m freeride_workloads.gpt")
        device = _prepare_device(settings.device)
        _settle(settings, int(os.environ["WORLD_SIZE"]), device)
        text = _read_text(settings.data, settings.context)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        _train(settings, text, device, stop)
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
