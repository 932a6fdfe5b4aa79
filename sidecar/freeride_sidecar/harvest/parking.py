"""Where one side task's memory is, and its moves to the host and back."""

from collections.abc import Hashable

from freeride.pages import AccountWord, Obstacle, OrderWord, Place
from freeride_sidecar.ipc.memory_pages import MemoryPages
from freeride_sidecar.model import LONGEST_READING_GAP_NS, Eviction
from freeride_sidecar.scheduling.lulls import move_ns
from freeride_sidecar.scheduling.memory import size

_GIB = 1 << 30
_PATIENCE_NS, _PATIENCE_IN_MOVES, _PINNING_NS_A_GIB = 5_000_000_000, 4, 2_000_000_000
_RESIDUE_A_PROCESS = 3 * _GIB // 2  # a context with its code takes about a third of this
_OBSTACLES: dict[int, str] = {
    Obstacle.FAILED: "the driver failed to move its memory",
    Obstacle.UNBACKED: "the driver gave it memory that is not virtual",
    Obstacle.MANAGED: "it has managed memory",
    Obstacle.EXPORTED: "it has exported memory to another process or device",
}


class Parking:
    """Gives a task's gates their orders, and follows what they make of them."""

    def __init__(self, reason: Eviction | None, backed: frozenset[int]) -> None:
        """An earlier sidecar may have parked it, and known some of its processes."""
        self.pages = MemoryPages()
        self.reason = reason  # from the order to park until its memory is back
        self.backed = backed  # the living processes whose gates have ever had the pages
        self.away = reason is not None  # by the last order
        self.moving = bool(backed)  # for which it must be thawed
        self.new = not backed and reason is None
        self.parks = self.ordered_ns = self.ended_ns = self.residue_bytes = 0
        self._uncounted = False  # a park, until its memory has reached the host
        self._unbegun = False  # a return, until its memory has begun to leave the host
        self._users = backed  # the living processes that have the device open
        self._host_bytes = self._measurements = self._followed_ns = 0
        self._patience_ns = _PATIENCE_NS
        self._sample: tuple[list[int], int | None] = [], None
        self.pages.order(Place.HOST if self.away else Place.DEVICE)

    @property
    def holds(self) -> bool:
        """Whether its gates let nothing through."""
        return self.moving or self.reason is not None

    @property
    def parked(self) -> bool:
        return self.away and not self.moving and not self.obstacle

    @property
    def overdue(self) -> bool:
        return self.moving and self._patience_ns < 0

    @property
    def failed(self) -> bool:
        return Obstacle.FAILED in self.pages.each(AccountWord.OBSTACLE)

    @property
    def enforced(self) -> bool:
        """Whether its gates keep it within its quota."""
        return bool(self._users) and self._users <= self.backed

    @property
    def connected(self) -> bool:
        """Whether each of its processes that has the device open has the pages now."""
        return bool(self._users) and self._users <= self.pages.pids

    @property
    def movable_bytes(self) -> int:
        return self.pages.total(AccountWord.TAKEN)

    @property
    def unpinned_bytes(self) -> int:
        return max(self.movable_bytes - self.pages.total(AccountWord.PINNED), 0)

    @property
    def parked_bytes(self) -> int:
        return max(self.movable_bytes - self.pages.total(AccountWord.RESIDENT), 0) if self.reason else 0

    @property
    def ceiling_bytes(self) -> int:
        return min(filter(None, self.pages.each(AccountWord.CEILING)), default=0) if self.enforced else 0

    @property
    def obstacle(self) -> str:
        """Why it cannot be parked, if it cannot."""
        if not self._host_bytes:
            return "it has no host memory to be parked in"
        if not self._users <= self.backed:
            return "a process has the GPU open without the launch gate, or started while the sidecar was away"
        worst = max(self.pages.each(AccountWord.OBSTACLE), default=0)
        if worst == Obstacle.HOST and self.movable_bytes > self._host_bytes:
            return (
                f"it holds {size(self.movable_bytes)}, and has {size(self._host_bytes)} of the host's memory"
            )
        if worst == Obstacle.HOST:
            return "the host is short of memory, a ulimit binds that, or the driver will pin no more"
        if worst:
            return _OBSTACLES.get(worst, "its gate refuses")
        if self.residue_bytes > _RESIDUE_A_PROCESS * max(len(self._users), 1):
            return f"{size(self.residue_bytes)} of its memory is the driver's own: code, arrays or graphs'"
        return ""

    def limit(self, quota_bytes: int, host_bytes: int) -> None:
        self._host_bytes = host_bytes
        self.pages.write(OrderWord.QUOTA, quota_bytes)
        self.pages.write(OrderWord.HOST, host_bytes)

    def connect(self, connection: Hashable, pid: int, token: object, ceiling_bytes: int) -> list[int]:
        self.pages.write(OrderWord.CEILING, ceiling_bytes)
        descriptors = self.pages.connect(connection, pid, token)
        self.backed |= {pid}
        return descriptors

    def read(self, pids: frozenset[int], on_device: frozenset[int], used_bytes: int) -> None:
        """Measures what it holds outside its accounts. That takes a reading during which they stood still."""
        self._users = on_device & pids
        self.backed &= pids | self.pages.pids
        changes, (before, earlier_bytes) = self.pages.each(AccountWord.CHANGES), self._sample
        still = changes == before and not any(count % 2 for count in changes)
        known = on_device <= self.pages.pids and all(self.pages.each(AccountWord.PLACE))
        extra_bytes = max(used_bytes - self.pages.total(AccountWord.RESIDENT), 0) if still and known else None
        self._sample = changes, extra_bytes
        if extra_bytes is not None and earlier_bytes is not None:  # NVML's list may lag behind a free
            if self.reason and self._measurements:  # for longer after a large one, and it cannot grow now
                extra_bytes = min(extra_bytes, self.residue_bytes or extra_bytes)
            self.residue_bytes, self._measurements = min(extra_bytes, earlier_bytes), self._measurements + 1
            self.pages.write(OrderWord.UNCOUNTED, self.residue_bytes)
            self.pages.write(OrderWord.MEASUREMENTS, self._measurements)

    def order(self, reason: Eviction | None, now_ns: int) -> None:
        """Parks it for that reason, or without one, returns it."""
        self._uncounted |= reason is not None and self.reason is None
        self.reason, self.away = reason or self.reason, reason is not None
        self.moving, self.ordered_ns, self._followed_ns = True, now_ns, now_ns
        self._unbegun = not self.away and self._is_on_the_host
        self._patience_ns = (
            self._usual_patience_ns + min(self.unpinned_bytes, self._host_bytes) * _PINNING_NS_A_GIB // _GIB
        )
        self.pages.order(Place.HOST if self.away else Place.DEVICE)

    def hurry(self, within_ns: int | None = None) -> None:
        """The trainer is waiting, so there is no time to pin much."""
        self._patience_ns = min(
            self._patience_ns, self._usual_patience_ns if within_ns is None else within_ns
        )

    def follow(self, now_ns: int) -> bool:
        """Says whether a move has just ended."""
        if not self.moving:
            return False
        # A longer gap is the sidecar's own absence, in which the warden has frozen the task.
        self._patience_ns -= min(now_ns - self._followed_ns, LONGEST_READING_GAP_NS)
        self._followed_ns = now_ns
        on_the_host = (self._unbegun or self.overdue) and self._is_on_the_host
        if self._unbegun and not on_the_host:  # it may have been stopped for nearly all of its time
            self._unbegun, self._patience_ns = False, self._usual_patience_ns
        if self.overdue and self.reason and on_the_host:  # it is stopped, and in nobody's way
            self.order(self.reason, now_ns)
        elif not (self.pages.obeyed and self._users & self.backed <= self.pages.pids):
            return False
        self.moving, self.ended_ns = False, now_ns
        if self._uncounted and self.parked and self.parked_bytes:
            self.parks, self._uncounted = self.parks + 1, False
        if not self.away and Place.HOST in self.pages.each(AccountWord.PLACE) and self.reason:
            self.order(self.reason, now_ns)  # the device had no room after all
        elif not self.away:
            self.reason = None
        return True

    @property
    def _is_on_the_host(self) -> bool:
        places = set(self.pages.each(AccountWord.PLACE))
        return self.connected and places == {Place.HOST} and not self.pages.total(AccountWord.RESIDENT)

    @property
    def _usual_patience_ns(self) -> int:
        return _PATIENCE_NS + _PATIENCE_IN_MOVES * move_ns(min(self.movable_bytes, self._host_bytes))
