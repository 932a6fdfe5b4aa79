"""Who holds one device, and whether that leaves a place for side tasks."""

from collections.abc import Hashable
from dataclasses import dataclass

from freeride_sidecar.assignment import Harvest, Trainer
from freeride_sidecar.devices import Device
from freeride_sidecar.signal_page import SignalPage
from freeride_sidecar.snapshot import DeviceState, Eviction, EvictionReason

# A running trainer reconnects to a new sidecar within a second.
_SILENCE_PATIENCE_NS = 15_000_000_000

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


class Tenancy:
    def __init__(self, device: Device, unshared: bool) -> None:
        self.trainer: Trainer | None = None
        self.ranks: dict[Hashable, Rank] = {}  # by link, as are the next two
        self.exclusions: dict[Hashable, int] = {}  # when side tasks must be dead
        self.problems: dict[Hashable, str] = {}
        self.pids: set[int] = set()  # the trainer's, until they end, connected or not
        self.ended = False
        self.fault = ""
        self.refusal = ""  # why the trainer's hook was last turned away
        self._device, self._unshared = device, unshared
        self._silent_since_ns: int | None = None

    @property
    def harvest(self) -> Harvest:
        return self.trainer.harvest if self.trainer else Harvest()

    @property
    def links(self) -> set[Hashable]:
        return {*self.ranks, *self.exclusions, *self.problems}

    @property
    def vacant(self) -> bool:
        """Whether the trainer is known not to be using the device: it has ended, or waits in exclusive()."""
        if self.exclusions:
            return len(self.exclusions) >= len(self.ranks)
        return self.ended or self._unshared

    def start_afresh(self) -> None:
        self.ended, self.refusal, self._silent_since_ns = False, "", None

    def notice_ends(self, pids: frozenset[int]) -> None:
        if self.pids & pids:
            self.pids -= pids
            self.ended = not self.pids

    def state(self, warm: bool) -> DeviceState:
        if self._device.refusal or self.fault:
            return DeviceState.FAULTED
        if self.trainer is None:
            return DeviceState.FREE
        if self.problems:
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
        problem = self._device.refusal or self.fault or next(iter(self.problems.values()), "")
        return problem or _MESSAGES.get(state, "")

    def eviction(self, state: DeviceState, clear: bool, now_ns: int) -> tuple[Eviction, int | None] | None:
        """Why every side task must go, if it must, and the longest window that it may have."""
        silent = state is DeviceState.NO_SIGNALS and not clear
        self._silent_since_ns = (self._silent_since_ns or now_ns) if silent else None
        if state is DeviceState.FAULTED:
            return Eviction(EvictionReason.DEVICE_FAULT, self.message(state)), 0
        if state is DeviceState.EXCLUSIVE:
            window_ns = max(min(self.exclusions.values()) - now_ns, 0)
            return Eviction(EvictionReason.EXCLUSIVE, _MESSAGES[state]), window_ns
        if self.trainer is None or self.ended:
            return Eviction(EvictionReason.TRAINER_ENDED, "the trainer no longer holds the device"), None
        if not self.trainer.harvest.enabled:
            return Eviction(EvictionReason.HARVEST_DISABLED, _MESSAGES[DeviceState.MEASURING]), None
        if self.problems or now_ns - (self._silent_since_ns or now_ns) > _SILENCE_PATIENCE_NS:
            return Eviction(EvictionReason.TRAINER_ENDED, "the trainer no longer signals"), None
        return None
