"""What each trainer of a run has done on each device. The sidecar forgets one as the next comes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from freeride_api.states import DeviceState
from freeride_sidecar.model import DeviceSnapshot

# The ranks of a trainer end one by one. The last have finished at most this many iterations since the first.
_LAST_ITERATIONS = 2
_LAST_SECONDS = 10  # for a trainer without iterations


@dataclass(frozen=True)
class Stint:
    """One trainer's time on one device."""

    trainer: int  # from 1. Processes that train at the same time count as one trainer
    device: DeviceSnapshot  # as it last was

    @property
    def is_learning(self) -> bool:
        return self.device.state is DeviceState.WARMING_UP


class History:
    """Follows the sidecar's snapshots."""

    def __init__(self) -> None:
        self._past: list[Stint] = []
        self._latest: dict[str, Stint] = {}
        self._training: set[str] = set()
        self._doubted: dict[str, tuple[int, float]] = {}  # the iterations and the time when a rank left
        self._trainers = 0

    @property
    def stints(self) -> list[Stint]:
        return sorted(
            [*self._past, *self._latest.values()], key=lambda each: (each.trainer, each.device.index)
        )

    def observe(self, devices: Iterable[DeviceSnapshot], now: float) -> None:
        training = {device.id: device for device in devices if device.state is not DeviceState.NO_SIGNALS}
        was_training, self._training = self._training, set(training)
        # A device that is faulted from the start says nothing of whether a trainer is there.
        goes_on = any(self._latest[each].device.state is not DeviceState.FAULTED for each in was_training)
        for device in training.values():
            stint = self._latest.get(device.id)
            if stint is None or _is_reset(stint.device, device):
                self._past += [stint] if stint else []
                self._doubted.pop(device.id, None)
                is_fault = device.state is DeviceState.FAULTED and not device.training_seconds
                if not is_fault and (not goes_on or (stint and stint.trainer == self._trainers)):
                    self._trainers, goes_on = self._trainers + 1, True
                stint = Stint(self._trainers or 1, device)
            self._latest[device.id] = replace(stint, device=_with_figures(stint.device, device))
        if was_training - self._training:
            self.notice_departure(now)

    def notice_departure(self, now: float) -> None:
        """A training process has ended, and the others may be about to."""
        self._doubted |= {each: (self._latest[each].device.iterations, now) for each in self._training}

    def goes_on(self, device: DeviceSnapshot, now: float) -> bool:
        """Whether its trainer has shown, since another process ended, that it is not ending too."""
        if device.id not in self._doubted:
            return True
        iterations, since = self._doubted[device.id]
        if device.iterations:
            return device.iterations > iterations + _LAST_ITERATIONS
        return now > since + _LAST_SECONDS


def _is_reset(before: DeviceSnapshot, after: DeviceSnapshot) -> bool:
    return after.iterations < before.iterations or after.training_seconds < before.training_seconds


def _with_figures(before: DeviceSnapshot, after: DeviceSnapshot) -> DeviceSnapshot:
    """Each change of side tasks begins a new measurement. Until that has a result, the last one stands."""
    return replace(
        after,
        slowdown=before.slowdown if after.slowdown is None else after.slowdown,
        time_increase=before.time_increase if after.time_increase is None else after.time_increase,
    )
