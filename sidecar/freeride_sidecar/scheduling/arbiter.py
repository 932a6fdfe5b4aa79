"""The arbiter of one device: who may use it, and until when. Pure logic; the caller supplies the time."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from freeride.pages import Event
from freeride_api.states import Unharvested
from freeride_sidecar.scheduling.accounts import Accounts
from freeride_sidecar.scheduling.guard import Guard
from freeride_sidecar.scheduling.predictor import MAX_WAITS
from freeride_sidecar.scheduling.stage import Marker, Stage


@dataclass(frozen=True)
class Tuning:
    """The arbiter's margins and limits."""

    margin_ns: int = 500_000  # a grant ends this long before its bubble is expected to
    min_grant_ns: int = 1_000_000
    in_flight_ns: int = 8_000_000
    # How long before its peer is expected a deferred receive is posted; None never defers. The trainer's
    # thread wakes cold, and needs this long to post it and queue the work that follows.
    deferral_lead_ns: int | None = 2_500_000
    # Freezing does not stop queued kernels, so a task without a gate gets only this part of a bubble.
    ungated_part: float = 0.5
    # Iterations to leave without side tasks, beside the guard's own: a benchmark's baseline.
    withheld: Callable[[int], bool] = lambda _: False
    # No trainer will come, and a side task may have the device all the time: for profiling.
    unshared: bool = False
    # Added to the margin on a GPU, whose bubbles are seen to end after the trainer's input is there.
    gpu_margin_ns: int = 1_000_000


@dataclass(frozen=True, slots=True)
class Claim:
    """A side task's wish for the device."""

    owner: str
    priority: int = 0
    need_ns: int = 0  # a shorter grant is of no use to it
    stops_late: bool = False
    leaving: bool = False  # it is checkpointing, and holds memory until it has


@dataclass(frozen=True, slots=True)
class Grant:
    """One side task's leave to use the device until a deadline."""

    owner: str
    opened_ns: int  # when its bubble opened
    deadline_ns: int


class Arbiter:
    """Follows a device's stages through their markers, and gives each bubble to one claim."""

    def __init__(self, tuning: Tuning, budget: float) -> None:
        self.guard = Guard(budget)
        self.accounts = Accounts()
        self.stages: dict[Hashable, Stage] = {}
        self.longest_grant_ns = 0  # under the present ration
        self.longest_bubble_ns = 0
        self._tuning = tuning
        self._bubble: Marker | None = None  # the marker that opened it
        self._grant: Grant | None = None
        self._decided = False
        self._cause = Unharvested.TOO_SHORT
        self._harvested = self._harvests_now = False
        self._served_ns: dict[str, int] = {}
        self._longest_ns = 0  # in this iteration
        self.next_bubble_ns: int | None = None  # when one worth a grant is likely to open
        self._closed: tuple[int, int] | None = None  # the last bubble's key and end
        self._gaps_ns: dict[int, int] = {}  # by key: from its end to the next, where that is worth a grant

    @property
    def warm(self) -> bool:
        return bool(self.stages) and all(stage.warm for stage in self.stages.values())

    @property
    def in_bubble(self) -> bool:
        return self._bubble is not None

    def join(self, rank: Hashable, now_ns: int) -> None:
        self.stages[rank] = Stage()
        self._close_bubble(now_ns)

    def leave(self, rank: Hashable, now_ns: int) -> None:
        del self.stages[rank]
        self._close_bubble(now_ns)

    def lose_track(self, rank: Hashable, now_ns: int) -> None:
        self.stages[rank].lose_track()
        self._close_bubble(now_ns)

    def mark(self, rank: Hashable, marker: Marker) -> None:
        stage = self.stages[rank]
        iteration = stage.mark(marker)
        if marker.event is not Event.END_ITERATION:
            self._close_bubble(marker.at_ns)
            if all(each.wait is not None for each in self.stages.values()):
                self._open_bubble(marker)
        elif stage is self._first_stage():
            if iteration is not None:
                self.guard.observe(iteration, self._harvested)
            self.accounts.end_iteration(None if iteration is None else iteration.total_ns)
            self.longest_bubble_ns = self._longest_ns
            self.longest_grant_ns = max(self._usable_ns(self.longest_bubble_ns) - self._margin_ns(stage), 0)
            self._harvested, self._longest_ns = False, 0
            self._harvests_now = self.harvests(stage.iteration)

    def decide(self, now_ns: int, claims: Sequence[Claim]) -> Grant | None:
        """The grant in force. A bubble has at most one, made as it opens."""
        if self._bubble is not None and not self._decided:
            self._decided = True
            self._grant = self._make_grant(self._bubble, now_ns, claims)
        grant = self._grant
        if grant is not None and (now_ns >= grant.deadline_ns or all(c.owner != grant.owner for c in claims)):
            self._grant = None
        return self._grant

    def harvests(self, iteration: int) -> bool:
        return not self.guard.rests(iteration) and not self._tuning.withheld(iteration)

    def deferrals(self) -> dict[int, int]:
        """How long to defer each wait that allows it, by key: only for a rank that has its GPU alone."""
        lead_ns = self._tuning.deferral_lead_ns
        if lead_ns is None or len(self.stages) != 1 or not self.warm:
            return {}
        stage = self._first_stage()
        expected = stage.predictor.expectations()
        lengths = {key: self._usable_ns(expected.get(key, 0)) - lead_ns for key in stage.deferrable}
        return {key: ns if ns >= self._tuning.min_grant_ns else 0 for key, ns in lengths.items()}

    def _make_grant(self, bubble: Marker, now_ns: int, claims: Sequence[Claim]) -> Grant | None:
        end_ns = self._expected_end_ns()
        self._cause = Unharvested.OVERHEAD if claims else Unharvested.NO_TASK
        harvests = self._harvests_now
        claims = [claim for claim in claims if harvests or claim.leaving]
        if end_ns is None or not claims or not self.warm:
            return None
        self._harvested = True
        usable_ns = self._usable_ns(end_ns - bubble.at_ns) - self._tuning.margin_ns
        if bubble.deferred_ns:  # from then on the GPU is shared with the trainer's spinning receive
            usable_ns = min(usable_ns, bubble.deferred_ns)

        def deadline_ns(claim: Claim) -> int:
            return bubble.at_ns + int(usable_ns * (self._tuning.ungated_part if claim.stops_late else 1))

        fitting = [c for c in claims if deadline_ns(c) - now_ns >= max(c.need_ns, self._tuning.min_grant_ns)]
        if not fitting:
            self._cause = Unharvested.TOO_SHORT
            return None
        # A newcomer starts level with the others, not with a claim to all that they have had.
        level_ns = min((self._served_ns[c.owner] for c in claims if c.owner in self._served_ns), default=0)
        self._served_ns = {claim.owner: self._served_ns.get(claim.owner, level_ns) for claim in claims}
        chosen = min(fitting, key=lambda c: (not c.leaving, -c.priority, self._served_ns[c.owner]))
        self._served_ns[chosen.owner] += deadline_ns(chosen) - now_ns
        return Grant(chosen.owner, bubble.at_ns, deadline_ns(chosen))

    def _usable_ns(self, expected_ns: int) -> int:
        return int(expected_ns * self.guard.part)

    def _margin_ns(self, stage: Stage) -> int:
        lead_ns = self._tuning.deferral_lead_ns if stage.deferrable else None
        return max(self._tuning.margin_ns, lead_ns or 0)

    def _expected_end_ns(self) -> int | None:
        ends = [stage.expected_end_ns for stage in self.stages.values()]
        return None if None in ends else min(end for end in ends if end is not None)

    def _first_stage(self) -> Stage:
        return next(iter(self.stages.values()))

    def _open_bubble(self, marker: Marker) -> None:
        expected_ns = (self._expected_end_ns() or marker.at_ns) - marker.at_ns
        self._bubble, self.next_bubble_ns = marker, None
        self._longest_ns = max(self._longest_ns, expected_ns)
        if self._closed is not None:
            key, closed_ns = self._closed
            self._gaps_ns.pop(key, None)
            if expected_ns > self._tuning.min_grant_ns and len(self._gaps_ns) < MAX_WAITS:
                self._gaps_ns[key] = marker.at_ns - closed_ns

    def _close_bubble(self, now_ns: int) -> None:
        if self._bubble is not None:
            self._closed = (self._bubble.key, now_ns)
            gap_ns = self._gaps_ns.get(self._bubble.key)
            self.next_bubble_ns = None if gap_ns is None else now_ns + gap_ns
            self.accounts.add_bubble(
                self._bubble, now_ns, self._cause if self._decided else Unharvested.TOO_SHORT
            )
        self._bubble = self._grant = None
        self._decided = False
