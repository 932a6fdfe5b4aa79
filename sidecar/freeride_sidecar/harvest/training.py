"""The trainer's side of one device."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from freeride_api.states import DeviceState, Waits
from freeride_sidecar.ipc.signal_page import SignalPage
from freeride_sidecar.model import Device, Harvest, Trainer
from freeride_sidecar.scheduling.evictions import Occupancy

_MESSAGES = {
    DeviceState.NO_SIGNALS: "no hook or observer has connected: the trainer is starting, or has no pipeline"
    " that the hook knows, and then needs freeride.bubble(), or on a GPU harvest.waits: All",
    DeviceState.WARMING_UP: "learning the trainer's bubbles and memory",
    DeviceState.MEASURING: "harvesting is switched off",
    DeviceState.EXCLUSIVE: "the trainer has asked for the whole device",
}


@dataclass(frozen=True)
class Rank:
    """One training process's hook, or its observer."""

    pid: int
    stages: tuple[int, ...]
    page: SignalPage
    polled: bool  # the GPU writes its markers, and rings no doorbell
    observer: bool = False


class Training:
    """The trainer that is assigned to a device, and its connections to the sidecar."""

    def __init__(self, device: Device, unshared: bool) -> None:
        self.trainer: Trainer | None = None
        self.ranks: dict[Hashable, Rank] = {}  # by connection, as are the next two
        self.exclusions: dict[Hashable, int] = {}  # when side tasks must be dead
        self.problems: dict[Hashable, str] = {}
        self.pids: set[int] = set()  # the trainer's, until they end, connected or not
        self.ended = False
        self.released = False  # for good, to the side tasks
        self.fault = ""
        self.refusal = ""  # why the trainer's hook was last turned away
        self.device, self._unshared = device, unshared
        self._silent_since_ns: int | None = None

    @property
    def harvest(self) -> Harvest:
        harvest = self.trainer.harvest if self.trainer else Harvest()
        return replace(harvest, trainer_memory_bytes=0) if self.released else harvest

    @property
    def connections(self) -> set[Hashable]:
        return {*self.ranks, *self.exclusions, *self.problems}

    @property
    def vacant(self) -> bool:
        """Whether the trainer is known not to be using the device: it has ended, or waits in exclusive()."""
        if self.exclusions:
            return len(self.exclusions) >= self._processes
        return self.ended or self.unshared

    @property
    def unshared(self) -> bool:
        """Whether no trainer will come."""
        return self._unshared or self.released

    @property
    def observers(self) -> set[Hashable]:
        return {connection for connection, rank in self.ranks.items() if rank.observer}

    @property
    def _processes(self) -> int:
        hooked = [rank.pid for rank in self.ranks.values() if not rank.observer]
        return len(hooked) + len({rank.pid for rank in self.ranks.values()}.difference(hooked))

    def start_afresh(self) -> None:
        self.ended, self.refusal, self._silent_since_ns = False, "", None

    def notice_ends(self, pids: frozenset[int]) -> None:
        if self.pids & pids:
            self.pids -= pids
            self.ended = not self.pids

    def state(self, warm: bool) -> DeviceState:
        if self.device.refusal or self.fault:
            return DeviceState.FAULTED
        if self.released:
            return DeviceState.READY
        if self.trainer is None:
            return DeviceState.FREE
        if self.problems and not self.observers:
            return DeviceState.UNSUPPORTED
        if self.exclusions:
            return DeviceState.EXCLUSIVE
        if self._unshared:
            return DeviceState.READY
        if not self.ranks:
            return DeviceState.NO_SIGNALS
        if not warm:
            return DeviceState.WARMING_UP
        return DeviceState.READY if self.trainer.harvest.enabled else DeviceState.MEASURING

    def message(self, state: DeviceState) -> str:
        if state is DeviceState.NO_SIGNALS and self.refusal:
            return f"the trainer's hook was refused: {self.refusal}"
        if state is DeviceState.NO_SIGNALS and self.harvest.waits is Waits.ALL:
            return "no hook or observer has connected: an observer does so at the trainer's first GPU work"
        if state is DeviceState.UNSUPPORTED:
            return next(iter(self.problems.values()))
        return self.device.refusal or self.fault or _MESSAGES.get(state, "")

    def occupancy(self, state: DeviceState, has_side_tasks: bool, now_ns: int) -> Occupancy:
        silent = state is DeviceState.NO_SIGNALS and has_side_tasks
        self._silent_since_ns = (self._silent_since_ns or now_ns) if silent else None
        return Occupancy(
            state,
            self.message(state),
            trainer_ended=self.ended and not self.released,
            enabled=self.harvest.enabled,
            silent_ns=now_ns - (self._silent_since_ns or now_ns),
            exclusive_in_ns=max(min(self.exclusions.values(), default=0) - now_ns, 0),
        )
