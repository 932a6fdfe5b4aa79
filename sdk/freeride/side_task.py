"""Iterative side tasks: `steps` around a loop, or the full life cycle of `SideTask`."""

import itertools
import logging
import os
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from freeride.checkpoints import Checkpoints
from freeride.pages import ReportWord, State
from freeride.step_gate import StepGate

log = logging.getLogger("freeride")

EVICTED_STATUS = 75  # EX_TEMPFAIL: the work is not done, and may be tried again

Item = TypeVar("Item")
Transfer = Callable[[Path], object]


class SideTask(ABC):
    """Work in steps. `run` calls `create`, `init`, `load` if there is a checkpoint, `step`s, and `stop`."""

    def create(self) -> None:  # noqa: B027 (optional)
        """Prepare in host memory only."""

    def init(self, device: str) -> None:  # noqa: B027 (optional)
        """Move to the device, "cuda" or "cpu"."""

    @abstractmethod
    def step(self) -> bool | None:
        """Do a little work. Return False once there is none left."""

    def save(self, path: Path) -> None:
        """Create `path`, a file or a folder. A task without `save` starts afresh after an eviction."""
        raise NotImplementedError

    def load(self, path: Path) -> None:
        """Read what `save` wrote."""
        raise NotImplementedError

    def stop(self) -> None:  # noqa: B027 (optional)
        """Release what the task holds. Called however it ends, evictions included."""


def run(task: SideTask) -> None:
    """Take `task` through its life cycle. An eviction checkpoints it and raises SystemExit."""
    saves, loads = (getattr(type(task), name) is not getattr(SideTask, name) for name in ("save", "load"))
    if saves != loads:
        raise TypeError(f"{type(task).__name__} must define both save and load, or neither")
    with _open_gate() as gate:
        try:
            task.create()
            device = _device()
            gate.report(ReportWord.STATE, State.CREATED)
            with gate.untimed():
                task.init(device)
            progress = _Progress(gate, task.save if saves else None)
            progress.resume(task.load)
            more = True
            while more:
                progress.begin_step()
                more = _goes_on(task.step())
                progress.end_step(last=not more)
        finally:
            task.stop()


def steps(
    items: Iterable[Item], save: Transfer | None = None, load: Transfer | None = None, resume: bool = False
) -> Iterator[Item]:
    """Yield each item when there is time to process it. An eviction checkpoints and raises SystemExit.

    With `save` and `load`, which take a path, a restarted loop skips the items that are done. A loop
    with no state of its own asks for that with `resume=True`. Skipping is never the default, because a
    loop that silently lost its model would give a wrong result.
    """
    if (save is None) != (load is None):
        raise TypeError("freeride.steps needs both save and load, or neither")
    return _steps(items, save or (Path.touch if resume else None), load or Path.stat)


def _steps(items: Iterable[Item], save: Transfer | None, load: Transfer) -> Iterator[Item]:
    with _open_gate() as gate:
        progress = _Progress(gate, save)
        progress.resume(load)
        for item in itertools.islice(items, progress.steps, None):
            progress.begin_step()
            yield item
            progress.end_step()


class _Progress:
    """Counts steps, and checkpoints between them."""

    def __init__(self, gate: StepGate, save: Transfer | None) -> None:
        self.steps = self._saved_steps = self._failures = 0
        self._gate = gate
        self._save = save
        self._checkpoints = Checkpoints.from_environment() if save else None

    def resume(self, load: Transfer) -> None:
        if self._checkpoints is not None:
            with self._gate.untimed():
                self.steps = self._saved_steps = self._checkpoints.load(load)
        self._gate.report(ReportWord.STEPS, self.steps)
        self._gate.report(ReportWord.CHECKPOINTED_STEPS, self.steps)
        self._gate.report(ReportWord.STATE, State.PAUSED)

    def begin_step(self) -> None:
        if not self._gate.await_step():
            self._checkpoint()
            raise SystemExit(EVICTED_STATUS)

    def end_step(self, *, last: bool = False) -> None:
        self._gate.end_step()
        self.steps += 1
        self._gate.report(ReportWord.STEPS, self.steps)
        if not last and self._checkpoints is not None and self._checkpoints.due():
            self._checkpoint()

    def _checkpoint(self) -> None:
        if self._checkpoints is None or self._save is None or self.steps == self._saved_steps:
            return
        try:
            with self._gate.untimed():
                self._checkpoints.save(self._save, self.steps)
        except Exception:
            # A full disk must not also cost the work that is still in memory.
            log.exception("FreeRide: cannot checkpoint in %s", self._checkpoints.directory)
            self._failures += 1
        else:
            self._saved_steps, self._failures = self.steps, 0
        self._gate.report(ReportWord.CHECKPOINTED_STEPS, self._saved_steps)
        self._gate.report(ReportWord.FAILED_CHECKPOINTS, self._failures)


@contextmanager
def _open_gate() -> Iterator[StepGate]:
    """A gate that takes SIGTERM as an eviction, unless the program has its own plans for it."""
    gate = StepGate()

    def request_stop(*_: object) -> None:
        gate.stop_requested = True
        if os.getpid() != gate.pid:  # a forked worker inherits this, and its parent may wait for it to die
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    ours = _on_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, request_stop)
    try:
        yield gate
    finally:
        if ours and _on_main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        gate.close()


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _goes_on(result: object) -> bool:
    """None goes on too, and so that `return loss > limit` works, so does any true value."""
    return result is None or bool(result)


def _device() -> str:
    torch = sys.modules.get("torch")
    if torch is not None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cuda" if any(Path("/dev").glob("nvidia[0-9]*")) else "cpu"
