"""Harvests one device: feeds its trainer's markers to the arbiter, and has its side tasks obey."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from freeride.pages import Event
from freeride_api.states import DeviceState, Gate, Sharing
from freeride_sidecar.harvest import report
from freeride_sidecar.harvest.lateness import Lateness
from freeride_sidecar.harvest.phase import Phase
from freeride_sidecar.harvest.task import SideTask
from freeride_sidecar.harvest.training import Rank, Training
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.model import Device, DeviceSnapshot, Harvest, Reading, Subject, Task, Trainer
from freeride_sidecar.recovery.ledger import Ledger, TrainerMemory
from freeride_sidecar.scheduling import evictions
from freeride_sidecar.scheduling.arbiter import Arbiter, Tuning
from freeride_sidecar.scheduling.deferrals import ASK_NS
from freeride_sidecar.scheduling.evictions import Holding, Share, Verdict
from freeride_sidecar.scheduling.grants import Grant
from freeride_sidecar.scheduling.memory import MemoryTracker
from freeride_sidecar.scheduling.wake_ups import NEVER

_DRAIN_POLL_NS = 200_000
_STUDY_STEP_NS = 1_000_000
_THAW_LEAD_NS = 4_000_000
_SWITCH_NS = 100_000
_VACANT_GRANT_NS = 500_000_000
_PLANNED_ITERATIONS = 3
_WORTH_RECORDING_BYTES = 32 << 20
# Without readings nobody watches the memory: first grants stop, and then the device counts as faulted.
_READING_PATIENCE_NS = 2_000_000_000
_FAULT_PATIENCE_NS = 8_000_000_000
_UNREAD = "NVML has not answered for 10 s"


class Harvester:
    """One device. The fast loop calls `poll` for markers and `review` for readings, and both end in `act`."""

    def __init__(self, device: Device, backend: Backend, ledger: Ledger, tuning: Tuning) -> None:
        if backend.queues_work:
            tuning = replace(tuning, margin_ns=tuning.margin_ns + tuning.gpu_margin_ns)
        else:  # nothing is ever in flight on a core, so a wake-up costs only a change of task
            tuning = replace(
                tuning, wary_in_flight_ns=_SWITCH_NS, margin_ns=_SWITCH_NS, min_grant_ns=4 * _SWITCH_NS
            )
        self.device = device
        self.training = Training(device, tuning.unshared)
        self.tasks: dict[str, SideTask] = {}
        self.arbiter = Arbiter(tuning, Harvest().max_slowdown)
        self.wake_at_ns = NEVER
        # In rests too, or their markers would be timed differently from those that they are compared with.
        self.awaits_bubble = False
        self.awaits_close = False  # of a bubble whose grant only that will end
        self.expects_questions = False  # from a hook, which waits for each answer
        self._lateness = Lateness(tuning)
        self._backend, self._ledger, self._tuning = backend, ledger, tuning
        self._tracker = MemoryTracker(device.total_bytes)
        self._recorded = ledger.read_memory(device.id)
        self._assigned: set[str] = set()
        self._vacant_grant: Grant | None = None
        # The tasks whose cost the guard measures, each with its `granted_ns` from before.
        self._measured: dict[str, int] = {}
        self._reading_due_ns = NEVER
        self._watched = True

    @property
    def trainer(self) -> Trainer | None:
        return self.training.trainer

    @property
    def state(self) -> DeviceState:
        return self.training.state(self.arbiter.warm)

    @property
    def polled(self) -> bool:
        return any(rank.polled for rank in self.training.ranks.values())

    @property
    def clear(self) -> bool:
        """Whether no side task is on the device."""
        return not any(task.present for task in self.tasks.values())

    @property
    def emptied(self) -> bool:
        """Whether their memory has come back too."""
        return self.clear and self._tracker.given_back

    def assign(self, trainer: Trainer | None, tasks: Sequence[Task], now_ns: int) -> None:
        """The caller has already disconnected a trainer that is no longer assigned."""
        replaced = trainer is not None and (self.trainer is None or self.trainer.owner != trainer.owner)
        if replaced:
            self._start_afresh(now_ns)
        elif trainer is None and self.trainer is not None:
            self._forget_training()
        self.training.trainer = trainer
        if self._watched:
            self._reading_due_ns = min(self._reading_due_ns, now_ns + _READING_PATIENCE_NS)
        self.arbiter.guard.budget = self.training.harvest.max_slowdown
        self._assigned = {task.owner for task in tasks}
        for task in tasks:
            if task.owner not in self.tasks:
                self.tasks[task.owner] = SideTask(task, self._backend, self._ledger)
            self.tasks[task.owner].assign(task, shared=self.training.harvest.sharing is Sharing.SHARED)
        self._enforce(now_ns)

    def join(self, connection: Hashable, rank: Rank, now_ns: int) -> None:
        if self.training.ended:
            self.training.ranks.clear()  # a dead trainer's children may hold its connection open
            self._start_afresh(now_ns)
        if rank.pid in self._recorded.trainer_pids:
            self._tracker.recall(self._recorded.trainer_peak_bytes, self._recorded.other_bytes)
        self.training.ranks[connection] = rank
        self.training.pids.add(rank.pid)
        self.training.refusal = ""
        self.arbiter.join(connection, now_ns, rank.pid, rank.observer)
        self._enforce(now_ns)

    def leave(self, connection: Hashable, now_ns: int) -> None:
        self.training.exclusions.pop(connection, None)
        self.training.problems.pop(connection, None)
        if connection in self.training.ranks:
            rank = self.training.ranks.pop(connection)
            rank.page.advise(0, [], {})
            self.arbiter.leave(connection, now_ns)
            # Any process that touches the GPU has an observer, and may come and go while training lasts.
            if not rank.observer or not self.training.ranks:
                self._evict_all(evictions.TRAINER_DETACHED, now_ns)
        self._enforce(now_ns)

    def exclude(self, connection: Hashable, by_ns: int, now_ns: int) -> None:
        self.training.exclusions[connection] = by_ns
        self._enforce(now_ns)

    def evict(self, owner: str, verdict: Verdict, now_ns: int) -> None:
        self.tasks[owner].evict(verdict, now_ns)
        self.act(now_ns)

    def poll(self, now_ns: int) -> None:
        """Takes the trainer's new markers. This is the fast path."""
        news = [
            (connection, rank) for connection, rank in self.training.ranks.items() if rank.page.has_news()
        ]
        if news:
            self._take_markers(news, now_ns)
        if news or now_ns >= self.wake_at_ns:
            self.act(now_ns)

    def act(self, now_ns: int) -> None:
        """Brings every side task in line with the grant in force."""
        if now_ns >= self._reading_due_ns:
            self._miss_reading(now_ns)
        self.arbiter.shared = self._backend.queues_work and self.training.harvest.sharing is Sharing.SHARED
        harvesting = self._watched and self.state is DeviceState.READY
        longest_ns = self.arbiter.longest_grant_ns
        claims = []
        for task in self.tasks.values():
            task.close_window_if_due(now_ns)
            if task.wants_device and (harvesting or task.phase is Phase.CHECKPOINTING):
                claims.append(task.claim(longest_ns))
        grant = self.arbiter.decide(now_ns, claims)
        if claims and self.training.vacant:
            grant = self._grant_vacancy([claim.owner for claim in claims], now_ns)
        else:
            self._vacant_grant = None
        self.wake_at_ns = min(self._reading_due_ns, self.arbiter.decide_at_ns)
        if grant is not None:
            self.wake_at_ns = min(self.wake_at_ns, grant.deadline_ns)
        self.awaits_bubble = bool(claims) and self._bubble_is_imminent(now_ns)
        self.awaits_close = grant is not None and grant.open_ended
        self._pass_on(grant, now_ns)
        for task in self.tasks.values():
            suspension = task.suspension
            suspension.settle(task.phase, now_ns, self.arbiter.in_bubble, self.awaits_bubble)
            if task.phase is Phase.KILLING:
                task.keep_killing()
            if suspension.draining:
                self.wake_at_ns = min(self.wake_at_ns, now_ns + _DRAIN_POLL_NS)
        if claims and self.arbiter.study():
            self.wake_at_ns = min(self.wake_at_ns, now_ns + _STUDY_STEP_NS)

    def halt(self, now_ns: int) -> None:
        """Leaves nothing running unwatched, and no wait deferred."""
        for rank in self.training.ranks.values():
            rank.page.advise(0, [], {})
        for task in self.tasks.values():
            task.suspension.suspend(now_ns, self.arbiter.accounts)
            task.suspension.settle(task.phase, now_ns, in_bubble=True)

    def subject(self) -> Subject:
        groups = {owner: task.group for owner, task in self.tasks.items() if task.group and task.present}
        timed = frozenset(owner for owner in groups if self.tasks[owner].suspension.gate is not Gate.LAUNCH)
        return Subject(self.device, frozenset(self.training.pids), groups, timed)

    def snapshot(self) -> DeviceSnapshot:
        return report.of_device(self.training, self.arbiter, self._tracker.memory, self.tasks.values())

    def review(self, reading: Reading, now_ns: int) -> None:
        """Takes in the sampler's reading, and evicts whom it calls for."""
        self._watched, self._reading_due_ns = True, now_ns + _READING_PATIENCE_NS
        self.training.fault = reading.error
        self.training.notice_ends(reading.ended_trainer_pids)
        self.arbiter.advance(now_ns)
        was_clear = self.clear
        for task in self.tasks.values():
            task.review(reading, self.arbiter, now_ns)
        if not reading.error:
            self._review_memory(reading, was_clear, now_ns)
        self._review_cost(now_ns)
        self._enforce(now_ns)

    def _start_afresh(self, now_ns: int) -> None:
        """Makes way for a new trainer, which must not wait for its predecessor's side tasks to checkpoint."""
        if self.training.ended or self.trainer is not None:
            self._evict_all(evictions.TRAINER_REPLACED, now_ns)
        self._forget_training()
        self.training.start_afresh()

    def _forget_training(self) -> None:
        self.arbiter = Arbiter(self._tuning, self.training.harvest.max_slowdown)
        self._lateness, self.expects_questions = Lateness(self._tuning), False
        self._tracker.forget_trainer()

    def _pass_on(self, grant: Grant | None, now_ns: int) -> None:
        """Takes the device from the task that has lost it, and only then gives it to another."""
        for task in self.tasks.values():
            held = task.suspension.grant
            if held is not None and held is not grant and not (grant and grant.renews(held)):
                task.suspension.suspend(now_ns, self.arbiter.accounts)
        self._lateness.settle(self.arbiter, now_ns, self.polled)
        if grant is None or (suspension := self.tasks[grant.owner].suspension).grant is grant:
            return
        if suspension.grant is not None:
            suspension.renew(grant)
        else:
            # A gate asks for a part of the longest grant when it cannot tell how long its work is.
            longest_ns = grant.deadline_ns - grant.opened_ns
            if grant.open_ended:
                longest_ns = self._tuning.lease_ns
            elif grant is not self._vacant_grant:
                longest_ns = self.arbiter.longest_grant_ns or longest_ns
            suspension.resume(grant, now_ns, longest_ns)
        if grant is not self._vacant_grant:
            self._lateness.on_grant(suspension, grant)

    def _miss_reading(self, now_ns: int) -> None:
        """Stops grants, and faults the device only next time: the sidecar itself may have been stopped."""
        if self._watched:
            self._watched, self._reading_due_ns = False, now_ns + _FAULT_PATIENCE_NS
        else:
            self.training.fault, self._reading_due_ns = _UNREAD, NEVER
            self._enforce(now_ns)

    def _bubble_is_imminent(self, now_ns: int) -> bool:
        """Whether a bubble is about to open. It also arranges to wake when that changes."""
        opens_ns = self.arbiter.next_bubble_ns
        if opens_ns is None or now_ns >= opens_ns + 2 * _THAW_LEAD_NS or not self._backend.queues_work:
            return False
        imminent = now_ns >= opens_ns - _THAW_LEAD_NS
        self.wake_at_ns = min(self.wake_at_ns, opens_ns + (2 if imminent else -1) * _THAW_LEAD_NS)
        return imminent

    def _grant_vacancy(self, owners: Sequence[str], now_ns: int) -> Grant:
        """Grants a device without a trainer by turns, so that no task keeps another from its checkpoint."""
        grant = self._vacant_grant
        if grant is None or grant.owner not in owners or now_ns >= grant.deadline_ns:
            turn = owners.index(grant.owner) + 1 if grant and grant.owner in owners else 0
            # Like any grant it runs out by itself, should we die; only a profile has nobody to harm.
            length_ns = NEVER // 4 if self._tuning.unshared else _VACANT_GRANT_NS
            owner, in_flight_ns = owners[turn % len(owners)], self._tuning.in_flight_ns
            grant = self._vacant_grant = Grant(owner, now_ns, now_ns + length_ns, in_flight_ns)
        return grant

    def _take_markers(self, news: Sequence[tuple[Hashable, Rank]], now_ns: int) -> None:
        taken = []
        for connection, rank in news:
            markers = rank.page.read(now_ns)
            if markers is None:
                self.arbiter.lose_track(connection, now_ns)
            taken += [(marker, connection, rank) for marker in markers or ()]
        taken.sort(key=lambda each: each[0].at_ns)
        for marker, connection, rank in taken:
            closes = marker.event is Event.CLOSE and (not rank.observer or self.arbiter.in_idle_bubble)
            if closes and self.awaits_close:  # before all else: the trainer is waiting for it
                self._revoke(now_ns)
            self.arbiter.mark(connection, marker)
            if marker.event is Event.END_ITERATION and rank.polled:
                self._advise(rank, marker.iteration + 1)
        for connection, rank in news:
            stage = self.arbiter.ranks.stages.get(connection)
            if stage is not None and stage.wait is not None and stage.wait.asks:
                rank.page.answer(stage.wait.deferred_ns)

    def _revoke(self, now_ns: int) -> None:
        self.awaits_close = False
        for task in self.tasks.values():
            if task.suspension.grant is not None:
                task.suspension.suspend(now_ns, self.arbiter.accounts)
                task.suspension.settle(task.phase, now_ns, in_bubble=False)

    def _advise(self, rank: Rank, iteration: int) -> None:
        # Under one MPS server a spinning receive takes a few SMs, not every other time slice.
        worthwhile = self.training.harvest.sharing is Sharing.ISOLATED and self._measured
        deferrals = self.arbiter.deferrals() if worthwhile and self.state is DeviceState.READY else {}
        self.expects_questions = ASK_NS in deferrals.values()
        upcoming = range(iteration, iteration + _PLANNED_ITERATIONS)
        rank.page.advise(
            iteration, [bool(deferrals) and self.arbiter.harvests(i) for i in upcoming], deferrals
        )

    def _review_memory(self, reading: Reading, clear: bool, now_ns: int) -> None:
        trainer_bytes = sum(reading.usage.bytes_by_pid.get(pid, 0) for pid in reading.live_trainer_pids)
        self._tracker.read(
            reading.usage.used_bytes,
            trainer_bytes if self.training.ranks else None,
            now_ns,
            clear=clear,
            exclusive=bool(self.training.exclusions),
        )
        self.arbiter.ranks.see_memory(self._tracker.memory.trainer_peak_bytes)
        self._record_memory(reading.live_trainer_pids)
        holdings = [
            Holding(
                owner,
                task.spec.priority,
                task.spec.memory_bytes,
                task.usage.memory_bytes,
                bool(task.eviction),
            )
            for owner, task in self.tasks.items()
            if task.present
        ]
        for owner, verdict in evictions.for_memory(
            self._tracker.memory, self.training.harvest, holdings
        ).items():
            self.tasks[owner].evict(verdict, now_ns)

    def _record_memory(self, trainer_pids: frozenset[int]) -> None:
        recorded, now = self._recorded, self._tracker.memory
        change_bytes = (
            now.trainer_peak_bytes + now.other_bytes - recorded.trainer_peak_bytes - recorded.other_bytes
        )
        if trainer_pids and (
            trainer_pids != recorded.trainer_pids or abs(change_bytes) > _WORTH_RECORDING_BYTES
        ):
            self._recorded = TrainerMemory(trainer_pids, now.trainer_peak_bytes, now.other_bytes)
            self._ledger.write_memory(self.device.id, self._recorded)

    def _review_cost(self, now_ns: int) -> None:
        guard = self.arbiter.guard
        running = {owner: task.suspension for owner, task in self.tasks.items() if task.wants_device}
        if running.keys() != self._measured.keys():
            if running:
                guard.start_over(keep_ration=bool(running.keys() & self._measured.keys()))
            else:
                guard.finish()
            self._measured = {owner: each.granted_ns for owner, each in running.items()}
        guard.follow_work(
            sum(each.granted_ns for each in running.values()),
            sum(each.harvested_ns for each in running.values()),
        )
        if guard.exhausted and not any(self.tasks[owner].eviction for owner in running):
            shares = [
                Share(owner, each.granted_ns - self._measured[owner], each.stops_late, each.overruns.count)
                for owner, each in running.items()
            ]
            cost = max(guard.slowdown or 0, guard.time_increase or 0)
            for owner, verdict in evictions.for_cost(cost, guard.budget, shares).items():
                self.tasks[owner].evict(verdict, now_ns)

    def _enforce(self, now_ns: int) -> None:
        """Evicts the tasks for which the device or the assignment has no place, and forgets those gone."""
        if verdict := evictions.for_device(self.training.occupancy(self.state, not self.clear, now_ns)):
            self._evict_all(verdict, now_ns)
        for owner, task in self.tasks.items():
            if owner not in self._assigned:
                task.evict(evictions.UNASSIGNED, now_ns)
            elif task.spec.leaving:
                task.evict(evictions.DELETED, now_ns)
        self.act(now_ns)
        for owner in [o for o, task in self.tasks.items() if o not in self._assigned and not task.present]:
            self.tasks.pop(owner).suspension.gates.close()
            self._ledger.remove(owner)

    def _evict_all(self, verdict: Verdict, now_ns: int) -> None:
        for task in self.tasks.values():
            task.evict(verdict, now_ns)
