"""Iterative side tasks: `steps` around a loop, or the full life cycle of `SideTask`."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from freeride import data_loaders, lengths, own_code, wire
from freeride.items import END, over_epochs
from freeride.ownership import DIRECTORY_VARIABLE
from freeride.progress import Progress, Transfer, is_side_task
from freeride.stop_requests import EVICTED_STATUS as EVICTED_STATUS

Item = TypeVar("Item")


class SideTask(ABC):
    """Work in steps. `run` calls `create`, `init`, `load` if there is a checkpoint, `step`s, and `stop`.

    A task that has an attribute or a property `total_steps` is shown with a percentage and a time left.
    """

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
    with Progress(
        task.save if saves else None, linger=bool(os.environ.get(wire.SOCKET_VARIABLE))
    ) as progress:
        try:
            task.create()
            device = _device()
            with progress.starting():
                task.init(device)
            progress.resume(task.load)
            more = True
            while more:
                progress.begin_step(lengths.count(getattr(task, "total_steps", None)))
                more = _goes_on(task.step())
                progress.end_step(may_checkpoint=more)
        finally:
            task.stop()


def steps(
    items: Iterable[Item],
    save: Transfer | None = None,
    load: Transfer | None = None,
    resume: bool = False,
    *,
    epochs: int = 1,
    total: int | None = None,
) -> Iterator[Item]:
    """Yield each item when there is time to process it. An eviction checkpoints and raises SystemExit.

    With `save` and `load`, which take a path, a restarted loop skips the items that are done. A loop
    with no state but plain variables asks for that with `resume=True`. Skipping is never the default, as a
    loop that silently lost its model would give a wrong result. It goes through the items `epochs` times.
    Their length gives the task's percentage and time left; `total` is for items that have none.
    """
    if (save is None) != (load is None):
        raise TypeError("freeride.steps needs both save and load, or neither")
    if epochs < 0 or (epochs > 1 and isinstance(items, Iterator)):
        raise ValueError(f"freeride.steps cannot go through a {type(items).__name__} {epochs} times")
    if total is not None and lengths.count(total) is None:
        raise ValueError(f"freeride.steps has total={total!r}; give the number of items in one epoch")
    counter = own_code.counter_around_steps() if os.environ.get(DIRECTORY_VARIABLE) else ""
    save = save or (_save_nothing if resume else None)
    return _steps(items, save, load or Path.stat, epochs, counter, total)


def _steps(
    items: Iterable[Item], save: Transfer | None, load: Transfer, epochs: int, counter: str, total: int | None
) -> Iterator[Item]:
    length = lengths.of_items(items) if total is None and is_side_task() else total
    total = lengths.count(length and length * epochs)
    with Progress(save, linger=is_side_task(), counter=counter) as progress:
        if progress.checkpoints is None:
            progress.resume(load)
            fetch = partial(next, over_epochs(items, epochs), END)
        else:
            resumable = data_loaders.resumable(items, epochs)
            progress.resume(load, resumable, stateless=save is _save_nothing)
            fetch = partial(progress.fetch, resumable)
        while (item := fetch()) is not END:
            progress.begin_step(total)
            yield item
            progress.end_step()


def _save_nothing(path: Path) -> None:
    path.write_bytes(b"")


def _goes_on(result: object) -> bool:
    """None goes on too, and so that `return loss > limit` works, so does any true value."""
    return result is None or bool(result)


def _device() -> str:
    torch = sys.modules.get("torch")
    if torch is not None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cuda" if any(Path("/dev").glob("nvidia[0-9]*")) else "cpu"
