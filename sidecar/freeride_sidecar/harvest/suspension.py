"""Suspends and resumes one side task, through its gates and the freezer."""

from collections.abc import Hashable
from dataclasses import dataclass

from freeride.pages import Busy, GrantFlag, GrantWord, ReportWord
from freeride_api.states import Gate, SuspendMode
from freeride_sidecar.harvest.freezer import Freezer
from freeride_sidecar.harvest.overruns import Overruns
from freeride_sidecar.harvest.phase import Phase
from freeride_sidecar.harvest.work import Work
from freeride_sidecar.ipc.gates import Gates
from freeride_sidecar.scheduling.accounts import Accounts
from freeride_sidecar.scheduling.grants import Grant
from freeride_sidecar.scheduling.host_work import HostWork

_SIGNS_OF_WORK = (ReportWord.BUSY, ReportWord.NEED_NS, ReportWord.WORKED_NS)
_LONGEST_PIECE_NS = 1_000_000_000  # so that no report can stretch a lease without limit


@dataclass(slots=True)
class _Turn:
    """A grant in force, and how the task stood when it began."""

    grant: Grant
    began_ns: int
    worked_ns: int
    was_busy: bool
    opened_ns: int
    counted_ns: int  # `granted_ns` reaches to here
    resumed_ns: int = 0  # as reported before the first renewal


class Suspension:
    """Knows which layer pauses the task, passes grants on to it, and counts the work done in them."""

    def __init__(self, name: str, queues_work: bool, inherited: bool) -> None:
        """A task that is `inherited` from an earlier sidecar may have the device open already."""
        self.gates = Gates()
        self.freezer = Freezer(self.gates)
        self.overruns = Overruns(self.freezer)
        self.mode = SuspendMode.POD
        self.gate = Gate.FREEZER
        self._parted_gate: Gate | None = None  # what paused it until its program began to exit
        self._parted_pids: frozenset[int] = frozenset()  # on the device, after leaving the launch gate
        self.granted_ns = 0
        self.moves_memory = False  # which its own gates do, so it must be thawed
        self.awaits_gate = False  # one that holds its work, but cannot connect while frozen
        self._work = Work(inherited)
        self._name, self._queues_work = name, queues_work
        self._on_device: frozenset[int] | None = None if inherited else frozenset()
        self._turn: _Turn | None = None
        self._told_to_leave = self._gate_has_worked = False
        self._told_longest_ns = 0
        self._host_work = HostWork()

    @property
    def grant(self) -> Grant | None:
        return None if self._turn is None else self._turn.grant

    @property
    def reported_gate(self) -> Gate:
        """As `gate`, but for processes that are exiting: they leave their gate before the device."""
        if not self.gates.connected:
            return self._parted_gate or self.gate
        gated = self.gates.pids(Gate.LAUNCH) | self._parted_pids
        return (
            Gate.LAUNCH if self._parted_pids and self._on_device and self._on_device <= gated else self.gate
        )

    @property
    def harvested_ns(self) -> int:
        return self._work.worked_ns

    @property
    def sleeps(self) -> bool:
        return self._work.sleeps

    @property
    def started(self) -> bool:
        """Whether it has got as far as wanting the device. On a GPU, what comes before runs freely."""
        if self.freezer.group is None:
            return False
        if self.gate is Gate.LAUNCH:  # not while it creates its context, which other MPS clients may wait on
            self._gate_has_worked = self._gate_has_worked or any(map(self.report, _SIGNS_OF_WORK))
            return self._gate_has_worked
        return not self._queues_work or bool(self._on_device)

    @property
    def draining(self) -> bool:
        """Whether work that the launch gate let through is still on the device, after its grant."""
        return self._turn is None and self.gate is Gate.LAUNCH and bool(self.report(ReportWord.BUSY))

    @property
    def drained(self) -> bool:
        """Whether it is known to have no work on the device."""
        if self.moves_memory:
            return False
        if not self._queues_work or self._on_device == frozenset():
            return True
        return self._turn is None and self.gate is not Gate.FREEZER and not self.report(ReportWord.BUSY)

    @property
    def stops_late(self) -> bool:
        """Whether its kernels run on after it is paused."""
        return self._queues_work and self.gate is Gate.FREEZER

    @property
    def may_span(self) -> bool:
        """Whether the freezer may stop it in mid-step, at no cost to the trainer."""
        return not self._queues_work and self.mode is SuspendMode.POD

    @property
    def piece_ns(self) -> int:
        """The length of the work that waits for a grant, unless the freezer can cut that short."""
        if not self._queues_work or (self._told_to_leave and self.gate is Gate.STEP):
            return 0
        return min(self.report(ReportWord.NEED_NS), _LONGEST_PIECE_NS)

    def need_ns(self, longest_grant_ns: int) -> int:
        """The shortest grant that is of use to it."""
        if self._told_to_leave and self.gate is Gate.STEP:  # it gives up the step that it waited to start
            return 0
        need_ns = self.gates.least(self.gate, ReportWord.NEED_NS)
        # A gate plans by the longest grant that it was told of, and only a grant tells it of a shorter one.
        outdated = self._told_longest_ns > longest_grant_ns and need_ns > longest_grant_ns * 0.9
        return 0 if outdated else need_ns

    def report(self, word: ReportWord) -> int:
        """What the gate that pauses it reports."""
        return self.gates.most(self.gate, word)

    def choose_gate(self, on_device: frozenset[int] | None = None) -> None:
        """Finds the finest gate that covers every process with the device open, and tells the task."""
        if on_device is not None:
            self._on_device, self._parted_pids = on_device, self._parted_pids & on_device
        launch, step = self.gates.pids(Gate.LAUNCH), self.gates.pids(Gate.STEP)
        users = self._on_device if self._queues_work and self._on_device else frozenset()
        if launch and self._queues_work and users <= launch:
            self.gate = Gate.LAUNCH
        else:
            self.gate = Gate.STEP if step and users <= step else Gate.FREEZER
        flags = (
            GrantFlag.EVICTING * self._told_to_leave
            | GrantFlag.LAUNCH_GATED * (self.gate is Gate.LAUNCH)
            | GrantFlag.MAY_SPAN * self.may_span
        )
        self.gates.write(GrantWord.FLAGS, flags)

    def tell_to_leave(self) -> None:
        self._told_to_leave = True
        self.choose_gate()
        self.gates.wake()

    def disconnect(self, connection: Hashable) -> None:
        gated = self.gates.pids(Gate.LAUNCH) if self.gate is Gate.LAUNCH or self._parted_pids else frozenset()
        self.gates.disconnect(connection, self.gate)
        self._parted_pids |= gated - self.gates.pids(Gate.LAUNCH)
        self._parted_gate = self._parted_gate if self.gate is Gate.FREEZER else self.gate
        self.choose_gate()

    def resume(self, grant: Grant, now_ns: int, longest_ns: int) -> None:
        worked_ns, busy = self.report(ReportWord.WORKED_NS), bool(self.report(ReportWord.BUSY))
        self._turn = _Turn(grant, now_ns, worked_ns, busy, grant.opened_ns, now_ns)
        self._told_longest_ns = longest_ns
        self.overruns.on_grant(now_ns, grant.open_ended)
        self.gates.write(GrantWord.LONGEST_NS, longest_ns)
        self.gates.write(GrantWord.IN_FLIGHT_NS, grant.in_flight_ns)
        self.gates.write(GrantWord.DEADLINE_NS, grant.deadline_ns)
        self.gates.wake()
        self.freezer.set(False)

    def renew(self, grant: Grant) -> None:
        """Moves the deadline of its open-ended grant on."""
        turn = self._turn
        assert turn is not None
        turn.grant = grant
        if turn.resumed_ns < turn.began_ns:
            turn.resumed_ns = self.report(ReportWord.RESUMED_NS)
        self.gates.write(GrantWord.IN_FLIGHT_NS, grant.in_flight_ns)
        self.gates.write(GrantWord.DEADLINE_NS, grant.deadline_ns)
        if self.report(ReportWord.NEED_NS):
            self.gates.wake()

    def suspend(self, now_ns: int, accounts: Accounts) -> None:
        """Ends its grant, if it has one. `settle` freezes it."""
        turn, self._turn = self._turn, None
        if turn is None:
            return
        self.gates.write(GrantWord.DEADLINE_NS, 0)
        if now_ns < turn.grant.deadline_ns:
            self.gates.wake()
        if self.report(ReportWord.BUSY) == Busy.TIMED and not self.may_span:
            self.overruns.on_busy_at_deadline(now_ns, self.report)
        self._record(turn, now_ns, accounts)

    def settle(self, phase: Phase, now_ns: int, in_bubble: bool, bubble_imminent: bool = False) -> None:
        """Freezes or thaws a task that has no grant."""
        if self._turn is not None:
            return
        busy, launch_gated = bool(self.report(ReportWord.BUSY)), self.gate is Gate.LAUNCH
        self.overruns.between_grants(now_ns, disturbs=busy and not in_bubble, draining=busy and launch_gated)
        if phase >= Phase.KILLING:
            return
        if self.moves_memory or self.awaits_gate:
            frozen = False
        elif not self.started:
            frozen = self._on_device is None
        elif self.gate is Gate.FREEZER:
            frozen = True
        elif busy:  # freezing stops a step's further launches, but would stop the launch gate from draining
            frozen = not launch_gated
        elif launch_gated and (bubble_imminent or self._starts_up_on_the_host(now_ns)):
            frozen = False  # the gate holds it, and a thaw takes 0.3 ms
        else:
            frozen = self.mode is SuspendMode.POD and not (phase is Phase.CHECKPOINTING and self._queues_work)
        self.freezer.set(frozen)

    def count_work(self, accounts: Accounts, now_ns: int, cpu_ns: int | None) -> bool:
        """Credits the work since the last call, and says whether a gate has let any through."""
        if self._turn is not None:
            self._count_granted(self._turn, now_ns)
        reported_ns = self.gates.take_worked_ns(self.gate)
        # With no gate, a report is the last word of one that has gone.
        gate = self._parted_gate if self.gate is Gate.FREEZER and reported_ns else self.gate
        accounts.harvested_ns += self._work.count(gate or self.gate, reported_ns, self.granted_ns, cpu_ns)
        return reported_ns > 0 and self.granted_ns > 0

    def _starts_up_on_the_host(self, now_ns: int) -> bool:
        worked_ns, wants_gpu = self.report(ReportWord.WORKED_NS), bool(self.report(ReportWord.NEED_NS))
        return self._host_work.goes_on(now_ns, self.granted_ns, worked_ns, wants_gpu)

    def _count_granted(self, turn: _Turn, now_ns: int) -> None:
        self.granted_ns += now_ns - turn.counted_ns
        turn.counted_ns = now_ns

    def _record(self, turn: _Turn, end_ns: int, accounts: Accounts) -> None:
        start_ns = turn.began_ns
        resumed_ns = turn.resumed_ns if turn.resumed_ns >= start_ns else self.report(ReportWord.RESUMED_NS)
        self._count_granted(turn, end_ns)
        if self.gate is not Gate.FREEZER:
            if start_ns <= resumed_ns <= end_ns and not turn.was_busy:
                start_ns = resumed_ns
                accounts.resume_latencies_ns.append(resumed_ns - turn.opened_ns)
            if not self.report(ReportWord.BUSY):
                worked_ns = self.report(ReportWord.WORKED_NS) - turn.worked_ns
                end_ns = min(end_ns, self.report(ReportWord.ENDED_NS) or start_ns + worked_ns)
        if end_ns > start_ns:
            accounts.spans.append(("side", self._name, start_ns, end_ns))
