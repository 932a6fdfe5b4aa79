"""Measures how late side work makes the trainer, each time that it stops waiting."""

from freeride.pages import ReportWord
from freeride_api.states import Gate
from freeride_sidecar.harvest.suspension import Suspension
from freeride_sidecar.scheduling.arbiter import Arbiter, Tuning
from freeride_sidecar.scheduling.grants import Grant
from freeride_sidecar.scheduling.wake_ups import NEVER


def _queued_ns(suspension: Suspension) -> int:
    """How long its last work would have taken alone. Only a launch gate says, and an older one does not."""
    queued_ns = suspension.gates.total(Gate.LAUNCH, ReportWord.QUEUED_NS)
    return queued_ns if suspension.gate is Gate.LAUNCH and queued_ns > 0 else NEVER


class Lateness:
    """Follows the task that last had the device until its work has left it, and charges for that."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._last: tuple[Suspension, Grant] | None = None
        self._woke_ns: int | None = None

    def on_grant(self, suspension: Suspension, grant: Grant) -> None:
        self._last = suspension, grant

    def settle(self, arbiter: Arbiter, now_ns: int, polled: bool) -> None:
        """Call it after withdrawing a grant and before making one. `polled` markers are seen late."""
        if self._last is None or (arbiter.in_bubble and self._woke_ns is None):
            return
        suspension, grant = self._last
        woke_ns = self._woke_ns = self._woke_ns or arbiter.woke_ns
        if suspension.draining and not arbiter.in_bubble:
            return
        late_ns = self._late_ns(suspension, grant, woke_ns, now_ns)
        arbiter.charge(late_ns, polled, _queued_ns(suspension))
        self._last = self._woke_ns = None

    def _late_ns(self, suspension: Suspension, grant: Grant, woke_ns: int, now_ns: int) -> int:
        """On a GPU only a launch gate sees its work end. The others are frozen first: theirs is a guess."""
        if suspension.may_span:  # until it was frozen it shared the core, and had half of it at most
            return 0 if suspension.sleeps else max(min(now_ns, grant.deadline_ns) - woke_ns, 0) // 2
        if suspension.gate is Gate.FREEZER:
            return self._tuning.in_flight_ns if woke_ns < grant.deadline_ns else 0
        busy = suspension.report(ReportWord.BUSY)
        if suspension.gate is Gate.STEP:
            return (suspension.report(ReportWord.STEP_NS) // 2 or self._tuning.in_flight_ns) if busy else 0
        ended_ns = now_ns if busy else suspension.report(ReportWord.ENDED_NS)
        if not ended_ns and woke_ns < grant.deadline_ns:  # an older gate does not say
            ended_ns = now_ns
        return max(min(ended_ns, now_ns) - woke_ns, 0)
