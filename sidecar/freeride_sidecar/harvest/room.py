"""One device's memory: what it offers, and which side tasks are parked or evicted for want of it."""

from collections.abc import Mapping

from freeride_api.states import DeviceState, EvictionReason
from freeride_sidecar.harvest.phase import Phase
from freeride_sidecar.harvest.task import SideTask
from freeride_sidecar.harvest.training import Training
from freeride_sidecar.model import Eviction, Reading
from freeride_sidecar.recovery.ledger import Ledger, TrainerMemory
from freeride_sidecar.scheduling import evictions, parking
from freeride_sidecar.scheduling.arbiter import Arbiter
from freeride_sidecar.scheduling.evictions import Holding
from freeride_sidecar.scheduling.lulls import Lulls
from freeride_sidecar.scheduling.memory import RETURN_PATIENCE_NS, Memory, MemoryTracker
from freeride_sidecar.scheduling.parking import Candidate, Terms
from freeride_sidecar.scheduling.wake_ups import NEVER

_WORTH_RECORDING_BYTES = 32 << 20
# After a recall the trainer is taking the memory, whether or not a reading shows that yet.
RECALL_HOLD_NS = 500_000_000
_RECALLED = Eviction(EvictionReason.MEMORY_PRESSURE, "an allocation of the trainer's needed its memory")


class Room:
    """Follows the memory from reading to reading, and moves the side tasks to fit it."""

    def __init__(self, training: Training, tasks: Mapping[str, SideTask], ledger: Ledger) -> None:
        self.read_ns = 0  # when the last good reading began
        self.released_ns = 0  # when a side task was last seen to have given memory back
        self.foreign_bytes: int | None = None  # neither the trainer's nor a side task's
        self._last_foreign_bytes: int | None = None
        self._training, self._tasks, self._ledger = training, tasks, ledger
        self._tracker = MemoryTracker(training.device.total_bytes)
        self._lulls = Lulls(training.device.total_bytes)
        self._recorded = ledger.read_memory(training.device.id)
        self._present: frozenset[str] = frozenset()
        self._death_ns = self._recalled_until_ns = self._recalled_bytes = -NEVER

    @property
    def memory(self) -> Memory:
        return self._tracker.memory

    @property
    def present(self) -> list[SideTask]:
        return [task for task in self._tasks.values() if task.present]

    @property
    def side_bytes(self) -> int:
        return sum(task.usage.memory_bytes for task in self.present)

    @property
    def draining(self) -> bool:
        """Whether the driver has yet to take back an ended task's memory."""
        return not self._tracker.given_back and self.read_ns - self._death_ns < RETURN_PATIENCE_NS

    @property
    def foreign_is_changing(self) -> bool:
        return self._last_foreign_bytes not in (None, self.foreign_bytes)

    @property
    def emptied(self) -> bool:
        """Whether side tasks hold no more of the device than parking leaves."""
        return all(task.can_park and task.parking.parked for task in self.present) and not self.draining

    @property
    def lendable_bytes(self) -> int:
        """What a task that can be parked may have in the trainer's lulls."""
        harvest = self._training.harvest
        return (
            parking.lendable_bytes(self.memory, harvest, self._lulls.outlook)
            if self._training.observers
            else 0
        )

    @property
    def most_bytes(self) -> int:
        """The largest quota that the device has room for at any time."""
        return max(self.memory.offer_bytes(self._training.harvest), self.lendable_bytes)

    def forget_trainer(self) -> None:
        self._tracker.forget_trainer()
        self._lulls = Lulls(self.memory.total_bytes)

    def recognise(self, trainer_pid: int, now_ns: int) -> None:
        if trainer_pid in self._recorded.trainer_pids:
            if self._recorded.trainer_peak_bytes > self.memory.trainer_peak_bytes:
                self._lulls.see(self._recorded.trainer_peak_bytes, now_ns)  # or a lull under way is missed
            self._tracker.recall(self._recorded.trainer_peak_bytes, self._recorded.other_bytes)

    def review(self, reading: Reading, was_clear: bool, now_ns: int) -> None:
        training, present = self._training, frozenset(task.spec.owner for task in self.present)
        if self._present - present:
            self._death_ns = self.released_ns = now_ns
        self._present, self.read_ns = present, reading.taken_ns
        trainer_bytes = sum(reading.usage.bytes_by_pid.get(pid, 0) for pid in reading.live_trainer_pids)
        self._tracker.read(
            reading.usage.used_bytes,
            trainer_bytes if training.ranks else None,
            now_ns,
            clear=was_clear,
            exclusive=bool(training.exclusions),
            side_bytes=self.side_bytes,
        )
        if training.ranks and not training.exclusions:
            recalled_bytes = self._recalled_bytes if now_ns < self._recalled_until_ns else 0
            self._lulls.see(max(trainer_bytes, recalled_bytes), now_ns)
        self._follow_foreign(reading.usage.used_bytes - trainer_bytes - self.side_bytes)
        self._record(reading.live_trainer_pids)
        holdings = [self._holding(task) for task in self.present]
        verdicts = evictions.for_memory(self.memory, training.harvest, holdings, bool(training.observers))
        for owner, verdict in verdicts.items():
            self._tasks[owner].evict(verdict, now_ns)

    def hold_for_trainer(self, now_ns: int) -> None:
        """Keeps every task parked that can be, for a while."""
        self._recalled_until_ns = now_ns + RECALL_HOLD_NS

    def expect(self, wanted_bytes: int, now_ns: int) -> None:
        """The trainer is about to take this much more than the last reading shows."""
        if self._training.ranks and not self._training.exclusions:
            self._recalled_bytes = min(self.memory.trainer_bytes + wanted_bytes, self.memory.total_bytes)
            self._tracker.recall(self._recalled_bytes, 0)
            self._lulls.see(self._recalled_bytes, now_ns)  # it may be freed again before any reading

    def arrange(self, arbiter: Arbiter, now_ns: int) -> None:
        """Parks and returns tasks, and evicts those that have waited too long."""
        tasks = [task for task in self.present if task.phase < Phase.KILLING]
        movable = [task for task in tasks if task.can_park or task.parking.away]
        if not movable:
            return
        training, state = self._training, self._training.state(arbiter.warm)
        hold = _RECALLED if now_ns < self._recalled_until_ns else None
        if state is DeviceState.EXCLUSIVE:
            hold = Eviction(EvictionReason.EXCLUSIVE, training.message(state))
        terms = Terms(
            self.memory,
            training.harvest,
            sum(task.spec.memory_bytes for task in tasks if task not in movable and not task.eviction),
            self._lulls.outlook if training.observers else None,
            may_lend=arbiter.in_bubble and arbiter.guard.patience_ns < NEVER,
            ready=state is DeviceState.READY and self.read_ns > 0,
            moving=any(map(self._unsettled, tasks)),
        )
        places = parking.plan(terms, [self._candidate(task, hold, now_ns) for task in movable])
        room_bytes = self.most_bytes
        for task in movable:
            task.place(places[task.spec.owner], now_ns)
            stranded = task.parking.away and terms.ready and task.spec.memory_bytes > room_bytes
            stranded = stranded and not task.spec.stays_parked
            task.stranded_since_ns = (task.stranded_since_ns or now_ns) if stranded else None
            if verdict := evictions.for_stranded(
                now_ns - (task.stranded_since_ns or now_ns), task.parking.reason
            ):
                task.evict(verdict, now_ns)

    def _follow_foreign(self, seen_bytes: int) -> None:
        """NVML's total and its processes are read at different moments, so it takes two still readings."""
        still = not self.draining and not any(map(self._unsettled, self.present))
        if still and seen_bytes == self._last_foreign_bytes:
            self.foreign_bytes = seen_bytes
        self._last_foreign_bytes = seen_bytes if still else None

    def _unsettled(self, task: SideTask) -> bool:
        return task.parking.moving or task.parking.ended_ns > self.read_ns

    def _resident_bytes(self, task: SideTask) -> int:
        """What parking would free, by the last reading. One taken during a move may contradict itself."""
        moved_bytes = min(task.parking.movable_bytes, task.spec.memory_bytes) if self._unsettled(task) else 0
        return max(task.usage.memory_bytes - task.parking.residue_bytes, moved_bytes)

    def _holding(self, task: SideTask) -> Holding:
        spec, parkable = task.spec, task.can_park and task.phase < Phase.KILLING
        return Holding(
            spec.owner,
            spec.priority,
            spec.memory_bytes,
            task.usage.memory_bytes,
            leaving=bool(task.eviction),
            enforced=task.parking.enforced,
            parkable_bytes=self._resident_bytes(task) if parkable else None,
        )

    def _candidate(self, task: SideTask, hold: Eviction | None, now_ns: int) -> Candidate:
        spec, place = task.spec, task.parking
        return Candidate(
            spec.owner,
            spec.priority,
            spec.memory_bytes,
            place.movable_bytes,
            self._resident_bytes(task),
            min(place.residue_bytes, spec.memory_bytes),
            parked=place.reason if place.away else None,
            new=place.new,
            age_ns=0 if place.new else now_ns - place.ordered_ns,
            leaving=bool(task.eviction),
            hold=hold or task.awaits_trainer(now_ns),
            unpinned_bytes=place.unpinned_bytes,
        )

    def _record(self, trainer_pids: frozenset[int]) -> None:
        recorded, now = self._recorded, self.memory
        change_bytes = (
            now.trainer_peak_bytes + now.other_bytes - recorded.trainer_peak_bytes - recorded.other_bytes
        )
        if trainer_pids and (
            trainer_pids != recorded.trainer_pids or abs(change_bytes) > _WORTH_RECORDING_BYTES
        ):
            self._recorded = TrainerMemory(trainer_pids, now.trainer_peak_bytes, now.other_bytes)
            self._ledger.write_memory(self._training.device.id, self._recorded)
