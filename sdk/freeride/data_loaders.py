"""Resumes a torch DataLoader in mid-epoch, with its order and its workers' random state, loading little.

It runs a copy of the loader, whose sampler skips what is done, and whose workers send their random state
along with each batch. The batches are those that the loader itself would have given.
"""

import ast
import copy
import logging
import os
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from freeride import items
from freeride.fingerprints import fingerprint, is_array, sketch
from freeride.items import END, Items, Place
from freeride.random_state import Draws, Generators, States

log = logging.getLogger("freeride")

# Persistent workers outlive a loop, and carry their random state into the next loop over that loader.
_persistent: "weakref.WeakKeyDictionary[Any, _Copy]" = weakref.WeakKeyDictionary()


def can_skip(loader: Any) -> bool:
    """Whether it is a DataLoader that works as torch's does, in order, over an indexed dataset."""
    data = sys.modules.get("torch.utils.data")
    return (
        data is not None
        and isinstance(loader, data.DataLoader)
        and all(
            getattr(type(loader), n) is getattr(data.DataLoader, n) for n in ("__iter__", "_get_iterator")
        )
        and not isinstance(loader.dataset, data.IterableDataset)
        and getattr(loader, "in_order", True)
    )


def resumable(iterable: Iterable[Any], epochs: int) -> Items:
    if items.is_collection(iterable):
        return items.Collection(iterable, epochs)
    return Batches(iterable, epochs) if can_skip(iterable) else items.Stream(iterable, epochs)


class Batches(Items):
    """The batches of a DataLoader that `can_skip`."""

    def __init__(self, loader: Any, epochs: int) -> None:
        self.generators = items.generators_of(loader)
        self._loader, self._epochs = loader, epochs
        self._copy = _persistent.get(loader) or _Copy(loader, self.generators)
        if loader.persistent_workers:
            _persistent[loader] = self._copy
        self._iterator: Iterator[Any] | None = None
        self._epoch = self._index = self._checksum = 0
        self._start: States = {}
        self._round_start: dict[int, str] = {}
        self._data = fingerprint(sketch(_held_data(loader.dataset)))[0]

    def identity(self) -> object:
        return items.length(self._loader.dataset), items.length(self._loader), self._epochs

    def begin(self) -> None:
        self._begin_epoch()

    def fetch(self, before: States | None = None) -> Any:
        while self._epoch < self._epochs:
            if self._iterator is None:
                self._begin_epoch()
            if (batch := self._next()) is not END:
                return batch
            self._iterator, self._epoch = None, self._epoch + 1
        return END

    def place(self) -> Place:
        if not self._start:
            return {}
        return {
            "epoch": self._epoch,
            "index": self._index,
            "checksum": self._checksum,
            "start": self._start,
            "draws": [draws.noted for draws in self._copy.sampler.passes],
            "workers": self._round_start,
            "data": self._data,
            "worker count": self._loader.num_workers,
        }

    def seek(self, steps: int, place: Place | None) -> None:
        if place is None or "epoch" not in place:
            log.warning(
                "FreeRide: the checkpoint does not hold the loader's random state, so a shuffled loader may "
                "repeat some samples of this epoch and miss others"
            )
            epoch, index = divmod(steps, items.length(self._loader) or steps + 1)
            place = {"epoch": epoch, "index": index, "start": {}, "draws": [], "workers": {}}
        if place.get("data", self._data) != self._data:
            log.warning(
                "FreeRide: the result may differ from an undisturbed run's: the loader's %s holds other data "
                "than before; if it is made or split at random, give that a seed",
                type(self._loader.dataset).__name__,
            )
        workers = self._loader.num_workers
        if place.get("worker count", workers) != workers:
            log.warning("FreeRide: num_workers has changed, and with it the loader's random augmentations")
            place = {**place, "workers": {}}
        self._epoch = place["epoch"]
        self.generators.restore(place["start"])
        # Workers take batches in turn, so starting with a whole round gives each the ones that it had.
        self._begin_epoch(place["index"] - place["index"] % max(workers, 1), place["draws"], place["workers"])
        while self._index < place["index"] and self._next() is not END:
            pass
        if self._checksum != place.get("checksum", self._checksum):
            log.warning(
                "FreeRide: the result will differ from an undisturbed run's: the loader's %s gave another "
                "order than before; let its order follow from a seed and set_epoch alone",
                type(getattr(self._loader.batch_sampler, "sampler", self._copy.sampler.inner)).__name__,
            )

    def close(self) -> None:
        self._iterator = None

    def _begin_epoch(
        self, skipped: int = 0, draws: Iterable[dict[int, States]] = (), workers: dict[int, str] | None = None
    ) -> None:
        items.set_epoch(self._loader, self._epoch, self._epochs)
        self._start = self.generators.capture()
        self._iterator = self._copy.begin(skipped, list(draws), workers)
        self._index, self._checksum = skipped, self._copy.sampler.skipped_checksum()
        self._round_start = dict(self._copy.worker_states)

    def _next(self) -> Any:
        batch = END if self._iterator is None else next(self._iterator, END)
        if batch is END:
            return END
        self._index, self._checksum = self._index + 1, self._copy.sampler.checksums.popleft()
        if workers := self._loader.num_workers:
            batch, worker, self._copy.worker_states[worker] = batch
            if self._index % workers == 0:
                self._round_start = dict(self._copy.worker_states)
        return batch


def _held_data(dataset: Any) -> list[Any]:
    """The lists and arrays of a dataset, looking through a Subset."""
    if isinstance(dataset, list | tuple) or is_array(dataset):
        return [dataset]
    attributes = getattr(dataset, "__dict__", {})
    held = [value for value in attributes.values() if isinstance(value, list | tuple) or is_array(value)]
    return held + (_held_data(attributes["dataset"]) if "dataset" in attributes else [])


class _Copy:
    """A copy of a loader, with the three parts below in the place of its own."""

    def __init__(self, loader: Any, generators: Generators) -> None:
        role = "sampler" if loader.batch_sampler is None else "batch_sampler"
        self.sampler = _Sampler(getattr(loader, role), generators)
        self.worker_states: dict[int, str] = {}
        self._initializer = loader.worker_init_fn
        self._loader = copy.copy(loader)
        vars(self._loader).update({role: self.sampler, "_iterator": None})
        if loader.num_workers:
            self._loader.collate_fn = _Collate(loader.collate_fn)

    def begin(
        self, skipped: int, draws: list[dict[int, States]], workers: dict[int, str] | None
    ) -> Iterator[Any]:
        if workers is not None or not self._loader.persistent_workers:
            self.worker_states = dict(workers or {})
            self._loader._iterator = None
        self._loader.worker_init_fn = _StartWorker(self._initializer, dict(self.worker_states))
        self.sampler.prepare(skipped, draws)
        # Workers inherit the mask, and so outlast an eviction that comes while they start.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] if self._loader.num_workers else [])
        try:
            iterator: Iterator[Any] = iter(self._loader)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return iterator


class _Sampler:
    """Gives a sampler's indices, less those that are done, and notes the random numbers that it draws."""

    def __init__(self, inner: Any, generators: Generators) -> None:
        self.inner = inner
        self._generators = generators
        self.prepare(0, [])

    def prepare(self, skipped: int, draws: list[dict[int, States]]) -> None:
        self.passes: list[Draws] = []  # torch begins two for each epoch when it starts workers
        self.checksums: deque[int] = deque()  # of the order so far, for each batch that is being loaded
        self._skipped, self._earlier_draws = skipped, draws
        self._count = self._checksum = 0
        self._skipped_checksum: int | None = None

    def __len__(self) -> int:
        return len(self.inner)

    def __iter__(self) -> Iterator[Any]:
        earlier = self._earlier_draws[: len(self.passes) + 1]
        self.passes.append(draws := Draws(self._generators, earlier[-1] if earlier else None))
        self._indices = draws.make(-1, lambda: iter(self.inner))
        return items.until_end(self._take)

    def skipped_checksum(self) -> int:
        """Skip, unless prefetching has seen to it."""
        if self._skipped_checksum is None:
            while self._count < self._skipped and self._draw(self.passes[-1].repeat) is not END:
                pass
            self._skipped_checksum = self._checksum
        return self._skipped_checksum

    def _take(self) -> Any:
        self.skipped_checksum()
        indices = self._draw(self.passes[-1].make)
        self.checksums.append(self._checksum)
        return indices

    def _draw(self, how: Callable[[int, Callable[[], Any]], Any]) -> Any:
        indices = how(self._count, lambda: next(self._indices, END))
        if indices is not END:
            self._count, self._checksum = self._count + 1, fingerprint(indices, self._checksum)[0]
        return indices


def _in_worker() -> tuple[int, Generators]:
    worker = sys.modules["torch.utils.data"].get_worker_info()
    return worker.id, Generators(**items.dataset_parts(worker.dataset))


class _Collate:
    """In a worker: adds its number and random state to each batch."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate

    def __call__(self, samples: Any) -> tuple[Any, int, str]:
        batch = self._collate(samples)
        worker, generators = _in_worker()
        return batch, worker, repr(generators.capture())


def _end_when_parent_asks() -> None:
    """SIGTERM to the whole task reaches its workers too, whose batches it may need to end its step."""
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
        pass
    os._exit(0)


class _StartWorker:
    """In a worker: takes up the random state of the one that it replaces, and outlasts an eviction."""

    def __init__(self, initializer: Callable[[int], object] | None, states: dict[int, str]) -> None:
        self._initializer, self._states = initializer, states

    def __call__(self, worker: int) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_end_when_parent_asks, daemon=True).start()
        if self._initializer is not None:
            self._initializer(worker)
        if worker in self._states:
            _in_worker()[1].restore(ast.literal_eval(self._states[worker]))
