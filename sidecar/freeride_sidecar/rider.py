"""One side task's stay on a device: its checks, and its eviction."""

import logging
import threading
from collections import deque
from dataclasses import replace

from freeride.pages import ReportWord, State
from freeride_sidecar import ending
from freeride_sidecar.accounts import Accounts
from freeride_sidecar.arbiter import Arbiter, Claim
from freeride_sidecar.assignment import Task
from freeride_sidecar.devices import Backend
from freeride_sidecar.grace import Grace
from freeride_sidecar.ledger import ENDED_UNSEEN, Entry, Ledger
from freeride_sidecar.memory import Holding
from freeride_sidecar.snapshot import Eviction, EvictionReason, Gate, Interface, TaskSnapshot
from freeride_sidecar.suspension import Suspension
from freeride_sidecar.watchdog import Reading

log = logging.getLogger(__name__)

_SECOND_NS = 1_000_000_000
_ATTACH_PATIENCE_NS = 3 * _SECOND_NS  # NVML may list a process before MPS does
_STARVED_ITERATIONS = 12
_UNGATED = "the launch gate did not load, so it runs under the freezer and stops early in each bubble"


def out_of_time(window_ns: int) -> str:
    """The message of a task that was still saving when its window closed."""
    return f"it was killed after its {round(window_ns / 1e9, 1):g} s to save"


class Rider:
    def __init__(self, task: Task, backend: Backend, ledger: Ledger) -> None:
        self.suspension = Suspension(task, backend.queues_work)
        self.ended = False
        self.memory_bytes = self._peak_memory_bytes = 0
        self._on_device: frozenset[int] = frozenset()
        self._backend = backend
        self._ledger = ledger
        self._kill_at_ns: int | None = None
        self._grace: Grace | None = None
        self._asked_at_ns = 0
        self._cut_short = ""  # how its save was
        self._killer: threading.Thread | None = None
        self._unattached_since_ns: int | None = None
        self._worked_in_iteration = 0
        self._step_counts: deque[tuple[int, int, int]] = deque(maxlen=30)  # when, steps, harvested
        self._entry = earlier = ledger.read(task.owner) or Entry(task.owner, None)
        self._unrecorded = ""  # why the warden could not find it
        self._trainer_pids, self._has_met_trainer = earlier.trainer_pids, False
        self.eviction = earlier.eviction
        self.suspension.inherited = earlier.address is not None
        self.update(replace(task, group=task.group or earlier.group()))

    @property
    def task(self) -> Task:
        return self.suspension.task

    @property
    def present(self) -> bool:
        return not self.ended and self.task.group is not None

    def update(self, task: Task) -> None:
        known = self.task.group
        if known is not None and (task.group is None or task.group.address == known.address):
            task = replace(task, group=known)
        self.suspension.adopt(task)
        self._record()

    @property
    def wants_device(self) -> bool:
        suspension = self.suspension
        ending = suspension.released or self._kill_at_ns == 0
        return (suspension.started or suspension.gate is Gate.STEP) and self.present and not ending

    def claim(self, longest_grant_ns: int) -> Claim:
        task, suspension = self.task, self.suspension
        need_ns = suspension.need_ns(longest_grant_ns)
        return Claim(task.owner, task.priority, need_ns, suspension.stops_late, suspension.leaving)

    def holding(self) -> Holding:
        task = self.task
        return Holding(
            task.owner, task.priority, task.memory_bytes, self.memory_bytes, self.eviction is not None
        )

    def evict(self, eviction: Eviction, now_ns: int, window_ns: int | None = None) -> None:
        """Give it a window to checkpoint, then kill it. A later call can only shorten the window."""
        if self.ended:
            return
        group = self.task.group
        if self.eviction is None:
            if group is not None and not group.pids():  # it ended by itself first, and its exit counts
                return
            self.eviction = eviction
            self._record()
            log.info("evicting %s (%s): %s", self.task.name, eviction.reason, eviction.message)
        if group is None:
            return
        window_ns = min(self.task.checkpoint_window_ns, 1 << 62 if window_ns is None else window_ns)
        if window_ns and not self.suspension.leaving:
            self._asked_at_ns = now_ns
            self._grace = Grace.begin(
                group, self.suspension.gates.pids(Gate.STEP), self.suspension.stepped_pids
            )
            self.suspension.leaving = True
            self.suspension.classify()
            self.suspension.gates.wake()
            if not self._grace.savers:
                window_ns = 0
        kill_at_ns = now_ns + window_ns if window_ns else 0
        self._kill_at_ns = kill_at_ns if self._kill_at_ns is None else min(self._kill_at_ns, kill_at_ns)

    def kill_if_due(self, now_ns: int) -> None:
        """Call with its grant already withdrawn, or about to be."""
        group = self.task.group
        if self._kill_at_ns is None or now_ns < self._kill_at_ns or self.ended or group is None:
            return
        if self._killer is None:
            if self._grace and not self.suspension.released and self._grace.savers & group.pids():
                self._cut_short = out_of_time((self._kill_at_ns or now_ns) - self._asked_at_ns)
            self.suspension.released = True
            arguments = (group, self._backend.release, lambda: self.suspension.drained)
            self._killer = threading.Thread(target=ending.end, args=arguments, name="ending", daemon=True)
            self._killer.start()

    def review(self, reading: Reading, arbiter: Arbiter, now_ns: int) -> None:
        """Take in a reading, and evict it if it misbehaves."""
        seen = reading.groups.get(self.task.owner)
        if seen is None or self.ended:
            return
        self._count(arbiter.accounts, now_ns)
        # A process leaves its cgroup well before the driver has taken its memory back.
        on_device = (seen.pids | self._on_device).intersection(reading.usage.bytes_by_pid)
        if not seen.pids:
            self.suspension.released = True
            if not on_device:
                self.ended, self.memory_bytes = True, 0
                # The warden may have evicted it, while we were stopped.
                self.eviction = self.eviction or (self._ledger.read(self.task.owner) or self._entry).eviction
            return
        self.suspension.stepped_pids &= seen.pids
        if self._grace and self._grace.held and not self.suspension.released:
            self._follow(self._grace)
        if self._killer is not None and not self._killer.is_alive():
            self._killer = None
        if reading.live_trainer_pids:
            self._has_met_trainer = True
            if reading.live_trainer_pids != self._trainer_pids:
                self._trainer_pids = reading.live_trainer_pids
                self._record()
        if not reading.error:
            self._on_device = on_device
            self.memory_bytes = sum(reading.usage.bytes_by_pid[pid] for pid in on_device)
            self._peak_memory_bytes = max(self._peak_memory_bytes, self.memory_bytes)
            self.suspension.classify(on_device & seen.pids)
        (self.suspension.notice_freeze if seen.frozen else self.suspension.notice_thaw)(reading.taken_ns)
        unattached = bool(seen.pids & reading.outside_quota)
        self._unattached_since_ns = (self._unattached_since_ns or now_ns) if unattached else None

        # An eviction that began before its container started, or before we did.
        if self.eviction is not None and self._kill_at_ns is None:
            self.evict(self.eviction, now_ns)
        if offence := self._offence(arbiter, now_ns):
            self.evict(offence, now_ns, window_ns=0)

    def _follow(self, grace: Grace) -> None:
        """Processes that are held never end by themselves."""
        pids = self.task.group.pids() if self.task.group else frozenset()
        if grace.is_over(pids):
            self._kill_at_ns = 0
        else:
            grace.unwind(pids)

    def _offence(self, arbiter: Arbiter, now_ns: int) -> Eviction | None:
        if problem := self.suspension.problem or self._unrecorded:
            return Eviction(EvictionReason.DEVICE_FAULT, problem)
        if not self._has_met_trainer and self._entry.trainer_has_ended:
            return ENDED_UNSEEN
        if self.suspension.overrun_ns(now_ns) > self.task.pause_timeout_ns:
            message = f"it kept working for over {self.task.pause_timeout_ns / 1e6:g} ms after its bubble"
            return Eviction(EvictionReason.PAUSE_TIMEOUT, message + "; shorten its steps or kernels")
        if now_ns - (self._unattached_since_ns or now_ns) > _ATTACH_PATIENCE_NS:
            message = "it opened the GPU without MPS, so no quota binds it; check the node's MPS daemon"
            return Eviction(EvictionReason.MPS_NOT_ATTACHED, message)
        need_ns = self.suspension.report(ReportWord.NEED_NS)
        if self.suspension.may_span or not 0 < arbiter.longest_bubble_ns * 0.85 < need_ns:
            self._worked_in_iteration = arbiter.accounts.iterations
        elif arbiter.accounts.iterations - self._worked_in_iteration > _STARVED_ITERATIONS:
            piece = "kernel, graph or copy" if self.suspension.gate is Gate.LAUNCH else "step"
            message = f"one {piece} takes {need_ns / 1e6:.0f} ms, and the longest bubble is "
            message += f"{arbiter.longest_bubble_ns / 1e6:.0f} ms; split it, or use a smaller batch"
            return Eviction(EvictionReason.CANNOT_FIT, message)
        return None

    def _count(self, accounts: Accounts, now_ns: int) -> None:
        if self.suspension.count_work(accounts):
            self._worked_in_iteration = accounts.iterations
        steps = self.suspension.gates.progress(ReportWord.STEPS)
        stepping = self.suspension.gates.progress(ReportWord.STEP_NS)  # or the count is only a checkpoint's
        if stepping and (not self._step_counts or now_ns - self._step_counts[-1][0] >= _SECOND_NS):
            self._step_counts.append((now_ns, steps, self.suspension.harvested_ns))

    def _record(self) -> None:
        address = None if self.task.group is None else self.task.group.address
        entry = Entry(self.task.owner, address, self.eviction, self._trainer_pids)
        if entry != self._entry:
            moved, self._entry = address != self._entry.address, entry
            if (problem := self._ledger.write(entry)) and moved:
                self._unrecorded = problem

    def _state(self) -> State:
        suspension = self.suspension
        if self.ended:
            return State.STOPPED
        if suspension.gates.pids(Gate.STEP):
            reported = State(min(suspension.gates.most(Gate.STEP, ReportWord.STATE), State.STOPPED))
            if reported not in (State.PAUSED, State.RUNNING):
                return reported
        elif not suspension.started:
            return State.SUBMITTED if self.task.group is None else State.CREATED
        return State.PAUSED if suspension.grant is None else State.RUNNING

    def _message(self, gate: Gate) -> str:
        suspension = self.suspension
        if self._cut_short:
            return self._cut_short
        if suspension.gates.progress(ReportWord.FAILED_CHECKPOINTS):
            return "its latest checkpoint failed, so its work since the one before is at risk; see its log"
        return _UNGATED if gate is Gate.FREEZER and suspension.stops_late and suspension.started else ""

    def snapshot(self) -> TaskSnapshot:
        suspension, gates = self.suspension, self.suspension.gates
        gate = suspension.gate if gates.connected else suspension.parted_gate or suspension.gate
        rate, step_ns = 0.0, gates.progress(ReportWord.STEP_NS)
        if len(self._step_counts) > 1:
            first, last = self._step_counts[0], self._step_counts[-1]
            elapsed_ns, steps, harvested_ns = (
                after - before for before, after in zip(first, last, strict=True)
            )
            rate = 0.0 if self.ended else max(steps, 0) / elapsed_ns * 1e9
            if gate is Gate.LAUNCH and steps > 0:
                step_ns = harvested_ns // steps  # the step gate's own clock then runs through the pauses
        return TaskSnapshot(
            owner=self.task.owner,
            name=self.task.name,
            state=self._state().name,
            interface=Interface.ITERATIVE if gates.has_stepped else Interface.IMPERATIVE,
            gate=gate,
            message=self._message(gate),
            steps=gates.progress(ReportWord.STEPS),
            checkpointed_steps=gates.progress(ReportWord.CHECKPOINTED_STEPS),
            steps_per_second=rate,
            step_seconds=step_ns / 1e9 or None,
            harvested_seconds=suspension.harvested_ns / 1e9,
            overruns=suspension.overruns,
            quota_bytes=self.task.memory_bytes,
            memory_bytes=self.memory_bytes,
            peak_memory_bytes=self._peak_memory_bytes,
            eviction=self.eviction,
            ended=self.ended,
            start=gates.start,
            loaded_steps=gates.progress(ReportWord.LOADED_STEPS),
        )
