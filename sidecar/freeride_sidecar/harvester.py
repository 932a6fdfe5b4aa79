"""Harvests one device: feeds its trainer's markers to the arbiter, and has its side tasks obey."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from freeride.pages import Event
from freeride_sidecar import memory
from freeride_sidecar.arbiter import Arbiter, Grant, Tuning
from freeride_sidecar.assignment import Harvest, Sharing, Task, Trainer
from freeride_sidecar.devices import Backend, Device
from freeride_sidecar.ledger import Ledger
from freeride_sidecar.rider import Rider
from freeride_sidecar.signal_page import SignalPage
from freeride_sidecar.snapshot import DeviceSnapshot, DeviceState, Eviction, EvictionReason
from freeride_sidecar.watchdog import Reading, Subject

NEVER = 1 << 62
_DRAIN_POLL_NS = 200_000
_THAW_LEAD_NS = 4_000_000
_VACANT_GRANT_NS = 500_000_000
# A running trainer reconnects to a new sidecar within a second.
_SILENCE_PATIENCE_NS = 15_000_000_000
_PLANNED_ITERATIONS = 3

_MESSAGES = {
    DeviceState.NO_SIGNALS: "no hook has connected: the trainer needs the SDK, attached, and the link",
    DeviceState.WARMING_UP: "learning the trainer's bubbles and memory",
    DeviceState.MEASURING: "harvesting is switched off",
    DeviceState.EXCLUSIVE: "the trainer has asked for the whole device",
}


@dataclass(frozen=True)
class Rank:
    """One training process."""

    pid: int
    stages: tuple[int, ...]
    page: SignalPage
    polled: bool  # the GPU writes its markers, and rings no doorbell


class Harvester:
    def __init__(self, device: Device, backend: Backend, ledger: Ledger, tuning: Tuning) -> None:
        self.device = device
        self.trainer: Trainer | None = None
        self.ranks: dict[Hashable, Rank] = {}
        self.riders: dict[str, Rider] = {}
        self.exclusions: dict[Hashable, int] = {}  # by link: when side tasks must be dead
        self.problems: dict[Hashable, str] = {}
        self.arbiter = Arbiter(tuning, Harvest().max_slowdown)
        self.wake_at_ns = NEVER
        self._backend, self._ledger, self._tuning = backend, ledger, tuning
        self._gauge = memory.Gauge(device.total_bytes)
        self._fault = ""
        self._assigned: set[str] = set()
        self._trainer_pids: set[int] = set()  # until they end, connected or not
        self._trainer_ended = False
        self._vacant_grant: Grant | None = None
        self._silent_since_ns: int | None = None
        self._sharing_with: frozenset[str] = frozenset()

    @property
    def _harvest(self) -> Harvest:
        return self.trainer.harvest if self.trainer else Harvest()

    @property
    def state(self) -> DeviceState:
        if self.device.refusal or self._fault:
            return DeviceState.FAULTED
        if self.trainer is None:
            return DeviceState.FREE
        if self.problems:
            return DeviceState.UNSUPPORTED
        if self.exclusions:
            return DeviceState.EXCLUSIVE
        if self._tuning.unshared:
            return DeviceState.READY
        if not self.ranks:
            return DeviceState.NO_SIGNALS
        if not self.arbiter.warm:
            return DeviceState.WARMING_UP
        return DeviceState.READY if self._harvest.enabled else DeviceState.MEASURING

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
        self.trainer = trainer
        self.arbiter.guard.budget = self._harvest.max_slowdown
        self._assigned = {task.owner for task in tasks}
        for task in tasks:
            if task.owner in self.riders:
                self.riders[task.owner].update(task)
            else:
                self.riders[task.owner] = Rider(task, self._backend, self._ledger)
        self._enforce(now_ns)

    def join(self, link: Hashable, rank: Rank, now_ns: int) -> None:
        if self._trainer_ended:
            self.ranks.clear()  # a dead trainer's link stays open for as long as a child of its holds it
            self._start_afresh(now_ns)
        self.ranks[link] = rank
        self._trainer_pids.add(rank.pid)
        self.arbiter.join(link, now_ns)
        self._enforce(now_ns)

    def leave(self, link: Hashable, now_ns: int) -> None:
        self.exclusions.pop(link, None)
        self.problems.pop(link, None)
        if link in self.ranks:
            self.ranks.pop(link).page.advise(0, [], {})
            self.arbiter.leave(link, now_ns)
            self._evict_all(EvictionReason.TRAINER_ENDED, "the trainer's process ended or detached", now_ns)
        self._enforce(now_ns)

    def exclude(self, link: Hashable, by_ns: int, now_ns: int) -> None:
        self.exclusions[link] = by_ns
        self._enforce(now_ns)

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
        harvesting = self.state is DeviceState.READY
        longest_ns = self.arbiter.longest_grant_ns
        claims = [
            rider.claim(longest_ns)
            for rider in self.riders.values()
            if rider.wants_device and (harvesting or rider.suspension.leaving)
        ]
        grant = self.arbiter.decide(now_ns, claims)
        if self._vacant and claims:
            grant = self._grant_vacancy(claims[0].owner, now_ns)
            longest_ns = grant.deadline_ns - grant.opened_ns
        else:
            self._vacant_grant = None
        self.wake_at_ns = NEVER if grant is None else grant.deadline_ns
        imminent = bool(claims) and self._bubble_is_imminent(now_ns)
        for owner, rider in self.riders.items():
            suspension = rider.suspension
            if grant is None or grant.owner != owner or suspension.grant is not grant:
                suspension.suspend(now_ns, self.arbiter.accounts)
            if grant is not None and grant.owner == owner and suspension.grant is None:
                suspension.resume(grant, now_ns, longest_ns, self._tuning.in_flight_ns)
            rider.kill_if_due(now_ns)
            suspension.settle(self.arbiter.in_bubble, imminent)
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
        return Subject(self.device, frozenset(self._trainer_pids), groups)

    def review(self, reading: Reading, now_ns: int) -> None:
        """The slow path: take in the watchdog's reading."""
        self._fault = reading.error
        if self._trainer_pids & reading.ended_trainer_pids:
            self._trainer_pids -= reading.ended_trainer_pids
            self._trainer_ended = not self._trainer_pids
        was_clear = self.clear
        for rider in self.riders.values():
            rider.review(reading, self.arbiter, now_ns)
        if not reading.error:
            self._review_memory(reading, was_clear, now_ns)
        self._review_cost(now_ns)
        self._enforce(now_ns)

    def _start_afresh(self, now_ns: int) -> None:
        """A new trainer must not wait for its predecessor's side tasks to checkpoint."""
        if self._trainer_ended or self.trainer is not None:
            self._evict_all(EvictionReason.TRAINER_ENDED, "a new trainer has the device", now_ns, window_ns=0)
        self._forget_training()
        self._trainer_ended, self._silent_since_ns = False, None

    def _forget_training(self) -> None:
        self.arbiter = Arbiter(self._tuning, self._harvest.max_slowdown)
        self._gauge.forget_trainer()

    @property
    def _vacant(self) -> bool:
        """Whether the trainer is known not to be using the device: it has ended, or waits in exclusive()."""
        if self.exclusions:
            return len(self.exclusions) >= len(self.ranks)
        return self._trainer_ended or self._tuning.unshared

    def _bubble_is_imminent(self, now_ns: int) -> bool:
        """Also arranges to wake when the answer changes."""
        opens_ns = self.arbiter.next_bubble_ns
        if opens_ns is None or now_ns >= opens_ns + 2 * _THAW_LEAD_NS or not self._backend.queues_work:
            return False
        imminent = now_ns >= opens_ns - _THAW_LEAD_NS
        self.wake_at_ns = min(self.wake_at_ns, opens_ns + (2 if imminent else -1) * _THAW_LEAD_NS)
        return imminent

    def _grant_vacancy(self, owner: str, now_ns: int) -> Grant:
        grant = self._vacant_grant
        if grant is None or grant.owner != owner or now_ns >= grant.deadline_ns:
            # Like any grant it runs out by itself, should we die; only a profile has nobody to harm.
            length_ns = NEVER // 4 if self._tuning.unshared else _VACANT_GRANT_NS
            grant = self._vacant_grant = Grant(owner, now_ns, now_ns + length_ns)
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
        worthwhile = self._harvest.sharing is Sharing.ISOLATED and self._sharing_with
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
        holdings = [rider.holding() for rider in self.riders.values() if rider.present]
        for owner, eviction in memory.evictions(self._gauge.memory, self._harvest, holdings).items():
            patient = eviction.reason is EvictionReason.OFFER_SHRANK
            self.riders[owner].evict(eviction, now_ns, None if patient else 0)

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
        state = self.state
        silent = state is DeviceState.NO_SIGNALS and not self.clear
        self._silent_since_ns = (self._silent_since_ns or now_ns) if silent else None
        if state is DeviceState.FAULTED:
            self._evict_all(EvictionReason.DEVICE_FAULT, self.device.refusal or self._fault, now_ns, 0)
        elif state is DeviceState.EXCLUSIVE:
            window_ns = max(min(self.exclusions.values()) - now_ns, 0)
            self._evict_all(EvictionReason.EXCLUSIVE, _MESSAGES[state], now_ns, window_ns)
        elif self.trainer is None or self._trainer_ended:
            self._evict_all(EvictionReason.TRAINER_ENDED, "the trainer no longer holds the device", now_ns)
        elif not self._harvest.enabled:
            self._evict_all(EvictionReason.HARVEST_DISABLED, _MESSAGES[DeviceState.MEASURING], now_ns)
        elif self.problems or now_ns - (self._silent_since_ns or now_ns) > _SILENCE_PATIENCE_NS:
            self._evict_all(EvictionReason.TRAINER_ENDED, "the trainer no longer signals", now_ns)

        for owner, rider in self.riders.items():
            if rider.task.leaving or owner not in self._assigned:
                eviction = Eviction(EvictionReason.DELETED, "it was told to leave")
                rider.evict(eviction, now_ns, None if owner in self._assigned else 0)
        self.act(now_ns)
        for owner in [o for o, rider in self.riders.items() if o not in self._assigned and not rider.present]:
            self.riders.pop(owner).suspension.gates.close()
            self._ledger.remove(owner)

    def _evict_all(
        self, reason: EvictionReason, message: str, now_ns: int, window_ns: int | None = None
    ) -> None:
        for rider in self.riders.values():
            rider.evict(Eviction(reason, message), now_ns, window_ns)

    def snapshot(self) -> DeviceSnapshot:
        state, accounts, guard = self.state, self.arbiter.accounts, self.arbiter.guard
        offers = state in (DeviceState.READY, DeviceState.MEASURING)
        problem = self.device.refusal or self._fault or next(iter(self.problems.values()), "")
        return DeviceSnapshot(
            index=self.device.index,
            id=self.device.id,
            model=self.device.model,
            state=state,
            message=problem or _MESSAGES.get(state, ""),
            total_bytes=self.device.total_bytes,
            offered_bytes=self._gauge.memory.offer_bytes(self._harvest) if offers else 0,
            trainer_peak_bytes=self._gauge.memory.trainer_peak_bytes,
            owner=self.trainer.owner if self.trainer else None,
            job=self.trainer.job if self.trainer else None,
            stages=tuple(sorted({stage for rank in self.ranks.values() for stage in rank.stages})),
            iterations=accounts.iterations,
            iteration_seconds=accounts.iteration_seconds(),
            bubbles=accounts.bubbles(),
            bubble_share=accounts.bubble_share(),
            max_slowdown=guard.budget,
            slowdown=guard.slowdown,
            time_increase=guard.time_increase,
            training_seconds=accounts.training_ns / 1e9,
            bubble_seconds=accounts.bubble_ns / 1e9,
            harvested_seconds=accounts.harvested_ns / 1e9,
            unharvested_seconds=accounts.unharvested_seconds(),
            resume_latencies_seconds=tuple(ns / 1e9 for ns in accounts.resume_latencies_ns),
            tasks=tuple(rider.snapshot() for rider in self.riders.values()),
        )
