"""One training process, as its hook's markers show it."""

from dataclasses import dataclass

from freeride.pages import Event
from freeride_sidecar.scheduling.predictor import Predictor
from freeride_sidecar.scheduling.transfers import Transfers

WARM_UP_ITERATIONS = 3


@dataclass(frozen=True, slots=True)
class Marker:
    """A trainer's signal that a wait has opened or closed, or that an iteration has ended."""

    event: Event
    at_ns: int
    iteration: int
    key: int = 0
    kind: str = ""
    deferrable: bool = False
    deferred_ns: int = 0
    size_bytes: int = 0  # of a deferrable operation


@dataclass(frozen=True)
class Iteration:
    """The times of one whole training iteration."""

    number: int
    total_ns: int
    busy_ns: int  # from input ready to result done: outside waits, but with what a late receive added to them


class Stage:
    """One training process's current wait and iteration."""

    def __init__(self) -> None:
        self.predictor = Predictor()
        self.transfers = Transfers()
        self.wait: Marker | None = None
        self.expected_end_ns: int | None = None
        self.granted = False  # whether a side task has had the device in this wait
        self.iteration = 0
        self.iterations_seen = 0
        self.deferrable: set[int] = set()  # keys, in the last iteration
        self._deferrable: set[int] = set()
        self._began_ns: int | None = None
        self._waited_ns = 0

    @property
    def warm(self) -> bool:
        return self.iterations_seen >= WARM_UP_ITERATIONS

    def lose_track(self) -> None:
        """Markers were missed, so neither the open wait nor this iteration can be measured."""
        self.wait = self.expected_end_ns = self._began_ns = None

    def leave_out(self, length_ns: int) -> None:
        """Time between its waits that is no computing: it was idle, or the budget has been charged for it."""
        self._waited_ns += length_ns

    def mark(self, marker: Marker) -> Iteration | None:
        """Take the next marker. Returns the iteration that it ends, if all of that was seen."""
        self.iteration = marker.iteration
        if marker.event is Event.OPEN:
            expected_ns = self.predictor.expect(marker.key)
            self.wait, self.granted = marker, False
            self.expected_end_ns = None if expected_ns is None else marker.at_ns + expected_ns
            if marker.deferrable and len(self._deferrable) < 1024:
                self._deferrable.add(marker.key)
        elif marker.event is Event.CLOSE and self.wait is not None:
            self._learn(self.wait, max(marker.at_ns - self.wait.at_ns, 0))
            self.wait = self.expected_end_ns = None
        elif marker.event is Event.END_ITERATION:
            return self._end_iteration(marker)
        return None

    def _learn(self, wait: Marker, length_ns: int) -> None:
        # In rests too, so that whatever else lengthens waits drops out of the guard's comparison.
        self._waited_ns += length_ns - self.predictor.excess_ns(wait.key, length_ns)
        if wait.deferrable:
            expected_ns = self.predictor.expect(wait.key)
            self.transfers.observe(wait.key, wait.size_bytes, length_ns, wait.deferred_ns, expected_ns)
        self.predictor.observe(wait.key, length_ns, wait.deferred_ns > 0, self.granted)

    def _end_iteration(self, marker: Marker) -> Iteration | None:
        began_ns, waited_ns = self._began_ns, self._waited_ns
        self._began_ns, self._waited_ns = marker.at_ns, 0
        self.deferrable, self._deferrable = self._deferrable, set()
        self.iteration += 1
        if began_ns is None or marker.at_ns <= began_ns:
            return None
        self.iterations_seen += 1
        total_ns = marker.at_ns - began_ns
        return Iteration(marker.iteration, total_ns, max(total_ns - waited_ns, 1))
