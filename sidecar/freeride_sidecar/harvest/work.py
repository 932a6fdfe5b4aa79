"""Counts the time that a side task worked. Only the launch gate tells work from sleep by itself."""

from freeride_api.states import Gate

_TICKS_NS = 20_000_000  # by which the kernel's count of CPU time may lag
_SLEEP_WINDOW_NS, _SLEEP_SHARE = 100_000_000, 0.05  # of grants, and the CPU time that sleep takes in them


class Work:
    """A task's work: what its launch gate reports, or without one, no more than its CPU time in grants."""

    def __init__(self, inherited: bool) -> None:
        self.worked_ns = 0
        self._cpu_ns: int | None = None if inherited else 0
        self._granted_ns = self._unspent_ns = 0
        self._spare_ns = 0  # CPU time of a step that has yet to end, and to be reported
        self.sleeps = False  # in its latest grants, it has hardly used the CPU
        self._window_began = 0, 0  # the granted time and the CPU time then

    def count(self, gate: Gate, reported_ns: int, granted_ns: int, cpu_ns: int | None) -> int:
        """Returns the work since the last call. `granted_ns` and `cpu_ns` are totals."""
        unclaimed_ns, had_ns = granted_ns - self.worked_ns, granted_ns - self._granted_ns + self._unspent_ns
        spent_ns = 0 if cpu_ns is None or self._cpu_ns is None else min(max(cpu_ns - self._cpu_ns, 0), had_ns)
        self._notice_sleep(granted_ns, cpu_ns)
        self._cpu_ns, self._granted_ns = cpu_ns, granted_ns
        self._unspent_ns = min(had_ns - spent_ns, _TICKS_NS)
        spare_ns = self._spare_ns + spent_ns
        by_gate = {Gate.LAUNCH: reported_ns, Gate.STEP: min(reported_ns, spare_ns), Gate.FREEZER: spare_ns}
        worked_ns = min(by_gate[gate], unclaimed_ns)
        self._spare_ns = spare_ns - worked_ns if gate is Gate.STEP else 0
        self.worked_ns += worked_ns
        return worked_ns

    def _notice_sleep(self, granted_ns: int, cpu_ns: int | None) -> None:
        granted_then_ns, cpu_then_ns = self._window_began
        window_ns = granted_ns - granted_then_ns
        if cpu_ns is None:
            self.sleeps = False
        elif window_ns >= _SLEEP_WINDOW_NS:
            # The total falls when a process ends.
            self.sleeps = 0 <= cpu_ns - cpu_then_ns < _SLEEP_SHARE * window_ns
            self._window_began = granted_ns, cpu_ns
