"""Harvests one device: feeds its trainer's markers to the arbiter, and has its side tasks obey."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from freeride.pages import Event
from freeride_sidecar import memory
from freeride_sidecar.arbiter import Arbiter, Grant, Tuning
from freeride_sidecar.assignment import Harvest, Sharing, Task, Trainer
from freeride_sidecar.description import describe
from freeride_sidecar.devices import Backend, Device
from freeride_sidecar.ledger import Kept, Ledger
from freeride_sidecar.rider import Rider
from freeride_sidecar.snapshot import DeviceSnapshot, DeviceState, Eviction, EvictionReason
from freeride_sidecar.tenancy import Rank, Tenancy
from freeride_sidecar.watchdog import Reading, Subject

NEVER = 1 << 62
_DRAIN_POLL_NS = 200_000
_THAW_LEAD_NS = 4_000_000
_VACANT_GRANT_NS = 500_000_000
_PLANNED_ITERATIONS = 3
_WORTH_RECORDING_BYTES = 32 << 20
# Without readings nobody watches the memory: first grants stop, and then the device counts as faulted.
_READING_PATIENCE_NS = 2_000_000_000
_FAULT_PATIENCE_NS = 8_000_000_000
_UNREAD = "NVML or MPS has not answered for 10 s"
_DETACHED = Eviction(EvictionReason.TRAINER_ENDED, "the trainer's process ended or detached")
_SUCCEEDED = Eviction(EvictionReason.TRAINER_ENDED, "a new trainer has the device")


class Harvester:
    def __init__(self, device: Device, backend: Backend, ledger: Ledger, tuning: Tuning) -> None:
        if backend.queues_work:
            tuning = replace(tuning, margin_ns=tuning.margin_ns + tuning.gpu_margin_ns)
        self.device = device
        self.tenancy = tenancy = Tenancy(device, tuning.unshared)
        self.ranks, self.exclusions, self.problems = tenancy.ranks, tenancy.exclusions, tenancy.problems
        self.riders: dict[str, Rider] = {}
        self.arbiter = Arbiter(tuning, Harvest().max_slowdown)
        self.wake_at_ns = NEVER
        # In rests too, or their markers would be timed differently from those that they are compared with.
        self.awaits_bubble = False
        self._backend, self._ledger, self._tuning = backend, ledger, tuning
        self._gauge = memory.Gauge(device.total_bytes)
        self._kept = ledger.read_kept(device.id)
        self._assigned: set[str] = set()
        self._vacant_grant: Grant | None = None
        self._sharing_with: frozenset[str] = frozenset()
        self._reading_due_ns = NEVER
        self._watched = True

    @property
    def trainer(self) -> Trainer | None:
        return self.tenancy.trainer

    @property
    def state(self) -> DeviceState:
        return self.tenancy.state(self.arbiter.warm)

    @property
    def clear(self) -> bool:
        return not any(rider.present for rider in self.riders.values())

    @property
    def emptied(self) -> bool:
        return self.clear and self._gauge.given_back

    def assign(self, trainer: Trainer | None, tasks: Sequence[Task], now_ns: int) -> None:
        """The caller has already disconnected a trainer that is no longer assigned."""
        replaced = trainer is not None and (self.trainer is None or self.trainer.owner != trainer.owner)
        if replaced:
            self._start_afresh(now_ns)
        elif trainer is None and self.trainer is not None:
            self._forget_training()
        self.tenancy.trainer = trainer
        if self._watched:
            self._reading_due_ns = min(self._reading_due_ns, now_ns + _READING_PATIENCE_NS)
        self.arbiter.guard.budget = self.tenancy.harvest.max_slowdown
        self._assigned = {task.owner for task in tasks}
        for task in tasks:
            if task.owner in self.riders:
                self.riders[task.owner].update(task)
            else:
                self.riders[task.owner] = Rider(task, self._backend, self._ledger)
        self._enforce(now_ns)

    def join(self, link: Hashable, rank: Rank, now_ns: int) -> None:
        if self.tenancy.ended:
            self.ranks.clear()  # a dead trainer's link stays open for as long as a child of its holds it
            self._start_afresh(now_ns)
        if rank.pid in self._kept.trainer_pids:
            self._gauge.recall(self._kept.trainer_peak_bytes, self._kept.other_bytes)
        self.ranks[link] = rank
        self.tenancy.pids.add(rank.pid)
        self.tenancy.refusal = ""
        self.arbiter.join(link, now_ns)
        self._enforce(now_ns)

    def leave(self, link: Hashable, now_ns: int) -> None:
        self.exclusions.pop(link, None)
        self.problems.pop(link, None)
        if link in self.ranks:
            self.ranks.pop(link).page.advise(0, [], {})
            self.arbiter.leave(link, now_ns)
            self._evict_all(_DETACHED, now_ns)
        self._enforce(now_ns)

    def exclude(self, link: Hashable, by_ns: int, now_ns: int) -> None:
        self.exclusions[link] = by_ns
        self._enforce(now_ns)

    def expel(self, owner: str, eviction: Eviction, now_ns: int) -> None:
        self.riders[owner].evict(eviction, now_ns, window_ns=0)
        self.act(now_ns)

    def poll(self, now_ns: int) -> None:
        """The fast path."""
        news = False
        for link, rank in self.ranks.items():
            if rank.page.has_news():
                news = True
                self._take_markers(link, rank, now_ns)
        if news or now_ns >= self.wake_at_ns:
            self.act(now_ns)

    def act(self, now_ns: int) -> None:
        """Bring every side task in line with the grant in force."""
        if now_ns >= self._reading_due_ns:
            self._miss_reading(now_ns)
        harvesting = self._watched and self.state is DeviceState.READY
        longest_ns = self.arbiter.longest_grant_ns
        claims = [
            rider.claim(longest_ns)
            for rider in self.riders.values()
            if rider.wants_device and (harvesting or rider.suspension.leaving)
        ]
        grant = self.arbiter.decide(now_ns, claims)
        if claims and self.tenancy.vacant:
            grant = self._grant_vacancy([claim.owner for claim in claims], now_ns)
            longest_ns = grant.deadline_ns - grant.opened_ns
        else:
            self._vacant_grant = None
        self.wake_at_ns = self._reading_due_ns if grant is None else grant.deadline_ns
        self.awaits_bubble = bool(claims) and self._bubble_is_imminent(now_ns)
        for owner, rider in self.riders.items():
            suspension = rider.suspension
            if grant is None or grant.owner != owner or suspension.grant is not grant:
                suspension.suspend(now_ns, self.arbiter.accounts)
            if grant is not None and grant.owner == owner and suspension.grant is None:
                suspension.resume(grant, now_ns, longest_ns, self._tuning.in_flight_ns)
            rider.kill_if_due(now_ns)
            suspension.settle(self.arbiter.in_bubble, self.awaits_bubble)
            if suspension.draining:
                self.wake_at_ns = min(self.wake_at_ns, now_ns + _DRAIN_POLL_NS)

    def halt(self, now_ns: int) -> None:
        """Leave nothing running unwatched, and no wait deferred."""
        for rank in self.ranks.values():
            rank.page.advise(0, [], {})
        for rider in self.riders.values():
            rider.suspension.suspend(now_ns, self.arbiter.accounts)
            rider.suspension.settle(in_bubble=True)

    def subject(self) -> Subject:
        groups = {o: r.task.group for o, r in self.riders.items() if r.task.group is not None and not r.ended}
        return Subject(self.device, frozenset(self.tenancy.pids), groups)

    def snapshot(self) -> DeviceSnapshot:
        return describe(self.device, self.tenancy, self.arbiter, self._gauge.memory, self.riders.values())

    def review(self, reading: Reading, now_ns: int) -> None:
        """The slow path: take in the watchdog's reading."""
        self._watched, self._reading_due_ns = True, now_ns + _READING_PATIENCE_NS
        self.tenancy.fault = reading.error
        self.tenancy.notice_ends(reading.ended_trainer_pids)
        was_clear = self.clear
        for rider in self.riders.values():
            rider.review(reading, self.arbiter, now_ns)
        if not reading.error:
            self._review_memory(reading, was_clear, now_ns)
        self._review_cost(now_ns)
        self._enforce(now_ns)

    def _start_afresh(self, now_ns: int) -> None:
        """A new trainer must not wait for its predecessor's side tasks to checkpoint."""
        if self.tenancy.ended or self.trainer is not None:
            self._evict_all(_SUCCEEDED, now_ns, window_ns=0)
        self._forget_training()
        self.tenancy.start_afresh()

    def _forget_training(self) -> None:
        self.arbiter = Arbiter(self._tuning, self.tenancy.harvest.max_slowdown)
        self._gauge.forget_trainer()

    def _miss_reading(self, now_ns: int) -> None:
        """In two steps, so that a sidecar that was itself stopped does not blame the device."""
        if self._watched:
            self._watched, self._reading_due_ns = False, now_ns + _FAULT_PATIENCE_NS
        else:
            self.tenancy.fault, self._reading_due_ns = _UNREAD, NEVER
            self._enforce(now_ns)

    def _bubble_is_imminent(self, now_ns: int) -> bool:
        """Also arranges to wake when the answer changes."""
        opens_ns = self.arbiter.next_bubble_ns
        if opens_ns is None or now_ns >= opens_ns + 2 * _THAW_LEAD_NS or not self._backend.queues_work:
            return False
        imminent = now_ns >= opens_ns - _THAW_LEAD_NS
        self.wake_at_ns = min(self.wake_at_ns, opens_ns + (2 if imminent else -1) * _THAW_LEAD_NS)
        return imminent

    def _grant_vacancy(self, owners: Sequence[str], now_ns: int) -> Grant:
        """By turns, or a task that ignores its eviction would keep the others from their checkpoints."""
        grant = self._vacant_grant
        if grant is None or grant.owner not in owners or now_ns >= grant.deadline_ns:
            turn = owners.index(grant.owner) + 1 if grant and grant.owner in owners else 0
            # Like any grant it runs out by itself, should we die; only a profile has nobody to harm.
            length_ns = NEVER // 4 if self._tuning.unshared else _VACANT_GRANT_NS
            grant = self._vacant_grant = Grant(owners[turn % len(owners)], now_ns, now_ns + length_ns)
        return grant

    def _take_markers(self, link: Hashable, rank: Rank, now_ns: int) -> None:
        markers = rank.page.read(now_ns)
        if markers is None:
            self.arbiter.lose_track(link, now_ns)
            return
        for marker in markers:
            self.arbiter.mark(link, marker)
            if marker.event is Event.END_ITERATION and rank.polled:
                self._advise(rank, marker.iteration + 1)

    def _advise(self, rank: Rank, iteration: int) -> None:
        # Under one MPS server a spinning receive takes a few SMs, not every other time slice.
        worthwhile = self.tenancy.harvest.sharing is Sharing.ISOLATED and self._sharing_with
        deferrals = self.arbiter.deferrals() if worthwhile and self.state is DeviceState.READY else {}
        upcoming = range(iteration, iteration + _PLANNED_ITERATIONS)
        rank.page.advise(
            iteration, [bool(deferrals) and self.arbiter.harvests(i) for i in upcoming], deferrals
        )

    def _review_memory(self, reading: Reading, clear: bool, now_ns: int) -> None:
        trainer_bytes = sum(reading.usage.bytes_by_pid.get(pid, 0) for pid in reading.live_trainer_pids)
        self._gauge.read(
            reading.usage.used_bytes,
            trainer_bytes if self.ranks else None,
            now_ns,
            clear=clear,
            exclusive=bool(self.exclusions),
        )
        self._record_kept(reading.live_trainer_pids)
        holdings = [rider.holding() for rider in self.riders.values() if rider.present]
        for owner, eviction in memory.evictions(self._gauge.memory, self.tenancy.harvest, holdings).items():
            patient = eviction.reason is EvictionReason.OFFER_SHRANK
            self.riders[owner].evict(eviction, now_ns, None if patient else 0)

    def _record_kept(self, trainer_pids: frozenset[int]) -> None:
        kept, now = self._kept, self._gauge.memory
        change_bytes = now.trainer_peak_bytes + now.other_bytes - kept.trainer_peak_bytes - kept.other_bytes
        if trainer_pids and (trainer_pids != kept.trainer_pids or abs(change_bytes) > _WORTH_RECORDING_BYTES):
            self._kept = Kept(trainer_pids, now.trainer_peak_bytes, now.other_bytes)
            self._ledger.write_kept(self.device.id, self._kept)

    def _review_cost(self, now_ns: int) -> None:
        guard = self.arbiter.guard
        sharing_with = frozenset(owner for owner, rider in self.riders.items() if rider.wants_device)
        if sharing_with != self._sharing_with:
            guard.start_over(keep_ration=bool(sharing_with & self._sharing_with))
            self._sharing_with = sharing_with
        if guard.exhausted:
            cost = max(guard.slowdown or 0, guard.time_increase or 0)
            message = f"even in a few bubbles it costs training {cost:.1%}, of a budget of {guard.budget:.1%}"
            riders = [self.riders[owner] for owner in sharing_with]
            if riders and not any(rider.eviction for rider in riders):
                worst = max(
                    riders, key=lambda rider: (rider.suspension.stops_late, rider.suspension.overruns)
                )
                worst.evict(Eviction(EvictionReason.CANNOT_FIT, message), now_ns)

    def _enforce(self, now_ns: int) -> None:
        """Evict whatever the device's state leaves no place for."""
        if found := self.tenancy.eviction(self.state, self.clear, now_ns):
            self._evict_all(found[0], now_ns, found[1])
        for owner, rider in self.riders.items():
            if rider.task.leaving or owner not in self._assigned:
                eviction = Eviction(EvictionReason.DELETED, "it was told to leave")
                rider.evict(eviction, now_ns, None if owner in self._assigned else 0)
        self.act(now_ns)
        for owner in [o for o, rider in self.riders.items() if o not in self._assigned and not rider.present]:
            self.riders.pop(owner).suspension.gates.close()
            self._ledger.remove(owner)

    def _evict_all(self, eviction: Eviction, now_ns: int, window_ns: int | None = None) -> None:
        for rider in self.riders.values():
            rider.evict(eviction, now_ns, window_ns)
