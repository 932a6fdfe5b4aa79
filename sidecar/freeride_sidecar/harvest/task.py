"""One side task on one device, from its placement to its end."""

import logging
import threading
from collections.abc import Hashable
from dataclasses import replace

from freeride.pages import ReportWord
from freeride_api.states import Gate
from freeride_sidecar.harvest.parking import Parking
from freeride_sidecar.harvest.phase import Phase
from freeride_sidecar.harvest.suspension import Suspension
from freeride_sidecar.harvest.usage import TaskUsage
from freeride_sidecar.host import ending
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.host.grace import Grace
from freeride_sidecar.model import Eviction, ProcessGroup, Reading, Task
from freeride_sidecar.recovery.ledger import Entry, Ledger
from freeride_sidecar.scheduling import evictions
from freeride_sidecar.scheduling.arbiter import Arbiter
from freeride_sidecar.scheduling.evictions import Absence, Conduct, Verdict
from freeride_sidecar.scheduling.grants import Claim

log = logging.getLogger(__name__)

_NEVER = 1 << 63
_CONNECTING_NS = 30_000_000_000  # a first cuInit waits for MPS to start its server
_FITTING_PART = 0.85  # of the longest bubble


class SideTask:
    """A state machine over `Phase`, moved by assignments, readings, verdicts and the clock."""

    def __init__(self, spec: Task, backend: Backend, ledger: Ledger) -> None:
        self.phase = Phase.PENDING
        self.usage = TaskUsage()
        self.killed_saving_after_ns: int | None = None
        self._backend, self._ledger = backend, ledger
        self._entry = earlier = ledger.read(spec.owner) or Entry(spec.owner, None)
        self._unrecorded = ""  # why the warden could not find it
        self._has_met_trainer = False
        self._grace: Grace | None = None
        self._evicted_at_ns, self._kill_at_ns = 0, _NEVER
        self._killer: threading.Thread | None = None
        self._kill_facts = ending.Facts()
        self._fitted_in_iteration = 0
        self._gate_due_ns = _NEVER
        self.last_obstacle = ""  # to parking, when it was evicted
        self.absence: Absence | None = None
        self.stranded_since_ns: int | None = None  # parked, with a quota that the device does not offer
        self.parking = Parking(earlier.parked, earlier.backed_pids)
        self.suspension = Suspension(spec.name, backend.queues_work, inherited=earlier.address is not None)
        self.suspension.freezer.follow(earlier.group())
        self.assign(spec, earlier.shared)

    @property
    def group(self) -> ProcessGroup | None:
        return self.suspension.freezer.group

    @property
    def eviction(self) -> Eviction | None:
        return self._entry.eviction

    @property
    def present(self) -> bool:
        """Whether it may hold memory."""
        return Phase.PENDING < self.phase < Phase.ENDED

    @property
    def wants_device(self) -> bool:
        running = self.phase in (Phase.ACTIVE, Phase.CHECKPOINTING)
        return running and (self.suspension.started or self.suspension.gate is Gate.STEP)

    @property
    def can_park(self) -> bool:
        return not self.parking.obstacle

    def awaits_trainer(self, now_ns: int) -> Eviction | None:
        """Why it is to be parked until its trainer has started again, if it is."""
        if self.absence is None or self.eviction or self.outlives(now_ns):
            return None
        return Eviction(self.absence.verdict.reason, "it waits for the trainer to start again")

    def outlives(self, now_ns: int) -> bool:
        return self.spec.outlives_trainer and self.absence is not None and self.absence.is_outlived(now_ns)

    def claim(self, longest_grant_ns: int) -> Claim:
        need_ns, leaving = self.suspension.need_ns(longest_grant_ns), self.phase is Phase.CHECKPOINTING
        stops_late, piece_ns = self.suspension.stops_late, self.suspension.piece_ns
        spec = self.spec
        return Claim(spec.owner, spec.priority, need_ns, stops_late, leaving, piece_ns, spec.namespace)

    def assign(self, spec: Task, shared: bool) -> None:
        """Takes its latest settings. `shared` says that a trainer is a client of its MPS server."""
        self.spec, self.suspension.mode = spec, spec.suspend_mode
        self.suspension.freezer.follow(spec.group)
        self.suspension.choose_gate()
        self.parking.limit(spec.memory_bytes, spec.host_bytes if self._backend.queues_work else 0)
        address = self.group.address if self.group else None
        self._record(replace(self._entry, address=address, shared=shared, device=spec.device))
        if self.group is not None:
            self._enter(Phase.ACTIVE)

    def connect_memory(self, connection: Hashable, pid: int, token: object, room_bytes: int) -> list[int]:
        descriptors = self.parking.connect(connection, pid, token, max(room_bytes, self.spec.memory_bytes))
        self._record(replace(self._entry, backed_pids=self.parking.backed))
        return descriptors

    def place(self, parked: Eviction | None, now_ns: int) -> None:
        """Has it parked for that reason, or without one, on the device."""
        parking = self.parking
        if parking.new:
            parking.new, parking.ordered_ns = False, now_ns
        if parked is not None:
            self._record(replace(self._entry, parked=self._entry.parked or parked))
        if (parked is not None) != parking.away:
            log.debug("%s: %s", self.spec.name, f"parking ({parked.message})" if parked else "returning")
            parking.order(parked, now_ns)
        elif parked is not None:
            parking.reason = parked

    def follow_move(self, now_ns: int) -> bool:
        """Says whether a move has just ended, and evicts the task if one does not."""
        parking = self.parking
        ended = parking.follow(now_ns)
        self.suspension.moves_memory = parking.moving and self.present
        # A gate calls for its memory first: before cuInit, and of a new sidecar.
        half_connected = self.suspension.gate is not Gate.LAUNCH and parking.connected
        self._gate_due_ns = min(self._gate_due_ns, now_ns + _CONNECTING_NS) if half_connected else _NEVER
        self.suspension.awaits_gate = half_connected and now_ns < self._gate_due_ns
        if ended and parking.ordered_ns:
            log.debug("%s: moved in %.0f ms", self.spec.name, (now_ns - parking.ordered_ns) / 1e6)
        if ended and parking.reason is None:
            self._record(replace(self._entry, parked=None))
        if (parking.overdue or (ended and parking.failed)) and self.phase < Phase.KILLING:
            self.evict(evictions.for_failed_move(parking.reason, parking.overdue), now_ns)
        return ended

    def evict(self, verdict: Verdict, now_ns: int) -> None:
        """Gives it a window to checkpoint, after which it is killed. A later call can only shorten that."""
        group = self.group
        if self.eviction is None:
            if self.phase is Phase.ENDED or (group and not group.pids()):  # its own exit came first
                return
            self.last_obstacle = self.parking.obstacle
            if verdict.reason in evictions.PARKING_REASONS and self.spec.host_bytes and not self.can_park:
                verdict = replace(
                    verdict, message=f"{verdict.message}; it cannot be parked: {self.parking.obstacle}"
                )
            self._record(replace(self._entry, eviction=verdict.eviction))
            log.info("evicting %s (%s): %s", self.spec.name, verdict.reason, verdict.message)
        if group is None:
            return
        window_ns = min(self.spec.checkpoint_window_ns, verdict.window_ns)
        if window_ns and self.phase is Phase.ACTIVE and now_ns < self._kill_at_ns:
            gates = self.suspension.gates
            self._grace = Grace.begin(group, gates.pids(Gate.STEP), gates.stepped_pids)
            self._evicted_at_ns, window_ns = now_ns, window_ns if self._grace.savers else 0
            self.suspension.tell_to_leave()
            self._enter(Phase.CHECKPOINTING)
        self._kill_at_ns = min(self._kill_at_ns, now_ns + window_ns)

    def close_window_if_due(self, now_ns: int) -> None:
        if now_ns >= self._kill_at_ns and self.phase < Phase.KILLING:
            if self._grace and self.group and self._grace.savers & self.group.pids():
                self.killed_saving_after_ns = self._kill_at_ns - self._evicted_at_ns
            self._enter(Phase.KILLING)

    def keep_killing(self) -> None:
        """Starts the thread that kills it, and renews what that knows. Call it with the grant withdrawn."""
        self._kill_facts.drained = self.suspension.drained
        self._kill_facts.shared = self._entry.shared and not self._entry.trainer_has_ended
        if self._killer is None:
            arguments = (self.group, self._backend.release, self._kill_facts)
            self._killer = threading.Thread(target=ending.end, args=arguments, name="ending", daemon=True)
            self._killer.start()

    def review(self, reading: Reading, arbiter: Arbiter, now_ns: int, released: bool = False) -> None:
        """Takes in a reading, and evicts the task for its conduct, unless the device is `released`."""
        seen, suspension = reading.groups.get(self.spec.owner), self.suspension
        if seen is None or self.phase is Phase.ENDED:
            return
        if suspension.count_work(arbiter.accounts, now_ns, seen.cpu_ns):
            self._fitted_in_iteration = arbiter.accounts.iterations
        self.usage.read(reading, seen.pids, suspension, now_ns)
        if not reading.error:
            self.parking.read(seen.pids, self.usage.on_device, self.usage.memory_bytes)
        if not seen.pids:
            self._exit()
            return
        if self._killer is not None and not self._killer.is_alive():
            self._killer = None
        if self.phase is Phase.EXITED and self.eviction is not None:  # a process has appeared since
            self.keep_killing()
        if reading.live_trainer_pids:
            self._has_met_trainer = True
            self._record(replace(self._entry, trainer_pids=reading.live_trainer_pids))
        suspension.gates.stepped_pids &= seen.pids
        suspension.choose_gate(None if reading.error else self.usage.on_device & seen.pids)
        if self.phase < Phase.KILLING:
            suspension.freezer.correct(seen.frozen, reading.taken_ns)
        if self.phase is Phase.CHECKPOINTING:
            self._follow_grace(now_ns)
        elif self.phase is Phase.ACTIVE and self.eviction:  # from before its container started, or we did
            self.evict(Verdict(self.eviction.reason, self.eviction.message), now_ns)
        if not released and (verdict := evictions.for_conduct(self._conduct(arbiter, now_ns))):
            self.evict(verdict, now_ns)

    def close(self) -> None:
        self.suspension.gates.close()
        self.parking.pages.close()

    def _enter(self, phase: Phase) -> None:
        self.phase = max(self.phase, phase)

    def _exit(self) -> None:
        self.suspension.freezer.abandon()
        self._enter(Phase.EXITED if self.usage.on_device else Phase.ENDED)
        if self.phase is Phase.ENDED and self.eviction is None:
            # The warden may have evicted it, while we were stopped.
            self._entry = self._ledger.read(self.spec.owner) or self._entry

    def _follow_grace(self, now_ns: int) -> None:
        """Ends the window once only held processes are left, since those never end by themselves."""
        if self._grace and self._grace.held and self.group:
            pids = self.group.pids()
            if self._grace.is_over(pids):
                self._kill_at_ns = now_ns
            else:
                self._grace.unwind(pids)

    def _conduct(self, arbiter: Arbiter, now_ns: int) -> Conduct:
        suspension, iterations = self.suspension, arbiter.accounts.iterations
        need_ns = suspension.report(ReportWord.NEED_NS)
        if suspension.may_span or not 0 < arbiter.longest_bubble_ns * _FITTING_PART < need_ns:
            self._fitted_in_iteration = iterations
        return Conduct(
            problem=suspension.freezer.problem or self._unrecorded,
            trainer_ended_unseen=not self._has_met_trainer and self._entry.trainer_has_ended,
            overrun_ns=suspension.overruns.longest_ns(now_ns, suspension.report),
            pause_timeout_ns=self.spec.pause_timeout_ns,
            unattached_ns=self.usage.unattached_ns,
            starved_iterations=iterations - self._fitted_in_iteration,
            gate=suspension.gate,
            need_ns=need_ns,
            longest_bubble_ns=arbiter.longest_bubble_ns,
            unsplit=suspension.gates.most(Gate.LAUNCH, ReportWord.UNSPLIT),
        )

    def _record(self, entry: Entry) -> None:
        if entry != self._entry:
            # The warden may have evicted it, while we were stopped.
            if entry.eviction is None and (stored := self._ledger.read(entry.owner)):
                entry = replace(entry, eviction=stored.eviction)
            moved, self._entry = entry.address != self._entry.address, entry
            if (problem := self._ledger.write(entry)) and moved:
                self._unrecorded = problem
