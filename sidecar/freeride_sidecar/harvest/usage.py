"""What readings have shown of one side task's memory and speed."""

from collections import deque

from freeride.pages import ReportWord
from freeride_sidecar.harvest.suspension import Suspension
from freeride_sidecar.model import LONGEST_READING_GAP_NS, Reading

_SAMPLE_NS = 1_000_000_000


class TaskUsage:
    """The task's memory now and at its peak, and half a minute of its step counts."""

    def __init__(self) -> None:
        self.on_device: frozenset[int] = frozenset()
        self.memory_bytes = self.peak_memory_bytes = 0
        self.unattached_ns = self._read_ns = 0
        self._samples: deque[tuple[int, int, int]] = deque(maxlen=30)

    def read(self, reading: Reading, pids: frozenset[int], suspension: Suspension, now_ns: int) -> None:
        stepping = suspension.gates.progress(ReportWord.STEP_NS)  # or the count is only a checkpoint's
        if stepping and (not self._samples or now_ns - self._samples[-1][0] >= _SAMPLE_NS):
            self._samples.append(
                (now_ns, suspension.gates.progress(ReportWord.STEPS), suspension.harvested_ns)
            )
        if not (reading.error and pids):
            # A process leaves its cgroup well before the driver has taken its memory back.
            self.on_device = (pids | self.on_device).intersection(reading.usage.bytes_by_pid)
            self.memory_bytes = sum(reading.usage.bytes_by_pid[pid] for pid in self.on_device)
            self.peak_memory_bytes = max(self.peak_memory_bytes, self.memory_bytes)
        gap_ns, self._read_ns = min(now_ns - self._read_ns, LONGEST_READING_GAP_NS), now_ns
        self.unattached_ns = self.unattached_ns + gap_ns if pids & reading.outside_quota else 0

    def recent(self) -> tuple[int, ...]:
        """The time, the steps and the harvested time between the oldest sample and the newest."""
        if not self._samples:
            return 0, 0, 0
        return tuple(last - first for first, last in zip(self._samples[0], self._samples[-1], strict=True))
