"""Steps and checkpoints for a framework that owns its loop, by standing in for its training loader.

When the framework asks for the first batch of an optimizer step, it is done with the step before, and with
any evaluation after that. So that is where a step waits for its turn, and where a checkpoint is taken.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from freeride import data_loaders, items, lengths, random_state
from freeride.items import Items, Place
from freeride.progress import Progress, Transfer
from freeride.random_state import States


@contextmanager
def framework_loop(
    save: Transfer, accumulation: Callable[[], int], steps_left: Callable[[], float], identity: object
) -> Iterator["Epochs"]:
    """Run the framework inside this. `accumulation` gives the number of batches in an optimizer step."""
    with Progress(save, linger=True) as progress, ExitStack() as start_up:
        epochs = Epochs(progress, accumulation, steps_left, identity, start_up.close)
        progress.resume(epochs.note_checkpoint, epochs)
        start_up.enter_context(progress.starting())
        with progress.leaving_if_broken(between_steps=False):
            yield epochs
        epochs.end_step()
        if progress.evicting and progress.checkpoints:  # what follows may be cut short, or published twice
            progress.leave(between_steps=False)


class Epochs(Items):
    """The framework's passes over its training loader. Its own checkpoint says which pass it is in."""

    def __init__(
        self,
        progress: Progress,
        accumulation: Callable[[], int],
        steps_left: Callable[[], float],
        identity: object,
        started: Callable[[], None],
    ) -> None:
        self.checkpoint: Path | None = None
        self._progress, self._accumulation, self._identity = progress, accumulation, identity
        self._steps_left, self._started = steps_left, started
        self.running, self._stepping = True, False
        self._resumed: Place | None = None
        self._batches: Items = items.Collection((), 1)
        # Before each batch that is fetched but not trained on.
        self._places: deque[tuple[Place, States]] = deque()
        self._fetched = self._ahead = 0

    def note_checkpoint(self, path: Path) -> None:
        self.checkpoint = path

    def identity(self) -> object:
        return self._identity

    def place(self) -> Place:
        return {
            "trained": self._fetched - self._ahead,
            "batches": self._places[0][0],
            "random at fetch": self._places[0][1],
            "random": self._batches.generators.capture(),
            "gpus": random_state.capture_gpus(),
        }

    def seek(self, steps: int, place: Place | None) -> None:
        self._resumed = place

    def skip(self, batches: int) -> None:
        """For a checkpoint of the framework's own, which holds no more than a count."""
        self._resumed = self._resumed or {"trained": batches, "batches": None}

    def begin_pass(self, loader: Iterable[Any], ahead: int) -> Iterator[Any]:
        """`ahead` is how many batches the framework fetches before it trains on the first."""
        self._batches.close()
        self._batches = data_loaders.resumable(loader, 1)
        self._fetched, self._ahead, self._places = 0, ahead, deque(maxlen=ahead + 1)
        if self._resumed is None:
            self._batches.begin()
        return items.until_end(self.fetch)

    def fetch(self, before: object = None) -> Any:
        resumed = self._resumed
        if resumed is not None and not self._places:  # no sooner: the sampler may have been told its epoch
            self._fetched = resumed["trained"]
            self._batches.seek(self._fetched, resumed["batches"])
            self._batches.generators.restore(resumed.get("random at fetch", {}))
        trained = self._fetched - self._ahead
        if resumed is not None and trained == resumed["trained"]:
            self._batches.generators.restore(resumed.get("random", {}))
            random_state.restore_gpus(resumed.get("gpus", []))
            self._resumed = None
        self._places.append((self._batches.place(), self._batches.generators.capture()))
        if self._resumed is None and trained >= 0 and trained % self._accumulation() == 0:
            self.end_step()
            self._progress.checkpoint_if_due()
            left = lengths.count(self._steps_left())
            self._progress.begin_step(None if left is None else self._progress.steps + left)
            self._stepping = True
        self._fetched += 1
        return self._batches.fetch()

    def end_step(self) -> None:
        self._started()
        if self._stepping:
            self._stepping = False
            self._progress.end_step(may_checkpoint=False)

    def close(self) -> None:
        self.running = False
        self._batches.close()


class Loader:
    """Stands in for a training loader."""

    def __init__(self, loader: Any, epochs: Epochs, ahead: int) -> None:
        self._loader, self._epochs, self._ahead = loader, epochs, ahead

    def __iter__(self) -> Iterator[Any]:
        return (
            self._epochs.begin_pass(self._loader, self._ahead) if self._epochs.running else iter(self._loader)
        )

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)
