"""A loop's items, and how a restarted loop gets back to its place among them."""

import itertools
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from freeride import ownership, random_state
from freeride.checkpoints import HOW_TO_RESUME_CHANGED
from freeride.errors import CannotResumeError
from freeride.fingerprints import fingerprint
from freeride.random_state import Draws, Generators, States

log = logging.getLogger("freeride")

Place = dict[str, Any]
END: Any = object()

_COLLECTIONS: tuple[type, ...] = (list, tuple, range, str, dict, set, frozenset)
_COLLECTIONS += (type({}.items()), type({}.keys()), type({}.values()))
_SLOW_REPLAY_SECONDS = 1


class Items(ABC):
    """The items of all epochs, one after another."""

    generators = Generators()

    @abstractmethod
    def identity(self) -> object:
        """What can be known of them beforehand. A checkpoint of other items is other work's."""

    @abstractmethod
    def fetch(self, before: States | None = None) -> Any:
        """The next item, or END. `before` is the generators' present state, if the caller has it."""

    @abstractmethod
    def place(self) -> Place:
        """Plain values that describe the point after the latest item."""

    @abstractmethod
    def seek(self, steps: int, place: Place | None) -> None:
        """Go to that point, after `steps` items. It may leave the generators in any state."""

    def begin(self) -> None:  # noqa: B027 (optional)
        """Do now what `iter` does, which may draw random numbers. Otherwise the first `fetch` does it."""

    def close(self) -> None:  # noqa: B027 (optional)
        """End any worker processes."""


def until_end(fetch: Callable[[], Any]) -> Iterator[Any]:
    while (item := fetch()) is not END:
        yield item


def over_epochs(items: Iterable[Any], epochs: int) -> Iterator[Any]:
    for epoch in range(epochs):
        set_epoch(items, epoch, epochs)
        yield from items


def set_epoch(items: object, epoch: int, epochs: int) -> None:
    """A DistributedSampler repeats its order unless told. With one epoch, telling it is the caller's job."""
    sampler = getattr(getattr(items, "batch_sampler", None), "sampler", getattr(items, "sampler", None))
    for each in (sampler, getattr(items, "dataset", None)):
        if epochs > 1 and each is not None and hasattr(each, "set_epoch"):
            each.set_epoch(epoch)


def length(items: object) -> int | None:
    try:
        return len(items) if isinstance(items, Sized) else None
    except (TypeError, OverflowError):  # as a DataLoader over a stream says
        return None


def is_collection(items: object) -> bool:
    return type(items) in _COLLECTIONS


class Collection(Items):
    """Items that are all in memory, such as a list or a range."""

    def __init__(self, items: Iterable[Any], epochs: int) -> None:
        self._items, self._epochs = items, epochs
        self._iterator = over_epochs(items, epochs)
        self.generators = generators_of(None)

    def identity(self) -> object:
        checksum = 0
        for item in [self._items] if isinstance(self._items, range | str) else self._items:
            checksum = fingerprint(item, checksum)[0]
        return checksum, self._epochs

    def fetch(self, before: States | None = None) -> Any:
        return next(self._iterator, END)

    def place(self) -> Place:
        return {}

    def seek(self, steps: int, place: Place | None) -> None:
        self._iterator = itertools.islice(self._iterator, steps, None)


class Stream(Items):
    """Any other iterable. It is resumed by reading it again, with the random numbers that it drew before."""

    def __init__(self, items: Iterable[Any], epochs: int) -> None:
        self._items, self._epochs = items, epochs
        self._iterator: Iterator[Any] | None = None
        self.generators = generators_of(items)
        self._draws = Draws(self.generators)
        self._count, self._checksum, self._plain = 0, 0, True

    def identity(self) -> object:
        return length(self._items), self._epochs

    def begin(self) -> None:
        self._iterator = self._draws.make(-1, self._open)

    def fetch(self, before: States | None = None) -> Any:
        if self._iterator is None:
            self.begin()
            before = None
        return self._counted(self._draws.make(self._count, self._next, before))

    def place(self) -> Place:
        return {"draws": self._draws.noted, "checksum": self._checksum, "overflowed": self._draws.overflowed}

    def seek(self, steps: int, place: Place | None) -> None:
        place = place or {}
        self._draws = Draws(self.generators, place.get("draws"))
        self._draws.overflowed = place.get("overflowed", False)
        began = time.monotonic()
        self._iterator = self._draws.repeat(-1, self._open)
        while self._count < steps:
            if self._counted(self._draws.repeat(self._count, self._next)) is END:
                raise CannotResumeError(
                    f"the checkpoint is after item {steps}, but the loop now has only {self._count}; "
                    "give it the same items, or remove the checkpoint to start afresh"
                )
        if self._checksum != place.get("checksum", self._checksum):
            self._report_other_items(steps)
        if (seconds := time.monotonic() - began) >= _SLOW_REPLAY_SECONDS:
            log.warning(
                "FreeRide: resuming took %.0f s, since this %s can only be read again from its start; a list "
                "or a DataLoader over an indexed dataset is skipped at once, if passed unwrapped",
                seconds,
                type(self._items).__name__,
            )

    def _report_other_items(self, steps: int) -> None:
        problem = f"the first {steps} items are not those that the checkpoint was made with"
        if self._draws.overflowed:
            cause = (
                "they and the steps draw from one random generator too often to repeat; give them their own"
            )
        elif getattr(self._items, "in_order", True) is False:
            cause = "the loader has in_order=False"
        elif self._plain and not ownership.resumes_changed():
            raise CannotResumeError(
                f"{problem}; give the loop the same items in the same order, remove the checkpoint to start "
                f"afresh, or, to go on all the same, {HOW_TO_RESUME_CHANGED}"
            )
        else:
            cause = "the data has changed, or it is shuffled or altered by a generator that has no fixed seed"
        log.warning("FreeRide: the result will differ from an undisturbed run's: %s, as %s", problem, cause)

    def _open(self) -> Iterator[Any]:
        return iter(self._items) if self._epochs == 1 else over_epochs(self._items, self._epochs)

    def _next(self) -> Any:
        return END if self._iterator is None else next(self._iterator, END)

    def _counted(self, item: Any) -> Any:
        if item is not END:
            self._checksum, plain = fingerprint(item, self._checksum)
            self._count, self._plain = self._count + 1, self._plain and plain
        return item

    def close(self) -> None:
        self._iterator = iter(())


def generators_of(loader: object) -> Generators:
    """The global generators, the program's own, and those in the attributes of a loader and its parts."""
    parts = {name: getattr(loader, name, None) for name in ("sampler", "batch_sampler")}
    inner = getattr(parts["batch_sampler"], "sampler", None)
    parts |= dataset_parts(getattr(loader, "dataset", None))
    return Generators(loader=loader, inner_sampler=inner, **parts, **random_state.of_program())


def dataset_parts(dataset: object) -> dict[str, object]:
    """A dataset and its transform, looking through a Subset."""
    inner = getattr(dataset, "__dict__", {}).get("dataset", dataset)
    return {"dataset": inner, "transform": getattr(inner, "__dict__", {}).get("transform")}
