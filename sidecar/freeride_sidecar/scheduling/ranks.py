"""The training processes of one device, as their hooks and observers show them."""

from collections.abc import Hashable
from dataclasses import replace

from freeride.pages import Event
from freeride_sidecar.scheduling.stage import Iteration, Marker, Stage

IDLE = "idle"  # the kind of a wait that only observers see
_IDLE_KEYS = 1 << 32  # above every hook's
_GROWTH_BYTES = 64 << 20


class Ranks:
    """Knows whether all of them wait, and whether they have run long enough to be harvested.

    A process that has both a hook and an observer is waiting while either says so.
    """

    def __init__(self, warm_up_ns: int) -> None:
        self.stages: dict[Hashable, Stage] = {}  # the hooks', by connection, as are the next two
        self._idle: dict[Hashable, bool] = {}  # the observers'
        self._pids: dict[Hashable, int] = {}
        self._place = 0  # the key of the hooks' latest wait
        self._warm_up_ns = self._cold_ns = warm_up_ns
        self._peak_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._pids)

    @property
    def observed(self) -> bool:
        return bool(self._idle)

    @property
    def warm(self) -> bool:
        if self.stages:
            return all(stage.warm for stage in self.stages.values())
        return self.observed and self._cold_ns <= 0

    @property
    def first_stage(self) -> Stage | None:
        """The one whose iterations count as the device's."""
        return next(iter(self.stages.values()), None)

    @property
    def waiting(self) -> bool:
        idle = {self._pids[rank] for rank, is_idle in self._idle.items() if is_idle}
        hooked = {self._pids[rank] for rank in self.stages}
        return (
            bool(self)
            and all(stage.wait or self._pids[rank] in idle for rank, stage in self.stages.items())
            and all(is_idle or self._pids[rank] in hooked for rank, is_idle in self._idle.items())
        )

    def join(self, rank: Hashable, pid: int, observer: bool) -> None:
        self._pids[rank] = pid
        if observer:
            self._idle[rank] = False
        else:
            self.stages[rank] = Stage()

    def leave(self, rank: Hashable) -> None:
        del self._pids[rank]
        self.stages.pop(rank, None)
        self._idle.pop(rank, None)

    def lose_track(self, rank: Hashable) -> None:
        if rank in self.stages:
            self.stages[rank].lose_track()
        else:
            self._idle[rank] = False

    def mark(self, rank: Hashable, marker: Marker) -> Iteration | None:
        if rank in self.stages:
            self._place = marker.key if marker.event is Event.OPEN else self._place
            return self.stages[rank].mark(marker)
        if marker.event is not Event.END_ITERATION:
            self._idle[rank] = marker.event is Event.OPEN
        return None

    def opening(self, at_ns: int) -> tuple[Marker, bool]:
        """What stands for a wait of them all from `at_ns` on, and whether only observers see it."""
        waits = [stage.wait for stage in self.stages.values() if stage.wait]
        if not waits:
            return Marker(Event.OPEN, at_ns, 0, _IDLE_KEYS + self._place, IDLE), True
        latest = max(reversed(waits), key=lambda wait: wait.at_ns)
        return latest if latest.at_ns == at_ns else replace(latest, at_ns=at_ns, deferred_ns=0), False

    def expected_end_ns(self) -> int | None:
        """Of the hooks' waits."""
        ends = [stage.expected_end_ns for stage in self.stages.values()]
        return None if None in ends else min(end for end in ends if end is not None)

    def transfer_ns(self) -> int:
        """How much of the hooks' waits, at their end, is the transfer of data."""
        waits = [(stage.transfers, stage.wait) for stage in self.stages.values()]
        return max((transfers.transfer_ns(wait.key) for transfers, wait in waits if wait), default=0)

    def compute(self, busy_ns: int) -> None:
        self._cold_ns -= busy_ns

    def see_memory(self, peak_bytes: int) -> None:
        """With no iterations to count, the warm-up lasts until the trainer computes without growing."""
        if self._cold_ns > 0 and peak_bytes > self._peak_bytes + _GROWTH_BYTES:
            self._peak_bytes, self._cold_ns = peak_bytes, self._warm_up_ns
