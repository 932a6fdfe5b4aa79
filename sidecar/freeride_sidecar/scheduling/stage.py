"""One training process, as its hook's markers show it."""

from dataclasses import dataclass, replace

from freeride.pages import Event
from freeride_sidecar.scheduling.inference import Inference, Inferred
from freeride_sidecar.scheduling.predictor import Predictor
from freeride_sidecar.scheduling.transfers import Transfers

WARM_UP_ITERATIONS = 3
# A deferred wait that ends this soon after its receive was posted was over before, but for a time slice.
_AT_ONCE_NS = 2_500_000
_WORTH_ASKING_NS = 10_000_000


@dataclass(frozen=True, slots=True)
class Marker:
    """A trainer's signal that a wait has opened or closed, or that an iteration has ended."""

    event: Event
    at_ns: int
    iteration: int
    key: int = 0
    kind: str = ""
    deferrable: bool = False
    deferred_ns: int = 0  # in a closing marker: by how much the deferral was cut short
    size_bytes: int = 0  # of a deferrable operation
    asks: bool = False  # the hook waits to be told how long to defer it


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
        self.inference = Inference()
        self.wait: Marker | None = None
        self.expected_end_ns: int | None = None
        self.inferred: Inferred | None = None  # of this wait, going by the work before it
        self.overshoot_ns = 0  # by about how much the latest wait's deferral outlasted it
        self.granted = False  # whether a side task has had the device in this wait
        self.iteration = 0
        self.iterations_seen = 0
        self.deferrable: set[int] = set()  # keys, in the last iteration
        self._deferrable: set[int] = set()
        self._began_ns: int | None = None
        self._waited_ns = 0
        self._gains_ns: dict[int, float] = {}  # by key: what inference adds to the expectation, on average
        self._working_since_ns: int | None = None

    @property
    def warm(self) -> bool:
        return self.iterations_seen >= WARM_UP_ITERATIONS

    def lose_track(self) -> None:
        """Markers were missed, so neither the open wait nor this iteration can be measured."""
        self.wait = self.expected_end_ns = self._began_ns = self._working_since_ns = None
        self.inference.begin_iteration()

    def leave_out(self, length_ns: int) -> None:
        """Time between its waits that is no computing: it was idle, or the budget has been charged for it."""
        self._waited_ns += length_ns
        if self._working_since_ns is not None:
            self._working_since_ns += length_ns

    def should_ask(self, key: int) -> bool:
        """Whether its deferral is best chosen anew each time that it opens."""
        return self._gains_ns.get(key, 0) > _WORTH_ASKING_NS

    def defer(self, length_ns: int) -> None:
        """The hook has asked, and this is the answer."""
        assert self.wait is not None
        self.wait = replace(self.wait, deferred_ns=length_ns)

    def mark(self, marker: Marker) -> Iteration | None:
        """Take the next marker. Returns the iteration that it ends, if all of that was seen."""
        self.iteration = marker.iteration
        if marker.event is Event.OPEN:
            self._open(marker)
        elif marker.event is Event.CLOSE and self.wait is not None:
            wait = self.wait
            if marker.deferred_ns:
                wait = replace(wait, deferred_ns=max(wait.deferred_ns - marker.deferred_ns, 0))
            self._learn(wait, max(marker.at_ns - wait.at_ns, 0))
            self.wait = self.expected_end_ns = self.inferred = None
            self._working_since_ns = marker.at_ns
        elif marker.event is Event.END_ITERATION:
            return self._end_iteration(marker)
        return None

    def _open(self, wait: Marker) -> None:
        key, at_ns = wait.key, wait.at_ns
        self.wait, self.granted, self.inferred = wait, False, None
        if self._working_since_ns is not None:
            self.inference.add_work(key, at_ns, at_ns - self._working_since_ns)
        expected_ns, gain_ns = self.predictor.expect(key), self._gains_ns.pop(key, 0)
        if self.predictor.is_uneven(key) and (inferred := self.inference.infer(key, at_ns)):
            self.inferred, expected_ns = inferred, inferred.likely_ns
            gained_ns = max(inferred.sure_ns - self.predictor.least_ns(key) // 2, 0)
            self._gains_ns[key] = gain_ns + (gained_ns - gain_ns) / 8
        self.expected_end_ns = None if expected_ns is None else at_ns + expected_ns
        if wait.deferrable and len(self._deferrable) < 1024:
            self._deferrable.add(key)

    def _learn(self, wait: Marker, length_ns: int) -> None:
        uneven = self.predictor.is_uneven(wait.key)
        # Nobody saw by how much. An uneven wait may have been far shorter, and is learned as that.
        overshot = uneven and length_ns < wait.deferred_ns + _AT_ONCE_NS
        self.overshoot_ns = wait.deferred_ns // 2 if overshot else 0
        if uneven:
            self.inference.observe(wait.key, wait.at_ns, max(length_ns - self.overshoot_ns, 0))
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
        self.inference.begin_iteration()
        if began_ns is None or marker.at_ns <= began_ns:
            return None
        self.iterations_seen += 1
        total_ns = marker.at_ns - began_ns
        return Iteration(marker.iteration, total_ns, max(total_ns - waited_ns, 1))
