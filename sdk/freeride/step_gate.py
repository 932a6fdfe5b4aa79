"""The step gate: a side task's step starts only if it will end before its grant does."""

import logging
import os
import select
import socket
import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from freeride import cuda, wire
from freeride.pages import Busy, GrantFlag, GrantWord, Page, ReportWord, State

log = logging.getLogger("freeride")

_PATIENCE_NS = 100_000_000
_PROBES = 3


def plan_step(recent_ns: Sequence[int], longest_ns: int, may_span: bool) -> tuple[int, Busy]:
    """How much of a grant the next step needs, and whether it promises to end within it."""
    if len(recent_ns) < _PROBES:
        return (0 if may_span else longest_ns // 2), Busy.UNTIMED
    ordered = sorted(recent_ns)
    typical_ns = ordered[len(ordered) // 2]
    if may_span and typical_ns > longest_ns // 2:
        return 0, Busy.UNTIMED
    # Never let a few slow steps ask for more than any grant gives: no newer time could then correct them.
    return max(typical_ns, min(ordered[-2], longest_ns * 9 // 10)), Busy.TIMED


class StepGate:
    """Without a sidecar's address it lets everything through. With one, nothing passes ungranted."""

    def __init__(self) -> None:
        self.stop_requested = False
        self.pid = os.getpid()
        self._path = os.environ.get(wire.SOCKET_VARIABLE)
        self._connection: socket.socket | None = None
        self._grant: Page | None = None
        self._report: Page | None = None
        self._reported: dict[ReportWord, int] = {}
        self._recent_ns: deque[int] = deque(maxlen=12)
        self._checked_ns = self._began_ns = 0
        self._warned = False
        self._resumed_under = -1
        self._check_connection()

    @property
    def evicting(self) -> bool:
        return self.stop_requested or bool(self._read(GrantWord.FLAGS) & GrantFlag.EVICTING)

    def report(self, word: ReportWord, value: int) -> None:
        self._reported[word] = value
        if self._report is not None:
            self._report.words[word] = value

    def await_step(self) -> bool:
        """Wait until a step may start. False if the task must leave instead."""
        while not self.evicting:
            may_span = bool(self._read(GrantWord.FLAGS) & GrantFlag.MAY_SPAN)
            if self._enter(*plan_step(self._recent_ns, self._read(GrantWord.LONGEST_NS), may_span)):
                self.report(ReportWord.STATE, State.RUNNING)
                return True
        return False

    def end_step(self) -> None:
        self._recent_ns.append(self._leave())
        self.report(ReportWord.STEP_NS, int(statistics.median(self._recent_ns)))

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """For work of unknown length, which starts in a grant and is then left to the freezer."""
        while not self._enter(0, Busy.UNTIMED):
            if self.stop_requested and self._connection is None:
                raise ConnectionError("told to stop while the sidecar is away")
        try:
            yield
        finally:
            self._leave()

    def close(self) -> None:
        if os.getpid() != self.pid:  # a forked child is exiting, and the gate is still its parent's
            return
        self.report(ReportWord.BUSY, Busy.IDLE)
        self.report(ReportWord.STATE, State.STOPPED)
        if self._connection is not None:
            wire.hang_up(self._connection)
            self._connection.close()

    def _enter(self, need_ns: int, busy: Busy) -> bool:
        """Start work if it fits. If not, sleep until something may have changed."""
        self._check_connection()
        sequence = self._read(GrantWord.SEQUENCE)
        # Busy first, then the deadline: the sidecar does the reverse, so one of us sees the other.
        self.report(ReportWord.BUSY, busy)
        self._began_ns = self._clock_ns()
        now_ns = time.monotonic_ns()
        if self._paced_here() and now_ns + need_ns >= self._read(GrantWord.DEADLINE_NS):
            self.report(ReportWord.BUSY, Busy.IDLE)
            self.report(ReportWord.NEED_NS, need_ns)
            if self._reported.get(ReportWord.STATE) == State.RUNNING:
                self.report(ReportWord.STATE, State.PAUSED)
            if self._grant is None:
                time.sleep(_PATIENCE_NS / 1e9)
            else:
                self._grant.wait(sequence, _PATIENCE_NS)
            return False
        self.report(ReportWord.NEED_NS, 0)
        if sequence != self._resumed_under:
            self._resumed_under = sequence
            self.report(ReportWord.RESUMED_NS, now_ns)
        return True

    def _leave(self) -> int:
        if self._paced_here():
            cuda.synchronize()
        took_ns = max(self._clock_ns() - self._began_ns, 0)
        self.report(ReportWord.WORKED_NS, self._reported.get(ReportWord.WORKED_NS, 0) + took_ns)
        self.report(ReportWord.BUSY, Busy.IDLE)
        return took_ns

    def _paced_here(self) -> bool:
        return bool(self._path) and not self._read(GrantWord.FLAGS) & GrantFlag.LAUNCH_GATED

    def _clock_ns(self) -> int:
        """A clock that stands still while the task is frozen."""
        while True:
            frozen_ns, now_ns = self._read(GrantWord.FROZEN_NS), time.monotonic_ns()
            if frozen_ns == self._read(GrantWord.FROZEN_NS):
                return now_ns - frozen_ns

    def _read(self, word: GrantWord) -> int:
        return 0 if self._grant is None else self._grant.words[word]

    def _check_connection(self) -> None:
        now_ns = time.monotonic_ns()
        if not self._path or now_ns - self._checked_ns < _PATIENCE_NS:
            return
        self._checked_ns = now_ns
        if self._connection is not None:
            hang_up = select.poll()
            hang_up.register(self._connection, 0)
            if not hang_up.poll(0):
                return
            self._connection.close()
            self._connection = None
        try:
            self._connect(self._path)
        except (OSError, wire.WireError) as error:
            if not self._warned:
                log.warning("FreeRide: waiting for the sidecar at %s (%s)", self._path, error)
            self._warned = True

    def _connect(self, path: str) -> None:
        connection, descriptors = wire.greet(path, wire.STEP_GATE, {})
        try:
            if len(descriptors) < 2:  # as when this process has run out of them
                raise wire.WireError("its answer came without pages")
            self._grant, self._report = Page(descriptors[0], writable=False), Page(descriptors[1])
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        self._connection = connection
        self._warned = False
        self._reported[ReportWord.WORKED_NS] = 0
        for word, value in self._reported.items():
            self._report.words[word] = value
