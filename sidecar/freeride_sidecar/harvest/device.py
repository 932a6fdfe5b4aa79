"""Harvests one device: feeds its trainer's markers to the arbiter, and has its side tasks obey."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from freeride.pages import Event
from freeride_api.states import DeviceState, EvictionReason, Gate, Sharing
from freeride_sidecar.harvest import report
from freeride_sidecar.harvest.lateness import Lateness
from freeride_sidecar.harvest.phase import Phase
from freeride_sidecar.harvest.recalls import Question, Recalls
from freeride_sidecar.harvest.room import Room
from freeride_sidecar.harvest.task import SideTask
from freeride_sidecar.harvest.training import Rank, Training
from freeride_sidecar.host.backend import Backend
from freeride_sidecar.model import Device, DeviceSnapshot, Harvest, Reading, Subject, Task, Trainer
from freeride_sidecar.recovery.ledger import Ledger
from freeride_sidecar.scheduling import evictions
from freeride_sidecar.scheduling.arbiter import Arbiter, Tuning
from freeride_sidecar.scheduling.deferrals import ASK_NS
from freeride_sidecar.scheduling.evictions import Absence, Share, Verdict
from freeride_sidecar.scheduling.grants import Grant
from freeride_sidecar.scheduling.wake_ups import NEVER

_DRAIN_POLL_NS = 200_000
_MOVE_POLL_NS = 1_000_000
_STUDY_STEP_NS = 1_000_000
_THAW_LEAD_NS = 4_000_000
_SWITCH_NS = 100_000
_VACANT_GRANT_NS = 500_000_000
_PLANNED_ITERATIONS = 3
# Without readings nobody watches the memory: first grants stop, and then the device counts as faulted.
_READING_PATIENCE_NS = 2_000_000_000
_FAULT_PATIENCE_NS = 8_000_000_000
_UNREAD = "NVML has not answered for 10 s"


class Harvester:
    """One device. The fast loop calls `poll` for markers and `review` for readings, and both end in `act`."""

    def __init__(
        self,
        device: Device,
        backend: Backend,
        ledger: Ledger,
        tuning: Tuning,
        hurry: Callable[[], None] = lambda: None,
    ) -> None:
        """`hurry` asks for a reading at once."""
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
        self._hurry = hurry
        self.room = Room(self.training, self.tasks, ledger)
        self.recalls = Recalls(self.room)
        self._last_trainer: Trainer | None = None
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

    def assign(
        self, trainer: Trainer | None, tasks: Sequence[Task], now_ns: int, released: bool = False
    ) -> None:
        """The caller has already disconnected a trainer that is no longer assigned."""
        replaced = trainer is not None and (self.trainer is None or self.trainer.owner != trainer.owner)
        if replaced:
            self._start_afresh(now_ns)
        elif trainer is None and self.trainer is not None:
            self._forget_training()
        if released and not self.training.released:
            self.room.forget_trainer()
        self.training.trainer, self.training.released = trainer, released
        self._last_trainer = trainer or self._last_trainer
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
        self.room.recognise(rank.pid, now_ns)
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
                self._clear(evictions.TRAINER_DETACHED, now_ns)
        self._enforce(now_ns)

    def exclude(self, connection: Hashable, by_ns: int, now_ns: int) -> None:
        self.training.exclusions[connection] = by_ns
        self._enforce(now_ns)

    def ask(self, connection: Hashable, question: Question, now_ns: int) -> None:
        self.recalls.questions[connection] = question
        self._hurry()
        self.recalls.serve(self.arbiter, now_ns)
        self.act(now_ns)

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
        if [task for task in self.tasks.values() if task.follow_move(now_ns)]:
            self._hurry()
            self.recalls.serve(self.arbiter, now_ns)
        claims = []
        for task in self.tasks.values():
            task.close_window_if_due(now_ns)
            if (
                task.wants_device
                and not task.parking.holds
                and (harvesting or task.phase is Phase.CHECKPOINTING)
            ):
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
            if suspension.moves_memory:
                self.wake_at_ns = min(self.wake_at_ns, now_ns + _MOVE_POLL_NS)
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
        return report.of_device(self.training, self.arbiter, self.room, self.recalls, self.tasks.values())

    def review(self, reading: Reading, now_ns: int) -> None:
        """Takes in the sampler's reading, and evicts whom it calls for."""
        self._watched, self._reading_due_ns = True, now_ns + _READING_PATIENCE_NS
        self.training.fault = reading.error
        self.training.notice_ends(reading.ended_trainer_pids)
        self.arbiter.advance(now_ns)
        was_clear = self.clear
        for task in self.tasks.values():
            task.review(reading, self.arbiter, now_ns, self.training.released)
        if not reading.error:
            self.room.review(reading, was_clear, now_ns)
            self.arbiter.ranks.see_memory(self.room.memory.trainer_peak_bytes)
        if not self.training.released:
            self._review_cost(now_ns)
        self.recalls.serve(self.arbiter, now_ns)
        self._enforce(now_ns)

    def _start_afresh(self, now_ns: int) -> None:
        """Makes way for a new trainer, which must not wait for its predecessor's side tasks to checkpoint."""
        if self.training.ended or self.trainer is not None:
            self._clear(evictions.TRAINER_REPLACED, now_ns)
        self._forget_training()
        self.training.start_afresh()

    def _forget_training(self) -> None:
        self.arbiter = Arbiter(self._tuning, self.training.harvest.max_slowdown)
        self._lateness, self.expects_questions = Lateness(self._tuning), False
        self.room.forget_trainer()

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
        # Like any grant it runs out by itself, should we die, unless there is nobody to harm or to wait.
        length_ns = NEVER // 4 if self.training.unshared and len(owners) == 1 else _VACANT_GRANT_NS
        if grant is None or grant.owner not in owners or not 0 < grant.deadline_ns - now_ns <= length_ns:
            turn = owners.index(grant.owner) + 1 if grant and grant.owner in owners else 0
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
        worthwhile = self.training.harvest.sharing is Sharing.ISOLATED and any(
            owner in self.tasks and not self.tasks[owner].parking.holds for owner in self._measured
        )
        deferrals = self.arbiter.deferrals() if worthwhile and self.state is DeviceState.READY else {}
        self.expects_questions = ASK_NS in deferrals.values()
        upcoming = range(iteration, iteration + _PLANNED_ITERATIONS)
        rank.page.advise(
            iteration, [bool(deferrals) and self.arbiter.harvests(i) for i in upcoming], deferrals
        )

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
        """Parks or evicts the tasks for which the device or the assignment has no place."""
        verdict = evictions.for_device(self.training.occupancy(self.state, not self.clear, now_ns))
        if verdict is not None:
            self._clear(verdict, now_ns)
        for owner, task in self.tasks.items():
            if (
                verdict is None
                and self.state is DeviceState.READY
                and (task.can_park or task.outlives(now_ns))
            ):
                task.absence = None
            self._follow_absence(task, now_ns)
            if owner not in self._assigned:
                task.evict(evictions.UNASSIGNED, now_ns)
            elif task.spec.leaving:
                task.evict(evictions.DELETED, now_ns)
        self.room.arrange(self.arbiter, now_ns)
        side_bytes = max(self.room.side_bytes, not self.clear or self.room.draining)
        for rank in self.training.ranks.values():
            rank.page.tell_side_bytes(side_bytes)
        self.act(now_ns)
        for owner in [o for o, task in self.tasks.items() if o not in self._assigned and not task.present]:
            self.tasks.pop(owner).close()
            self._ledger.remove(owner)

    def _clear(self, verdict: Verdict, now_ns: int) -> None:
        """Evicts every task, but for those that parking can take out of the way."""
        last = self._last_trainer
        for task in self.tasks.values():
            if verdict.reason is EvictionReason.TRAINER_ENDED and not self.training.released:
                shared = last is not None and last.harvest.sharing is Sharing.SHARED
                earlier = task.absence or Absence(verdict, last.job if last else "", now_ns, shared)
                task.absence = earlier
                if verdict is evictions.TRAINER_REPLACED:
                    task.absence = replace(earlier, verdict=verdict)
                self._follow_absence(task, now_ns)
            elif verdict.reason is EvictionReason.EXCLUSIVE and task.can_park:
                task.parking.hurry(verdict.window_ns)
            elif verdict.reason is not EvictionReason.TRAINER_ENDED:
                task.evict(verdict, now_ns)

    def _follow_absence(self, task: SideTask, now_ns: int) -> None:
        if task.absence is None or task.outlives(now_ns):
            return
        can_wait, job = task.can_park and not task.eviction, self.trainer.job if self.trainer else None
        if verdict := evictions.for_absence(task.absence, now_ns, can_wait, job):
            task.evict(verdict, now_ns)
