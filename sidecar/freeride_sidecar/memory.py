"""What memory a device offers, and which side tasks must give theirs back."""

from collections.abc import Sequence
from dataclasses import dataclass

from freeride_sidecar.assignment import Harvest
from freeride_sidecar.snapshot import Eviction, EvictionReason

# An offer is rounded down to this, so that it does not change with every small allocation.
_STEP_BYTES = 128 << 20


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
