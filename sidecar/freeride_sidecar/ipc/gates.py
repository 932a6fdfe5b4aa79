"""The sidecar's side of a side task's gates: its grant page, and what each gate reports."""

import fcntl
import os
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from freeride import pages
from freeride.pages import GrantWord, Page, ReportWord, Start
from freeride.wire import WireError
from freeride_api.states import Gate

MAX_GATES = 64

_PARTING_WORDS = (
    ReportWord.STEPS,
    ReportWord.STEP_NS,
    ReportWord.CHECKPOINTED_STEPS,
    ReportWord.FAILED_CHECKPOINTS,
    ReportWord.START,
    ReportWord.LOADED_STEPS,
    ReportWord.TOTAL_STEPS,
)


@dataclass
class _Client:
    """One connected gate."""

    gate: Gate
    pid: int
    report: Page
    counted_ns: int = 0


class Gates:
    """All the gates of one side task, which may have many processes."""

    def __init__(self) -> None:
        self._descriptor = pages.create("freeride-grant", pages.PAGE_BYTES)
        self._grant = Page(self._descriptor)
        # Our mapping stays the only writable one.
        fcntl.fcntl(self._descriptor, pages.F_ADD_SEALS, pages.Seal.FUTURE_WRITE)
        self._shared = pages.create(
            "freeride-task", pages.PAGE_BYTES
        )  # among its launch gates, and never read here
        self._clients: dict[Hashable, _Client] = {}
        self._parting: dict[ReportWord, int] = {}
        self._uncounted_ns = 0
        self.has_stepped = False
        self.stepped_pids: frozenset[int] = frozenset()  # that have been in a loop, and may have left it

    def close(self) -> None:
        os.close(self._descriptor)
        os.close(self._shared)

    def connect(self, connection: Hashable, gate: Gate, pid: int) -> list[int]:
        """The descriptors to send, which the caller closes."""
        if len(self._clients) >= MAX_GATES:
            raise WireError(f"a side task may have at most {MAX_GATES} gates")
        report = pages.create("freeride-report", pages.PAGE_BYTES)
        self._clients[connection] = _Client(gate, pid, Page(report))
        self.has_stepped |= gate is Gate.STEP
        return [os.dup(self._descriptor), report, *([os.dup(self._shared)] if gate is Gate.LAUNCH else [])]

    def disconnect(self, connection: Hashable, gate: Gate) -> None:
        """`gate` is the one whose work counts."""
        self.stepped_pids |= self.pids(Gate.STEP)
        self._uncounted_ns = self.take_worked_ns(gate)
        if self._clients[connection].gate is Gate.STEP:
            self._parting = {word: self.progress(word) for word in _PARTING_WORDS}
        del self._clients[connection]

    @property
    def connected(self) -> bool:
        return bool(self._clients)

    def pids(self, gate: Gate) -> frozenset[int]:
        return frozenset(client.pid for client in self._clients.values() if client.gate is gate)

    def most(self, gate: Gate, word: ReportWord) -> int:
        most = 0
        for client in self._clients.values():
            if client.gate is gate:
                most = max(most, client.report.words[word])
        return min(most, 1 << 62)

    def total(self, gate: Gate, word: ReportWord) -> int:
        return sum(client.report.words[word] for client in self._clients.values() if client.gate is gate)

    def least(self, gate: Gate, word: ReportWord) -> int:
        """Of the gates that report more than 0."""
        values = (client.report.words[word] for client in self._clients.values() if client.gate is gate)
        return min(min(filter(None, values), default=0), 1 << 62)

    def progress(self, word: ReportWord) -> int:
        """What the step gate reports, or last did."""
        now = partial(self.most, Gate.STEP)
        if word is ReportWord.LOADED_STEPS and now(ReportWord.START):
            return now(word)  # the two describe one start
        if word is ReportWord.TOTAL_STEPS and self.pids(Gate.STEP):
            return now(word)  # a later loop may be of unknown length
        has_saved = now(ReportWord.CHECKPOINTED_STEPS) > now(ReportWord.LOADED_STEPS)
        if word is ReportWord.FAILED_CHECKPOINTS and has_saved:
            return now(word)
        return now(word) or self._parting.get(word, 0)

    @property
    def start(self) -> str:
        """The name of the task's `Start`. It is empty for `NEW`, and for one that only a later SDK knows."""
        number = self.progress(ReportWord.START)
        return next((start.name for start in Start if number and start == number), "")

    def take_worked_ns(self, gate: Gate) -> int:
        """Work reported since the last call."""
        worked_ns, self._uncounted_ns = self._uncounted_ns, 0
        for client in self._clients.values():
            total_ns = client.report.words[ReportWord.WORKED_NS]
            if client.gate is gate:
                worked_ns += max(total_ns - client.counted_ns, 0)
            client.counted_ns = total_ns
        return worked_ns

    def write(self, word: GrantWord, value: int) -> None:
        self._grant.words[word] = value

    def wake(self) -> None:
        self._grant.wake()
