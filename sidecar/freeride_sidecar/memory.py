"""What memory a device offers, and which side tasks must give theirs back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from freeride_sidecar.assignment import Harvest
from freeride_sidecar.snapshot import Eviction, EvictionReason

# An offer is rounded down to this, so that it does not change with every small allocation.
_STEP_BYTES = 128 << 20
_RETURN_PATIENCE_NS = 3_000_000_000  # for the driver to take back an ended task's memory
_MPS_SERVER_BYTES = 128 << 20


@dataclass(frozen=True)
class Holding:
    owner: str
    priority: int
    quota_bytes: int
    used_bytes: int
    leaving: bool = False


@dataclass(frozen=True)
class Memory:
    total_bytes: int
    used_bytes: int = 0
    trainer_peak_bytes: int = 0
    other_bytes: int = 0  # the driver's, and that of processes whose pids we cannot match

    def spare_bytes(self, harvest: Harvest) -> int:
        kept_bytes = max(harvest.trainer_memory_bytes, self.trainer_peak_bytes) + self.other_bytes
        return self.total_bytes - kept_bytes - harvest.headroom_bytes

    def offer_bytes(self, harvest: Harvest) -> int:
        return max(self.spare_bytes(harvest), 0) // _STEP_BYTES * _STEP_BYTES


class Gauge:
    """Follows a device's memory from one reading to the next."""

    def __init__(self, total_bytes: int) -> None:
        self.memory = Memory(total_bytes)
        self.given_back = True  # what side tasks held
        self._occupied_ns: int | None = None

    def forget_trainer(self) -> None:
        self.memory = replace(self.memory, trainer_peak_bytes=0)

    def recall(self, trainer_peak_bytes: int, other_bytes: int) -> None:
        """What an earlier sidecar saw, which this one may not see again before it is too late."""
        known = self.memory
        self.memory = replace(
            known,
            trainer_peak_bytes=max(known.trainer_peak_bytes, trainer_peak_bytes),
            other_bytes=max(known.other_bytes, other_bytes),
        )

    def read(
        self, used_bytes: int, trainer_bytes: int | None, now_ns: int, *, clear: bool, exclusive: bool
    ) -> None:
        """`trainer_bytes` is None while no trainer signals; `clear` says that no side task is present."""
        known, rest_bytes = self.memory, max(used_bytes - (trainer_bytes or 0), 0)
        self._occupied_ns = self._occupied_ns if clear else now_ns
        long_clear = self._occupied_ns is None or now_ns - self._occupied_ns > _RETURN_PATIENCE_NS
        self.given_back = long_clear or rest_bytes < known.other_bytes + _MPS_SERVER_BYTES
        self.memory = Memory(
            known.total_bytes,
            used_bytes,
            # What it takes inside exclusive() it has already asked room for.
            max(known.trainer_peak_bytes, 0 if exclusive else trainer_bytes or 0),
            # Only on a device that has long been clear is it certain that none of the rest is a side task's.
            rest_bytes if long_clear and trainer_bytes is not None else known.other_bytes,
        )


def size(amount_bytes: int) -> str:
    mebibytes = max(amount_bytes, 0) / (1 << 20)
    return f"{mebibytes:.0f}Mi" if mebibytes < 1024 else f"{mebibytes / 1024:.1f}Gi"


def evictions(memory: Memory, harvest: Harvest, holdings: Sequence[Holding]) -> dict[str, Eviction]:
    """By owner. `holdings` are in order of arrival; the lowest priority goes first, then the newest."""
    found = {
        each.owner: Eviction(
            EvictionReason.QUOTA_EXCEEDED,
            f"it uses {size(each.used_bytes)} of a quota of {size(each.quota_bytes)}; raise gpuMemory",
        )
        for each in holdings
        if each.used_bytes > each.quota_bytes
    }
    # A quarter of the headroom is slack, so that a task given a whole offer survives the trainer's ripples.
    slack_bytes = harvest.headroom_bytes // 4
    free_bytes = memory.total_bytes - memory.used_bytes
    short_bytes = harvest.headroom_bytes - slack_bytes - free_bytes
    short_bytes -= sum(each.used_bytes for each in holdings if each.owner in found)
    staying = [each for each in holdings if each.owner not in found]
    excess_bytes = sum(each.quota_bytes for each in staying if not each.leaving)
    excess_bytes -= memory.spare_bytes(harvest) + slack_bytes

    staying.reverse()
    for each in sorted(staying, key=lambda each: (not each.leaving, each.priority)):
        if short_bytes > 0:
            message = f"only {size(free_bytes)} was free, of a headroom of {size(harvest.headroom_bytes)}"
            found[each.owner] = Eviction(EvictionReason.MEMORY_PRESSURE, message)
        elif excess_bytes > 0 and not each.leaving:
            offer = size(memory.offer_bytes(harvest))
            message = f"its quota is {size(each.quota_bytes)}, and the device now offers {offer} in all"
            found[each.owner] = Eviction(EvictionReason.OFFER_SHRANK, message)
        short_bytes -= each.used_bytes
        excess_bytes -= 0 if each.leaving else each.quota_bytes
    return found
