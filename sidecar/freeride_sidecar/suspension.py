"""Suspends and resumes one side task, through its gates and the freezer."""

import time
from collections.abc import Hashable

from freeride.pages import Busy, GrantFlag, GrantWord, ReportWord
from freeride_sidecar.accounts import Accounts
from freeride_sidecar.arbiter import Grant
from freeride_sidecar.assignment import SuspendMode, Task
from freeride_sidecar.gates import Gates
from freeride_sidecar.snapshot import Gate

_SIGNS_OF_WORK = (ReportWord.BUSY, ReportWord.NEED_NS, ReportWord.WORKED_NS)


class Suspension:
    def __init__(self, task: Task, queues_work: bool) -> None:
        self.task = task
        self.gates = Gates()
        self.gate = Gate.FREEZER
        self.parted_gate: Gate | None = None  # what paused it until its program began to exit
        self.stepped_pids: frozenset[int] = (
            frozenset()
        )  # those that have been in a loop, and may have left it
        self.grant: Grant | None = None
        self.leaving = False
        self.released = False  # being killed, so never to be frozen again
        self.overruns = 0
        self.harvested_ns = 0
        self.problem = ""
        self._queues_work = queues_work
        self._told_longest_ns = 0
        self._on_device: frozenset[int] = frozenset()
        self._gate_has_worked = False
        self._frozen: bool | None = None  # unknown at first: an earlier sidecar may have frozen it
        self._switched_ns = self._frozen_ns = 0
        self._granted_at_ns = self._unclaimed_ns = self._worked_before_ns = 0
        self._overrun: tuple[int, tuple[int, int]] | None = None  # since when, and its progress then
        self._counted_overrun = self._was_busy = False
        # How long its launch gate's word has kept it thawed without a grant, since it was last seen idle.
        self._undrained_ns = self._undrained_since_ns = 0
        self.inherited = False  # from an earlier sidecar, and not yet read: it may have the device open

    @property
    def started(self) -> bool:
        """Whether it has got as far as wanting the device. On a GPU, what comes before runs freely."""
        if self.task.group is None:
            return False
        if self.gate is Gate.LAUNCH:  # not while it creates its context, which other MPS clients may wait on
            self._gate_has_worked = self._gate_has_worked or any(map(self.report, _SIGNS_OF_WORK))
            return self._gate_has_worked
        return not self._queues_work or bool(self._on_device)

    @property
    def draining(self) -> bool:
        """Whether work that the launch gate let through is still on the device, after its grant."""
        return self.grant is None and self.gate is Gate.LAUNCH and bool(self.report(ReportWord.BUSY))

    @property
    def drained(self) -> bool:
        if not self._queues_work or not self._on_device:
            return True
        return self.grant is None and self.gate is not Gate.FREEZER and not self.report(ReportWord.BUSY)

    @property
    def stops_late(self) -> bool:
        return self._queues_work and self.gate is Gate.FREEZER

    @property
    def may_span(self) -> bool:
        """Whether the freezer may stop it in mid-step, at no cost to the trainer."""
        return not self._queues_work and self.task.suspend_mode is SuspendMode.POD

    def need_ns(self, longest_grant_ns: int) -> int:
        """The shortest grant that is of use to it."""
        if self.leaving and self.gate is Gate.STEP:  # it gives up the step that it was waiting to start
            return 0
        need_ns = self.report(ReportWord.NEED_NS)
        # A gate plans by the longest grant that it was told of, and only a grant tells it of a shorter one.
        outdated = self._told_longest_ns > longest_grant_ns and need_ns > longest_grant_ns * 0.9
        return 0 if outdated else need_ns

    def report(self, word: ReportWord) -> int:
        return self.gates.most(self.gate, word)

    def classify(self, on_device: frozenset[int] | None = None) -> None:
        """Find the finest gate that covers every process with the device open."""
        if on_device is not None:
            self._on_device, self.inherited = on_device, False
        launch, step = self.gates.pids(Gate.LAUNCH), self.gates.pids(Gate.STEP)
        users = self._on_device if self._queues_work else frozenset()
        if launch and self._queues_work and users <= launch:
            self.gate = Gate.LAUNCH
        else:
            self.gate = Gate.STEP if step and users <= step else Gate.FREEZER
        flags = (
            GrantFlag.EVICTING * self.leaving
            | GrantFlag.LAUNCH_GATED * (self.gate is Gate.LAUNCH)
            | GrantFlag.MAY_SPAN * self.may_span
        )
        self.gates.write(GrantWord.FLAGS, flags)

    def disconnect(self, link: Hashable) -> None:
        self.stepped_pids |= self.gates.pids(Gate.STEP)
        self.gates.disconnect(link, self.gate)
        self.parted_gate = self.parted_gate if self.gate is Gate.FREEZER else self.gate
        self.classify()

    def resume(self, grant: Grant, now_ns: int, longest_ns: int, in_flight_ns: int) -> None:
        self.grant, self._granted_at_ns = grant, now_ns
        self._worked_before_ns, self._counted_overrun = self.report(ReportWord.WORKED_NS), False
        self._was_busy = bool(self.report(ReportWord.BUSY))
        self._told_longest_ns = longest_ns
        if self._undrained_since_ns:
            self._undrained_ns += now_ns - self._undrained_since_ns
            self._undrained_since_ns = 0
        self.gates.write(GrantWord.LONGEST_NS, longest_ns)
        self.gates.write(GrantWord.IN_FLIGHT_NS, in_flight_ns)
        self.gates.write(GrantWord.DEADLINE_NS, grant.deadline_ns)
        self.gates.wake()
        self._set_frozen(False)

    def suspend(self, now_ns: int, accounts: Accounts) -> None:
        """End its grant, if it has one. `settle` freezes it."""
        grant, self.grant = self.grant, None
        if grant is None:
            return
        self.gates.write(GrantWord.DEADLINE_NS, 0)
        if now_ns < grant.deadline_ns:
            self.gates.wake()
        if self.report(ReportWord.BUSY) == Busy.TIMED and self._overrun is None and not self.may_span:
            self._overrun = (self._thawed_clock_ns(now_ns), self._progress())
        self._record(grant, now_ns, accounts)

    def settle(self, in_bubble: bool, bubble_imminent: bool = False) -> None:
        """Freeze or thaw a task that has no grant."""
        if self.grant is not None:
            return
        busy = self.report(ReportWord.BUSY)
        if self._overrun is not None and busy and not in_bubble and not self._counted_overrun:
            self._counted_overrun = True
            self.overruns += 1
        if not busy or self.gate is not Gate.LAUNCH:
            self._undrained_ns = self._undrained_since_ns = 0
        elif not self._undrained_since_ns:
            self._undrained_since_ns = time.monotonic_ns()
        if self.released or not self.started:
            frozen = self.inherited and not self.released
        elif self.gate is Gate.FREEZER:
            frozen = True
        elif busy:  # freezing stops a step's further launches, but would stop the launch gate from draining
            frozen = self.gate is Gate.STEP
        elif bubble_imminent and self.gate is Gate.LAUNCH:  # the gate holds it, and a thaw takes 0.3 ms
            frozen = False
        else:
            writing_checkpoint = self.leaving and self._queues_work
            frozen = self.task.suspend_mode is SuspendMode.POD and not writing_checkpoint
        self._set_frozen(frozen)

    def overrun_ns(self, now_ns: int) -> int:
        """How long it has gone on with work that should have ended with an earlier grant."""
        # Whatever else the task writes on its page, nothing but an idle gate stops this count.
        draining = self._undrained_since_ns and self.report(ReportWord.BUSY)
        undrained_ns = self._undrained_ns + now_ns - self._undrained_since_ns if draining else 0
        if self._overrun is not None:
            since_ns, progress = self._overrun
            if self.report(ReportWord.BUSY) and self._progress() == progress:
                return max(self._thawed_clock_ns(now_ns) - since_ns, undrained_ns)
            self._overrun = None
        return undrained_ns

    def count_work(self, accounts: Accounts) -> int:
        """Credit the work reported since the last call, up to what was granted."""
        reported_ns = self.gates.take_worked_ns(self.gate)
        worked_ns = self._unclaimed_ns if self.gate is Gate.FREEZER else min(reported_ns, self._unclaimed_ns)
        self._unclaimed_ns -= worked_ns
        self.harvested_ns += worked_ns
        accounts.harvested_ns += worked_ns
        return worked_ns

    def notice_thaw(self, seen_at_ns: int) -> None:
        """Container runtimes thaw cgroups by themselves."""
        if self._frozen and self._switched_ns < seen_at_ns and not self.released:
            self._switch(True)

    def notice_freeze(self, seen_at_ns: int) -> None:
        """The warden freezes them while we are silent."""
        if self._frozen is False and self._switched_ns < seen_at_ns and not self.released:
            self._switch(False)

    def adopt(self, task: Task) -> None:
        addresses = [None if each.group is None else each.group.address for each in (self.task, task)]
        if addresses[0] != addresses[1]:
            self._frozen = None
        self.task = task
        self.classify()

    def _progress(self) -> tuple[int, int]:
        return self.report(ReportWord.WORKED_NS), self.report(ReportWord.RESUMED_NS)

    def _thawed_clock_ns(self, now_ns: int) -> int:
        return (self._switched_ns if self._frozen else now_ns) - self._frozen_ns

    def _record(self, grant: Grant, now_ns: int, accounts: Accounts) -> None:
        start_ns, end_ns = self._granted_at_ns, now_ns
        self._unclaimed_ns += end_ns - start_ns
        resumed_ns = self.report(ReportWord.RESUMED_NS)
        if self.gate is not Gate.FREEZER:
            if start_ns <= resumed_ns <= end_ns and not self._was_busy:
                start_ns = resumed_ns
                accounts.resume_latencies_ns.append(resumed_ns - grant.opened_ns)
            if not self.report(ReportWord.BUSY):
                worked_ns = self.report(ReportWord.WORKED_NS) - self._worked_before_ns
                end_ns = min(end_ns, start_ns + worked_ns)
        if end_ns > start_ns:
            accounts.spans.append(("side", self.task.name, start_ns, end_ns))

    def _set_frozen(self, frozen: bool) -> None:
        if frozen is self._frozen or self.task.group is None:
            return
        now_ns = time.monotonic_ns()
        if self._frozen:
            self._frozen_ns += now_ns - self._switched_ns
            self.gates.write(GrantWord.FROZEN_NS, self._frozen_ns)
        self._frozen = frozen
        self._switch(frozen)
        self._switched_ns = time.monotonic_ns()

    def _switch(self, frozen: bool) -> None:
        group = self.task.group
        try:
            if group is not None:
                group.freeze() if frozen else group.thaw()
        except OSError as error:
            self.problem = f"it cannot be suspended: {error}"
