"""The arbiter of one device: who may use it, and until when. Pure logic; the caller supplies the time."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from freeride.pages import Event
from freeride_api.states import Overhead, Unharvested
from freeride_sidecar.scheduling import deferrals
from freeride_sidecar.scheduling.accounts import Accounts, Use
from freeride_sidecar.scheduling.bubble import Bubble
from freeride_sidecar.scheduling.grants import Claim, Grant
from freeride_sidecar.scheduling.guard import Guard
from freeride_sidecar.scheduling.predictor import MAX_WAITS, Predictor
from freeride_sidecar.scheduling.ranks import Ranks
from freeride_sidecar.scheduling.shares import Shares
from freeride_sidecar.scheduling.stage import Iteration, Marker
from freeride_sidecar.scheduling.wake_ups import NEVER

_REMAINDER_KEYS = 1 << 33  # under which is learned what inferred waits last beyond the inference
_WORTH = 4  # an open-ended grant must promise this many times the delay of the wake-up that ends it
_OUTRANKED = 2  # side work costs a trainer that outranks it up to half of their overlap
# Beside a spinning receive a task has half its speed, and the budget is better kept for deferrals.
_BESIDE_A_RECEIVE = 4
_RENEWALS = 4  # in a lease
_LONGEST_UNBOOKED_NS = 1_000_000_000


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
    # Iterations to leave without side tasks, beside the guard's own: a benchmark's baseline. For a trainer
    # that has none, it is asked about iteration 0 at every decision.
    withheld: Callable[[int], bool] = lambda _: False
    # No trainer will come, and a side task may have the device all the time: for profiling.
    unshared: bool = False
    # Added to the margin on a GPU, whose bubbles are seen to end 0.4 to 0.9 ms after the trainer's input is
    # there. Side work that ends within 0.75 ms of that input makes it about 0.3 ms later still.
    gpu_margin_ns: int = 1_000_000
    # In a wait that may end at any moment. The trainer wakes to this much, or to one longer piece of work.
    wary_in_flight_ns: int = 1_500_000
    lease_ns: int = 24_000_000  # how far ahead an open-ended grant reaches, besides its task's next piece
    # How long a trainer without iterations must have computed, with its memory's peak at a standstill.
    warm_up_ns: int = 5_000_000_000
    # As `wary_in_flight_ns`, for a pipeline that outranks side work. Less costs as much: no kernel is cut.
    outranked_in_flight_ns: int = 750_000


class Arbiter:
    """Follows a device's ranks through their markers, and gives each bubble to one claim at a time.

    What is predicted of a bubble is one grant, which ends before the bubble does. The rest, if it is
    worth delaying the trainer for, is an *open-ended* grant: a short lease, renewed until the closing marker.
    """

    def __init__(self, tuning: Tuning, budget: float) -> None:
        self.guard = Guard(budget)
        self.accounts = Accounts()
        self.ranks = Ranks(tuning.warm_up_ns)
        self.longest_grant_ns = 0  # of a predicted bubble, under the present ration
        self.longest_bubble_ns = 0
        self.next_bubble_ns: int | None = None  # when one worth a grant is likely to open
        self.decide_at_ns = NEVER  # when `decide` may answer differently, with no marker
        self.woke_ns = 0  # when the trainer last stopped waiting
        self.shared = False  # the trainer is on the side tasks' MPS server, and outranks them there
        self._tuning = tuning
        self._predictor = Predictor()  # of the device's bubbles, as each stage's is of its own waits
        self._bubble: Bubble | None = None
        self._grant: Grant | None = None
        self._harvested = self._harvests_now = False
        self._shares = Shares()
        self._wake_up_ns = tuning.wary_in_flight_ns  # a running mean
        self._granted_ns = self._transfer_ns = self._in_flight_ns = 0  # of the bubble yet to be charged for
        self._longest_expected_ns = self._longest_ns = 0  # in this iteration
        self._booked_ns = 0  # the accounts reach to here
        self._use: Use | None = None  # of the bubble since then; None while claims wait for a grant
        self._ungated = False  # all of those claims are
        self._closed: tuple[int, int] | None = None  # the last bubble's key and end
        self._gaps_ns: dict[int, int] = {}  # by key: from its end to the next, where that is worth a grant

    @property
    def warm(self) -> bool:
        return self.ranks.warm

    @property
    def in_bubble(self) -> bool:
        return self._bubble is not None

    @property
    def in_idle_bubble(self) -> bool:
        return self._bubble is not None and self._bubble.idle

    def join(self, rank: Hashable, now_ns: int, pid: int = 0, observer: bool = False) -> None:
        self._close_bubble(now_ns)
        self.ranks.join(rank, pid, observer)
        self.accounts.observed = self.ranks.observed

    def leave(self, rank: Hashable, now_ns: int) -> None:
        self._close_bubble(now_ns)
        self.ranks.leave(rank)
        self.accounts.observed = self.ranks.observed
        if self.ranks.observed and self.ranks.waiting:
            self._open_bubble(now_ns)

    def lose_track(self, rank: Hashable, now_ns: int) -> None:
        self._close_bubble(now_ns)
        self.ranks.lose_track(rank)

    def mark(self, rank: Hashable, marker: Marker) -> None:
        stage = self.ranks.stages.get(rank)
        iteration = self.ranks.mark(rank, marker)
        if marker.event is Event.END_ITERATION:
            if stage is not None and stage is self.ranks.first_stage:
                self._end_iteration(iteration, stage.iteration, bool(stage.deferrable))
            return
        if stage is not None and stage.wait is not None and marker.asks:
            stage.defer(
                deferrals.answer_ns(stage, self.guard, marker.key, self._tuning.deferral_lead_ns or 0)
            )
        if stage is not None and stage.overshoot_ns:
            self._charge(stage.overshoot_ns, 2 * stage.overshoot_ns)
            stage.overshoot_ns = 0
        waiting = self.ranks.waiting
        # Inside a hook's wait the observer comes and goes, as when the receive is posted.
        if stage is not None or waiting != self.in_bubble:
            self._close_bubble(marker.at_ns)
            if waiting:
                self._open_bubble(marker.at_ns)

    def advance(self, now_ns: int) -> None:
        """Brings the accounts up to date, which markers alone may not do for minutes."""
        if self._bubble is None or self._use or now_ns - self._booked_ns > _LONGEST_UNBOOKED_NS:
            self._book(now_ns)

    def charge(self, late_ns: int, polled: bool = False, queued_ns: int = NEVER) -> None:
        """Takes the time for which side work went on after the closing marker, and its length alone."""
        hidden_ns = self._transfer_ns // self._divisor  # side work halved the speed of the transfer
        if self.shared:
            # It may go on for long because it waits for the trainer, which costs nothing. But it launched
            # until the marker was seen, so a queue that was not full then cost as much as a full one.
            late_ns = min(late_ns // _OUTRANKED, max(queued_ns, self._in_flight_ns))
        else:  # it also held up the marker
            hidden_ns += self._tuning.gpu_margin_ns
        for stage in self.ranks.stages.values():
            stage.leave_out(late_ns)
        if late_ns and polled:
            late_ns += hidden_ns
        self._charge(late_ns, self._granted_ns)
        self._granted_ns = 0
        if late_ns:
            self._wake_up_ns += (late_ns - self._wake_up_ns) // 8

    def charge_recall(self, waited_ns: int) -> None:
        """Takes the time for which the trainer waited for memory, which says nothing of how grants end."""
        for stage in self.ranks.stages.values():
            stage.leave_out(waited_ns)
        self._charge(waited_ns, NEVER)

    def decide(self, now_ns: int, claims: Sequence[Claim]) -> Grant | None:
        """The grant in force."""
        bubble, grant = self._bubble, self._grant
        if bubble is None:
            return None
        if grant and now_ns < self.decide_at_ns and any(claim.owner == grant.owner for claim in claims):
            return grant
        self.decide_at_ns = NEVER
        closed = self._why_closed(bubble) if claims and self.warm else Unharvested.NO_TASK
        allowed = [claim for claim in claims if not closed or (claim.leaving and self.warm)]
        self._grant = self._choose(bubble, now_ns, allowed) if allowed else None
        use = Overhead.UNUSED if self._grant else None if allowed else closed
        if use is not self._use:
            if self._grant or self._use or bubble.granted:  # or it has been so since the bubble opened
                self._book(now_ns)
            self._use = use
        return self._grant

    def study(self) -> bool:
        """Takes a short step of learning while the trainer computes, and says whether there are more."""
        return self._bubble is None and any(each.inference.study() for each in self.ranks.stages.values())

    def harvests(self, iteration: int) -> bool:
        return not self.guard.rests(iteration) and not self._tuning.withheld(iteration)

    def deferrals(self) -> dict[int, int]:
        """How long to defer each wait that allows it, by key: only for a rank that has its GPU alone."""
        lead_ns, stage = self._tuning.deferral_lead_ns, self.ranks.first_stage
        if lead_ns is None or stage is None or len(self.ranks.stages) != 1 or not self.warm:
            return {}
        return deferrals.advice_ns(stage, self.guard, lead_ns)

    def _charge(self, late_ns: int, granted_ns: int) -> None:
        self.guard.charge(late_ns, granted_ns)
        self.accounts.late_ns += late_ns

    def _why_closed(self, bubble: Bubble) -> Overhead | None:
        """What keeps this bubble from all tasks but those that are leaving."""
        if self._withheld or (self.ranks.stages and not self._harvests_now):
            return Overhead.REST
        return Overhead.RATION if bubble.idle and self.guard.patience_ns >= NEVER else None

    @property
    def _divisor(self) -> int:
        """How long side work must go on beside the trainer, over what that costs it."""
        return _OUTRANKED if self.shared else 1

    @property
    def _withheld(self) -> bool:
        stage = self.ranks.first_stage
        return self._tuning.withheld(stage.iteration if stage else 0)

    @property
    def _patience_ns(self) -> int:
        """While the guard rations, a wake-up is paid for with rests, and must gain as much as those lose."""
        guard, rests_ns = self.guard, 0.0
        if self.ranks.stages and guard.ration < 1:
            rests_ns = min(self._wake_up_ns / max(guard.budget, 1e-6) / 2, NEVER)
        return max(guard.patience_ns, int(rests_ns))

    def _choose(self, bubble: Bubble, now_ns: int, claims: Sequence[Claim]) -> Grant | None:
        self._harvested = True
        self._ungated = all(claim.stops_late for claim in claims)
        offers = [(claim, grant) for claim in claims if (grant := self._offer(bubble, claim, now_ns))]
        if not offers:
            return None
        self._shares.follow(claims)
        holder = self._grant.owner if self._grant else None
        claim, grant = min(offers, key=lambda offer: self._shares.rank(offer[0], holder))
        if grant.open_ended:
            self.decide_at_ns = now_ns + self._tuning.lease_ns // _RENEWALS
        else:
            self.decide_at_ns = grant.deadline_ns
            bubble.rationed_ns = bubble.expected_ns - self._usable_ns(bubble.expected_ns)
        self._shares.serve(claim, self.decide_at_ns - now_ns)
        self._granted_ns += self.decide_at_ns - now_ns
        self._transfer_ns, self._in_flight_ns = bubble.transfer_ns, grant.in_flight_ns
        bubble.granted = True
        for stage in self.ranks.stages.values():
            stage.granted = True
        return grant

    def _offer(self, bubble: Bubble, claim: Claim, now_ns: int) -> Grant | None:
        """The grant that this claim could have now. Without one, it arranges to be asked again."""
        tuning, opened_ns = self._tuning, bubble.opening.at_ns
        # A trainer that reads a result is idle for a moment. The predictor is not told of such gaps.
        earliest_ns = opened_ns + tuning.min_grant_ns * bubble.idle
        if bubble.idle and now_ns < earliest_ns:
            self.decide_at_ns = earliest_ns
            return None
        predicted_ns = bubble.predicted_ns(self.guard.part, tuning.margin_ns)
        if not claim.stops_late:
            piece_ns, start_ns = self._open_ended_start(bubble, claim, predicted_ns)
            if now_ns >= opened_ns + start_ns:
                deadline_ns = now_ns + tuning.lease_ns + piece_ns * 3 // 2
                since_ns = now_ns if bubble.granted or self._use else max(opened_ns + start_ns, earliest_ns)
                in_flight_ns = self._open_ended_in_flight_ns(bubble, opened_ns + predicted_ns - now_ns)
                return Grant(claim.owner, since_ns, deadline_ns, in_flight_ns, open_ended=True)
            self.decide_at_ns = min(self.decide_at_ns, opened_ns + start_ns)
        part = tuning.ungated_part if claim.stops_late else 1
        deadline_ns = opened_ns + int(predicted_ns * part)
        if bubble.granted or deadline_ns - now_ns < max(claim.need_ns, tuning.min_grant_ns):
            return None
        in_flight_ns = tuning.in_flight_ns if bubble.steady else tuning.wary_in_flight_ns
        return Grant(claim.owner, now_ns if self._use else earliest_ns, deadline_ns, in_flight_ns)

    def _open_ended_in_flight_ns(self, bubble: Bubble, predicted_left_ns: int) -> int:
        """An uneven pipeline wakes often, and the budget pays for more of those if each costs less."""
        may_end = predicted_left_ns < self._tuning.lease_ns // _RENEWALS
        if self.shared and may_end and not bubble.idle:
            return self._tuning.outranked_in_flight_ns
        return self._tuning.wary_in_flight_ns

    def _open_ended_start(self, bubble: Bubble, claim: Claim, predicted_ns: int) -> tuple[int, int]:
        known = bubble.starts.get(claim.owner)
        if known is not None and claim.piece_ns <= known[0] and not claim.leaving:
            return known
        piece_ns = max(claim.piece_ns, known[0] if known else 0)
        patience_ns = 0 if claim.leaving else self._patience_ns
        price_ns = max(_WORTH * max(self._wake_up_ns, piece_ns // self._divisor), patience_ns)
        if bubble.opening.deferrable and not self.shared:
            price_ns *= _BESIDE_A_RECEIVE
        start_ns = bubble.open_ended_start_ns(predicted_ns, self._tuning.min_grant_ns, price_ns)
        bubble.starts[claim.owner] = known = piece_ns, start_ns
        return known

    def _usable_ns(self, expected_ns: int) -> int:
        return int(expected_ns * self.guard.part)

    def _end_iteration(self, iteration: Iteration | None, following: int, defers: bool) -> None:
        if iteration is not None:
            self.guard.observe(iteration, self._harvested, self.shared)
        self.accounts.end_iteration(None if iteration is None else iteration.total_ns)
        margin_ns = max(self._tuning.margin_ns, (self._tuning.deferral_lead_ns or 0) * defers)
        self.longest_grant_ns = max(self._usable_ns(self._longest_expected_ns) - margin_ns, 0)
        self.longest_bubble_ns = self._longest_ns
        self._harvested, self._longest_expected_ns, self._longest_ns = False, 0, 0
        self._harvests_now = self.harvests(following)

    def _open_bubble(self, at_ns: int) -> None:
        opening, idle = self.ranks.opening(at_ns)
        if idle:
            expected_ns = self._predictor.expect(opening.key) or 0
        else:
            expected_ns = max((self.ranks.expected_end_ns() or at_ns) - at_ns, 0)
        inferred = not idle and any(stage.inferred for stage in self.ranks.stages.values())
        key, base_ns = (opening.key + _REMAINDER_KEYS, expected_ns) if inferred else (opening.key, 0)
        lengths_ns = [base_ns + length_ns for length_ns in self._predictor.lengths_ns(key)]
        self._bubble = Bubble(opening, idle, expected_ns, lengths_ns, self.ranks.transfer_ns(), key, base_ns)
        self.next_bubble_ns = None
        self._longest_expected_ns = max(self._longest_expected_ns, expected_ns)
        if self._closed is not None and not idle:
            key, closed_ns = self._closed
            self._gaps_ns.pop(key, None)
            if expected_ns > self._tuning.min_grant_ns and len(self._gaps_ns) < MAX_WAITS:
                self._gaps_ns[key] = at_ns - closed_ns

    def _close_bubble(self, now_ns: int) -> None:
        self._book(now_ns)
        bubble, self._bubble, self._grant, self._use = self._bubble, None, None, None
        self.decide_at_ns = NEVER
        if bubble is None:
            return
        key, length_ns = bubble.opening.key, max(now_ns - bubble.opening.at_ns, 0)
        self.woke_ns, self._longest_ns = now_ns, max(self._longest_ns, length_ns)
        self.accounts.add_bubble(bubble, length_ns)
        # A launch-bound trainer is idle between all of its kernels, which says nothing of its stalls.
        if not bubble.idle or length_ns > self._tuning.min_grant_ns:
            self._predictor.observe(bubble.key, max(length_ns - bubble.base_ns, 0), granted=True)
        if bubble.idle:
            for stage in self.ranks.stages.values():
                stage.leave_out(length_ns)
        else:
            self._closed = (key, now_ns)
        if self._closed is not None and (gap_ns := self._gaps_ns.get(self._closed[0])) is not None:
            self.next_bubble_ns = self._closed[1] + gap_ns

    def _book(self, now_ns: int) -> None:
        """Enters the time since the last entry in the accounts."""
        length_ns, self._booked_ns = max(now_ns - self._booked_ns, 0), max(self._booked_ns, now_ns)
        bubble = self._bubble
        if bubble is not None and self._use:
            self.accounts.add_time(length_ns, self._use)
        elif bubble is not None:
            rationed_ns = min(bubble.rationed_ns, length_ns)
            bubble.rationed_ns -= rationed_ns
            self.accounts.add_time(rationed_ns, Overhead.RATION)
            length_ns -= rationed_ns
            self.accounts.add_time(length_ns, self._why_waiting(bubble, length_ns))
        elif self.ranks:
            self.accounts.add_time(length_ns, None)
            self.ranks.compute(length_ns)
            if not self._withheld:  # or a benchmark's harvests could spend what its baselines earned
                self.guard.earn(length_ns)

    def _why_waiting(self, bubble: Bubble, length_ns: int) -> Use:
        """Why claims had no grant for this long."""
        worth_a_wake_up = length_ns > _WORTH * self._wake_up_ns
        if self._ungated and (bubble.granted or worth_a_wake_up):
            return Overhead.UNGATED
        if worth_a_wake_up and self._patience_ns > _WORTH * self._wake_up_ns:
            return Overhead.RATION
        return Overhead.MARGIN if bubble.granted else Unharvested.TOO_SHORT
