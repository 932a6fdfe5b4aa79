"""What memory a device offers."""

from dataclasses import dataclass, replace

from freeride_sidecar.model import Harvest

# An offer is rounded down to this, so that it does not change with every small allocation.
_STEP_BYTES = 128 << 20
RETURN_PATIENCE_NS = 3_000_000_000  # for the driver to take back an ended task's memory
_MPS_SERVER_BYTES = 128 << 20


@dataclass(frozen=True)
class Memory:
    """How one device's memory is taken."""

    total_bytes: int
    used_bytes: int = 0
    trainer_peak_bytes: int = 0
    other_bytes: int = 0  # the driver's, and that of processes whose pids we cannot match
    trainer_bytes: int = 0  # now

    @property
    def free_bytes(self) -> int:
        return self.total_bytes - self.used_bytes

    def spare_bytes(self, harvest: Harvest, trainer_bytes: int | None = None) -> int:
        """Beside the trainer's peak, or beside that much of the trainer's."""
        trainer_bytes = self.trainer_peak_bytes if trainer_bytes is None else trainer_bytes
        kept_bytes = max(harvest.trainer_memory_bytes, trainer_bytes) + self.other_bytes
        return self.total_bytes - kept_bytes - harvest.headroom_bytes

    def offer_bytes(
        self, harvest: Harvest, trainer_bytes: int | None = None, most_bytes: int = 1 << 62
    ) -> int:
        return min(max(self.spare_bytes(harvest, trainer_bytes), 0), most_bytes) // _STEP_BYTES * _STEP_BYTES


class MemoryTracker:
    """Follows a device's memory from one reading to the next."""

    def __init__(self, total_bytes: int) -> None:
        self.memory = Memory(total_bytes)
        self.given_back = True  # what ended side tasks held
        self._occupied_ns: int | None = None

    def forget_trainer(self) -> None:
        self.memory = replace(self.memory, trainer_peak_bytes=0)

    def recall(self, trainer_peak_bytes: int, other_bytes: int) -> None:
        """What an earlier sidecar saw, or an observer has asked for: a reading may show it too late."""
        known = self.memory
        self.memory = replace(
            known,
            trainer_peak_bytes=max(known.trainer_peak_bytes, trainer_peak_bytes),
            other_bytes=max(known.other_bytes, other_bytes),
        )

    def read(
        self,
        used_bytes: int,
        trainer_bytes: int | None,
        now_ns: int,
        *,
        clear: bool,
        exclusive: bool,
        side_bytes: int = 0,
    ) -> None:
        """`trainer_bytes` is None while no trainer signals; `clear` says that no side task is present."""
        known, rest_bytes = self.memory, max(used_bytes - (trainer_bytes or 0), 0)
        self._occupied_ns = self._occupied_ns if clear else now_ns
        long_clear = self._occupied_ns is None or now_ns - self._occupied_ns > RETURN_PATIENCE_NS
        self.given_back = long_clear or rest_bytes - side_bytes < known.other_bytes + _MPS_SERVER_BYTES
        self.memory = Memory(
            known.total_bytes,
            used_bytes,
            # What it takes inside exclusive() it has already asked room for.
            max(known.trainer_peak_bytes, 0 if exclusive else trainer_bytes or 0),
            # Only on a device that has long been clear is it certain that none of the rest is a side task's.
            rest_bytes if long_clear and trainer_bytes is not None else known.other_bytes,
            trainer_bytes or 0,
        )


def size(amount_bytes: int) -> str:
    mebibytes = max(amount_bytes, 0) / (1 << 20)
    return f"{mebibytes:.0f}Mi" if mebibytes < 1024 else f"{mebibytes / 1024:.1f}Gi"
