"""What the six side tasks share: options, step counting, tracing, checkpoints and the two ways to run."""

import argparse
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch

import freeride
from freeride_workloads import options
from freeride_workloads.errors import InputError, reported
from freeride_workloads.trace import Clock, TraceFile, clock_for

_TERMINATED = 128 + signal.SIGTERM


class _StepTrace:
    """Writes a step's line once the device has finished the step, so that tracing never waits for it."""

    def __init__(self, file: TraceFile, clock: Clock) -> None:
        self._file = file
        self._clock = clock
        self._unwritten: deque[tuple[int, Any, Any]] = deque()

    def begin(self) -> None:
        self._start = self._clock.mark()

    def end(self, step: int) -> None:
        self._unwritten.append((step, self._start, self._clock.mark()))
        while self._unwritten and self._clock.passed(self._unwritten[0][2]):
            self._write_oldest()

    def close(self) -> None:
        while self._unwritten:
            self._write_oldest()
        self._file.close()

    def _write_oldest(self) -> None:
        step, start, end = self._unwritten.popleft()
        self._file.append(
            {"step": step, "start_ns": self._clock.read_ns(start), "end_ns": self._clock.read_ns(end)}
        )


class Workload(freeride.SideTask, ABC):
    """A side task whose subclass says what to read, compute, keep and write."""

    name: ClassVar[str]
    device: torch.device
    full_size: bool

    def __init__(self, settings: argparse.Namespace) -> None:
        super().__init__()
        self.settings = settings
        self.done = 0
        self._trace: _StepTrace | None = None

    @classmethod
    @abstractmethod
    def add_options(cls, parser: argparse.ArgumentParser) -> None: ...

    @abstractmethod
    def read_input(self) -> None:
        """Read and check the user's files, in host memory only."""

    @abstractmethod
    def place(self) -> None:
        """Put the work on `self.device`, generating an input if the user gave none."""

    @abstractmethod
    def advance(self) -> None:
        """Do step number `self.done`. It must be able to go on after the work is complete."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the job has reached its own end. Not asked when the user gives --steps."""

    @abstractmethod
    def finish(self) -> None:
        """Write the result."""

    @abstractmethod
    def identity(self) -> dict[str, object]:
        """What a checkpoint must have been made with to be of use."""

    @abstractmethod
    def state(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> None: ...

    def length(self) -> int | None:
        """The steps of the whole job, where they are known once it is placed."""
        return None

    @property
    def total_steps(self) -> int | None:
        """What FreeRide shows progress against."""
        steps: int | None = self.settings.steps
        return self.length() if steps is None else steps or None

    def say(self, message: str) -> None:
        print(f"{self.name}: {message}", file=sys.stderr, flush=True)

    def create(self) -> None:
        self._trace_file = TraceFile(self.settings.trace) if self.settings.trace else None
        self.read_input()

    def init(self, device: str) -> None:
        self.device = options.chosen_device(
            device if self.settings.device == "auto" else self.settings.device
        )
        self.full_size = self.settings.size == "full" if self.settings.size else self.device.type == "cuda"
        if self.device.type == "cuda":
            torch.set_float32_matmul_precision("high")
        torch.manual_seed(self.settings.seed)
        self.place()
        if self._trace_file:
            self._trace = _StepTrace(self._trace_file, clock_for(self.device))

    def step(self) -> bool:
        # A checkpoint may have been taken after the last step.
        if not self._has_ended():
            if self._trace:
                self._trace.begin()
            self.advance()
            if self._trace:
                self._trace.end(self.done)
            self.done += 1
            if not self._has_ended():
                return True
        self.finish()
        return False

    def save(self, path: Path) -> None:
        torch.save({"identity": self._full_identity(), "done": self.done, "state": self.state()}, path)

    def load(self, path: Path) -> None:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        for key, value in self._full_identity().items():
            if saved["identity"].get(key) != value:
                raise InputError(
                    f"{path}: this checkpoint was made with another {key}; "
                    "restore that, or give this run a checkpoint folder of its own"
                )
        self.done = saved["done"]
        self.restore(saved["state"])

    def stop(self) -> None:
        if self._trace:
            self._trace.close()
            self._trace = None

    def _has_ended(self) -> bool:
        steps: int | None = self.settings.steps
        return self.is_complete() if steps is None else 0 < steps <= self.done

    def _full_identity(self) -> dict[str, object]:
        return {"program": self.name, "seed": self.settings.seed, **self.identity()}


def _run_plain(task: Workload) -> None:
    """Run as any batch program would, knowing nothing of bubbles."""
    checkpoints = freeride.Checkpoints.from_environment()
    terminated = threading.Event()
    task.create()
    previous = signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    try:
        task.init("auto")
        if checkpoints:
            checkpoints.load(task.load)
        unfinished = True
        while unfinished and not terminated.is_set():
            unfinished = task.step()
            if unfinished and checkpoints and checkpoints.due():
                checkpoints.save(task.save, task.done)
        if unfinished and checkpoints:
            checkpoints.save(task.save, task.done)
        elif checkpoints:
            checkpoints.finish()
        if task.device.type == "cuda":
            # An MPS client that exits with kernels in flight can hang the others.
            torch.cuda.synchronize()
    finally:
        task.stop()
        signal.signal(signal.SIGTERM, previous)
    if unfinished:
        task.say(f"terminated after step {task.done}")
        if task.settings.steps != 0:
            raise SystemExit(_TERMINATED)


def build(kind: type[Workload], argv: Sequence[str] | None) -> Workload:
    parser = argparse.ArgumentParser(prog=f"freeride_workloads.{kind.name}", description=kind.__doc__)
    kind.add_options(parser)
    add = parser.add_argument
    add("--steps", type=options.count, help="do exactly this many; 0: until SIGTERM; default: the whole job")
    add("--plain", action="store_true", help="run as an ordinary program, not through freeride.run")
    add("--size", choices=["small", "full"], help="default: small on a CPU, full on a GPU")
    add("--seed", type=options.count, default=0)
    add("--trace", metavar="FILE", help="append a JSON line for each step; - for stdout")
    options.add_device(parser)
    return kind(parser.parse_args(argv))


def run(kind: type[Workload], argv: Sequence[str] | None) -> None:
    task = build(kind, argv)
    with reported(kind.name):
        if task.settings.plain:
            _run_plain(task)
        else:
            freeride.run(task)
