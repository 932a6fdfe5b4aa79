"""Times a side task's work past the end of its grants."""

from collections.abc import Callable

from freeride.pages import ReportWord
from freeride_sidecar.harvest.freezer import Freezer

# Passed to each call: keeping it would be a cycle, and an ended task's pages would await the collector.
Report = Callable[[ReportWord], int]


class Overruns:
    """Keeps two clocks, since the task may write anything on its report page.

    One times a single step or launch that outlasts its grant. The other adds up how long a launch gate that
    calls itself busy has kept the task thawed without a grant, and only an idle gate resets it.
    """

    def __init__(self, freezer: Freezer) -> None:
        self.count = 0  # of the grants whose work went on after their bubble too
        self._freezer = freezer
        self._late: tuple[int, tuple[int, int]] | None = None  # since when, and its progress then
        self._counted = False
        self._draining_ns = self._draining_since_ns = 0

    def on_grant(self, now_ns: int, open_ended: bool) -> None:
        self._counted = open_ended  # such a grant always ends with work in flight
        if self._draining_since_ns:
            self._draining_ns += now_ns - self._draining_since_ns
            self._draining_since_ns = 0

    def on_busy_at_deadline(self, now_ns: int, report: Report) -> None:
        self._late = self._late or (self._freezer.thawed_clock_ns(now_ns), _progress(report))

    def between_grants(self, now_ns: int, *, disturbs: bool, draining: bool) -> None:
        """`disturbs` says that it is busy while the trainer computes."""
        if self._late and disturbs and not self._counted:
            self._counted = True
            self.count += 1
        if draining:
            self._draining_since_ns = self._draining_since_ns or now_ns
        else:
            self._draining_ns = self._draining_since_ns = 0

    def longest_ns(self, now_ns: int, report: Report) -> int:
        """How long it has gone on with work that should have ended with an earlier grant."""
        busy, since_ns = report(ReportWord.BUSY), self._draining_since_ns
        draining_ns = self._draining_ns + now_ns - since_ns if busy and since_ns else 0
        if self._late and busy and _progress(report) == self._late[1]:
            return max(self._freezer.thawed_clock_ns(now_ns) - self._late[0], draining_ns)
        self._late = None
        return draining_ns


def _progress(report: Report) -> tuple[int, int]:
    # A launch gate's worked time grows even while one kernel runs.
    return report(ReportWord.ENDED_NS) or report(ReportWord.WORKED_NS), report(ReportWord.RESUMED_NS)
