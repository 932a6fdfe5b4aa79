"""Waits of unknown length, and those that only an observer sees."""

import json
import math
import random
from itertools import pairwise
from pathlib import Path

import pytest

from freeride.pages import Event
from freeride_api.states import Overhead, Unharvested, Waits
from freeride_sidecar import model
from freeride_sidecar.harvest.training import Training
from freeride_sidecar.model import Device, Harvest
from freeride_sidecar.scheduling.arbiter import Arbiter, Tuning
from freeride_sidecar.scheduling.bubble import best_start_ns
from freeride_sidecar.scheduling.grants import Claim
from freeride_sidecar.scheduling.stage import Marker
from freeride_sidecar.scheduling.wake_ups import NEVER

MS, GIB = 1_000_000, 1 << 30
ONE = [Claim("a")]
TUNING = Tuning()


class Trainer:
    """One process, with a hook, an observer or both."""

    def __init__(self, *ranks, budget=math.inf, tuning=TUNING):
        self.arbiter, self.now = Arbiter(tuning, budget), 0
        for rank in ranks:
            self.arbiter.join(rank, 0, pid=1, observer=rank == "observer")

    def mark(self, rank, event, key=0):
        self.arbiter.mark(rank, Marker(event, self.now, 0, key, "recv"))

    def compute(self, milliseconds):
        self.now += milliseconds * MS
        self.arbiter.advance(self.now)

    def follow(self, milliseconds, claims=ONE):
        """As the fast loop does. Returns each decision's time from now, in ms, and its grant."""
        began_ns, end_ns, decisions = self.now, self.now + milliseconds * MS, []
        while self.now < end_ns:
            decisions.append(((self.now - began_ns) / MS, self.arbiter.decide(self.now, claims)))
            self.now = min(self.arbiter.decide_at_ns, end_ns)
        return decisions

    def wait(self, rank, milliseconds, claims=ONE, key=0):
        self.compute(100)
        self.mark(rank, Event.OPEN, key)
        decisions = self.follow(milliseconds, claims)
        self.mark(rank, Event.CLOSE)
        assert self.arbiter.decide(self.now, claims) is None
        return decisions

    def iterate(self, milliseconds, claims=ONE):
        decisions = self.wait("hook", milliseconds, claims)
        self.mark("hook", Event.END_ITERATION)
        return decisions


def hooked(*more, **settings):
    trainer = Trainer("hook", *more, **settings)
    for _ in range(4):
        trainer.iterate(50, [])
    return trainer


def observed(budget=math.inf):
    trainer = Trainer("observer", budget=budget)
    trainer.compute(5000)
    return trainer


def first_open_ended(decisions):
    return next((at for at, grant in decisions if grant and grant.open_ended), None)


@pytest.mark.parametrize(
    ("lengths", "start"),
    [
        ([], 1 + 10),  # unknown: it has first to last as long as the price
        ([200, 300, 400], 1),
        ([2, 2, 2, 3, 3, 400], 3),  # let the short ones pass
        ([5, 6, 7], 7 + 10),
    ],
)
def test_it_starts_at_the_age_that_would_have_paid_best(lengths, start):
    assert best_start_ns(lengths, 1, 10) == start


def test_a_steady_wait_that_goes_on_is_harvested_again_once_it_is_clearly_longer():
    trainer = hooked()
    assert first_open_ended(trainer.iterate(53)) is None
    decisions = trainer.iterate(500)
    assert decisions[0][1].in_flight_ns == TUNING.in_flight_ns
    assert decisions[1] == (49.5, None)
    assert 50 < first_open_ended(decisions) < 60
    assert all(grant.in_flight_ns == TUNING.wary_in_flight_ns for _, grant in decisions[2:])


def test_an_open_ended_grant_is_renewed_well_before_it_ends_and_never_reaches_far():
    trainer = observed()
    began_ns = trainer.now + 100 * MS
    left_ms = [(g.deadline_ns - began_ns) / MS - at for at, g in trainer.wait("observer", 3000) if g]
    assert len(left_ms) >= 3000 / 6 - 2
    assert set(left_ms) == {24}


def test_a_new_pattern_is_harvested_and_the_old_one_is_not_forgotten():
    trainer = hooked()
    assert first_open_ended(trainer.wait("hook", 300, key=77)) < 10
    assert not trainer.iterate(50)[0][1].open_ended


def test_a_task_without_a_gate_gets_no_open_ended_grant():
    trainer = observed()
    assert not any(grant for _, grant in trainer.wait("observer", 1000, [Claim("a", stops_late=True)]))
    assert trainer.arbiter.accounts.overhead_seconds()[Overhead.UNGATED] == 1


def test_a_long_piece_of_work_needs_a_longer_wait_and_gets_a_lease_that_holds_it():
    trainer, claims = observed(), [Claim("a", need_ns=60 * MS, piece_ns=60 * MS)]
    assert first_open_ended(trainer.wait("observer", 200, claims)) is None
    at, grant = next(each for each in trainer.wait("observer", 1000, claims) if each[1])
    assert at > 240
    assert grant.deadline_ns - grant.opened_ns > 60 * MS + TUNING.lease_ns


def test_in_one_long_wait_equals_take_turns_and_a_task_that_is_leaving_comes_at_once():
    trainer = observed()
    trainer.mark("observer", Event.OPEN)
    owners = [grant.owner for _, grant in trainer.follow(20_000, [Claim("a"), Claim("b")]) if grant]
    assert owners.count("a") == pytest.approx(owners.count("b"), rel=0.1)
    assert sum(one != other for one, other in pairwise(owners)) < 30
    assert trainer.follow(10, [Claim("a", priority=9), Claim("b", leaving=True)])[-1][1].owner == "b"


def test_once_wake_ups_have_spent_the_budget_only_a_leaving_task_is_granted_until_it_is_earned_back():
    trainer = observed(budget=0.01)
    assert first_open_ended(trainer.wait("observer", 300))
    trainer.arbiter.charge(80 * MS)
    assert trainer.arbiter.guard.patience_ns == NEVER
    assert first_open_ended(trainer.wait("observer", 300)) is None
    assert trainer.arbiter.accounts.overhead_seconds()[Overhead.RATION] == 0.3
    assert first_open_ended(trainer.wait("observer", 300, [Claim("a", leaving=True)])) is not None
    trainer.compute(100_000)
    assert first_open_ended(trainer.wait("observer", 900)) is not None


def charged_ms(late_ms, queued_ms, shared=True, in_flight_us=750):
    """For the end of an open-ended grant."""
    trainer = hooked(tuning=Tuning(outranked_in_flight_ns=in_flight_us * 1000))
    trainer.arbiter.shared = shared
    assert trainer.iterate(500)[-1][1].open_ended
    trainer.arbiter.charge(int(late_ms * MS), polled=True, queued_ns=int(queued_ms * MS))
    return trainer.arbiter.accounts.late_ns / MS


@pytest.mark.parametrize(("queued_ms", "expected_ms"), [(0.1, 0.75), (1, 1), (5, 3), (NEVER, 3)])
def test_a_trainer_that_outranks_side_work_pays_half_of_the_overlap_or_what_may_be_in_flight(
    queued_ms, expected_ms
):
    assert charged_ms(6, queued_ms) == expected_ms
    assert charged_ms(6, queued_ms, shared=False) == 6 + 1


def test_the_charge_covers_what_each_kind_of_wake_up_cost_on_a_gpu():
    recorded = json.loads((Path(__file__).parents[2] / "benchmarks/results/wake-ups.json").read_text())
    turns = [turn for row in recorded["rows"] for turn in row["turns"] if turn["turn"] in (750, 1500)]
    assert len(turns) == 8
    for turn in turns:
        assert charged_ms(turn["late_ms"], 0.1, in_flight_us=turn["turn"]) >= round(turn["cost_ms"], 2)


def test_where_the_trainer_outranks_it_less_is_in_flight_once_the_wait_may_end():
    trainer = Trainer("hook")
    trainer.arbiter.shared = True
    for length_ms in (50, 250, 250, 250):
        trainer.iterate(length_ms, [])
    in_flight_us = {at: grant.in_flight_ns / 1000 for at, grant in trainer.iterate(100) if grant}
    assert {us for at, us in in_flight_us.items() if at < 43} == {1500}
    assert {us for at, us in in_flight_us.items() if at > 43} == {750}


@pytest.mark.parametrize("claims", [ONE, [Claim("a", stops_late=True)], [Claim("a", leaving=True)]])
def test_a_trainer_that_reads_a_result_between_long_waits_is_not_delayed_for_it(claims):
    trainer = observed()
    for _ in range(4):
        decisions = trainer.wait("observer", 3000, claims)
    at, grant = next(each for each in decisions if each[1])
    assert (at, trainer.now - grant.opened_ns) == (1, 2999 * MS)
    assert not any(grant for _, grant in trainer.wait("observer", 0.9, claims))


def test_a_long_kernel_is_worth_a_shorter_wait_where_the_trainer_outranks_it():
    def start_ms(shared):
        trainer = observed()
        trainer.arbiter.shared = shared
        decisions = trainer.wait("observer", 300, [Claim("a", piece_ns=12 * MS)])
        return next(at_ms for at_ms, grant in decisions if grant)

    assert (start_ms(shared=False), start_ms(shared=True)) == (1 + 4 * 12, 1 + 4 * 6)


def test_an_inferred_wait_may_end_early_so_it_has_little_in_flight():
    trainer, draw, grants = Trainer("hook"), random.Random(0), []
    for _ in range(30):
        work_ms = draw.randint(20, 80)
        trainer.compute(work_ms)
        trainer.mark("hook", Event.OPEN)
        grants.append(trainer.follow(3 * work_ms)[0][1])
        trainer.mark("hook", Event.CLOSE)
        trainer.mark("hook", Event.END_ITERATION)
        while trainer.arbiter.study():
            pass
    assert grants[-1].deadline_ns - grants[-1].opened_ns == pytest.approx(3 * work_ms * MS, abs=MS)
    assert grants[-1].in_flight_ns == TUNING.wary_in_flight_ns


def test_without_iterations_it_warms_up_by_computing_while_its_memory_stands_still():
    trainer = Trainer("observer")
    assert not any(grant for _, grant in trainer.wait("observer", 60_000))
    for gibibytes in range(1, 5):
        trainer.compute(4000)
        trainer.arbiter.ranks.see_memory(gibibytes * GIB)
        assert not trainer.arbiter.warm
    trainer.compute(5000)
    trainer.arbiter.ranks.see_memory(9 * GIB)
    assert trainer.arbiter.warm


@pytest.mark.parametrize("waits", Waits)
def test_a_silent_trainer_is_told_to_ask_for_all_waits_only_if_it_has_not(waits):
    training = Training(Device(0, "gpu", "", GIB), unshared=False)
    training.trainer = model.Trainer("trainer", "job", ("gpu",), Harvest(waits=waits))
    assert ("waits: All" in training.message(training.state(warm=False))) == (waits is Waits.PIPELINE)


def test_with_a_hook_it_warms_up_by_iterations_however_long_it_computes():
    trainer = Trainer("hook", "observer")
    trainer.compute(60_000)
    assert not trainer.arbiter.warm


def test_a_process_waits_while_its_hook_or_its_observer_says_so():
    trainer, waiting = hooked("observer"), []
    for rank, event in [
        ("observer", Event.OPEN),
        ("hook", Event.OPEN),
        ("observer", Event.CLOSE),
        ("observer", Event.OPEN),
        ("hook", Event.CLOSE),
        ("observer", Event.CLOSE),
    ]:
        trainer.mark(rank, event)
        waiting.append(trainer.arbiter.in_bubble)
        trainer.follow(20)
    assert waiting == [True] * 5 + [False]
    spans = [(name, (end - start) / MS) for _, name, start, end in trainer.arbiter.accounts.spans]
    assert spans[-3:] == [("idle", 20), ("recv", 60), ("idle", 20)]


def test_another_process_that_computes_keeps_the_device_from_a_bubble():
    trainer = hooked("observer")
    trainer.arbiter.join("other", trainer.now, pid=2, observer=True)
    assert not any(grant for _, grant in trainer.iterate(50))
    trainer.mark("other", Event.OPEN)
    assert trainer.iterate(50)[0][1]


def test_without_iterations_the_accounts_follow_the_clock_even_inside_a_wait():
    trainer = observed()
    for _ in range(25):
        trainer.wait("observer", 10, [])
        trainer.wait("observer", 390, [])
    accounts = trainer.arbiter.accounts
    assert (accounts.training_ns, accounts.bubble_share()) == (20_000 * MS, 0.5)
    assert [(each.kind, each.seconds, each.share) for each in accounts.bubbles()] == [
        ("idle", 0.01, 0.0125),
        ("idle", 0.39, 0.4875),
    ]
    trainer.mark("observer", Event.OPEN)
    trainer.follow(5000, [])
    trainer.arbiter.advance(trainer.now)
    assert accounts.unharvested_seconds()[Unharvested.NO_TASK] == 15
