"""The decisions to park, to lend and to answer a trainer that has run out."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freeride_api.states import EvictionReason
from freeride_sidecar.model import Eviction, Harvest
from freeride_sidecar.scheduling import parking
from freeride_sidecar.scheduling.lulls import Lull, Lulls, Outlook, move_ns
from freeride_sidecar.scheduling.memory import Memory
from freeride_sidecar.scheduling.parking import Candidate, Terms, plan
from freeride_sidecar.scheduling.recalls import Recall, Step, next_step

GIB, SECOND, READING = 1 << 30, 10**9, 50_000_000
TOTAL, PEAK, WEIGHTS = 80 * GIB, 72 * GIB, 4 * GIB
HARVEST = Harvest(max_slowdown=0.01, headroom_bytes=2 * GIB)
PARKED = Eviction(EvictionReason.OFFER_SHRANK, "")


def task(owner, gibibytes, parked=False, **fields):
    held_bytes = (gibibytes - 1) * GIB
    made = Candidate(owner, 0, gibibytes * GIB, held_bytes, held_bytes * (not parked), GIB // 2)
    return replace(made, parked=PARKED if parked else None, **fields)


def memory(trainer_bytes, tasks, peak_bytes=PEAK):
    used_bytes = trainer_bytes + sum(each.resident_bytes + each.residue_bytes for each in tasks)
    return Memory(TOTAL, used_bytes, peak_bytes, 0, trainer_bytes)


def lend(waits_seconds):
    """For each wait, the seconds that a task of 16Gi had in it, and whether the trainer met it at its end."""
    lulls, now_ns, borrower, moved_ns, results = Lulls(TOTAL), 0, task("a", 17, parked=True), 0, []
    for wait_seconds in waits_seconds:
        worked_ns = 0
        for trainer_bytes, seconds in ((PEAK, 5), (WEIGHTS, wait_seconds)):
            for _ in range(int(seconds * SECOND) // READING):
                lulls.see(trainer_bytes, now_ns := now_ns + READING)
                seen = memory(trainer_bytes, [borrower])
                terms = Terms(seen, HARVEST, 0, lulls.outlook, trainer_bytes < PEAK, moving=now_ns < moved_ns)
                if (parked := bool(plan(terms, [borrower])["a"])) == borrower.here:
                    borrower, moved_ns = task("a", 17, parked), now_ns + move_ns(16 * GIB)
                worked_ns += READING * (borrower.here and now_ns >= moved_ns)
        results.append((worked_ns / SECOND, borrower.here or now_ns < moved_ns))
    return results


def test_once_a_wait_is_known_most_of_it_is_lent_and_the_task_has_gone_before_it_ends():
    first, *later = lend([30] * 4)
    assert first == (0, False)
    assert all(seconds >= 28 and not met for seconds, met in later)


def test_a_wait_that_is_too_short_to_pay_for_the_moves_is_not_lent():
    assert lend([3] * 6) == [(0, False)] * 6


def test_a_wait_that_ends_early_is_met_once_and_then_bounds_the_loans():
    _, early, later = lend([30, 20, 30])
    assert early[1] and not later[1]
    assert 18 <= later[0] < 20


def test_an_unknown_wait_is_lent_once_the_budget_on_its_length_pays_for_both_moves():
    ((seconds, _),) = lend([120])
    assert seconds == pytest.approx(120 - 2 * move_ns(16 * GIB) / SECOND / HARVEST.max_slowdown, abs=1)


def test_a_borrower_whose_host_memory_is_not_ready_is_parked_in_time_to_pin_it():
    outlook = Outlook(Lull(25 * SECOND, WEIGHTS, PEAK), (Lull(30 * SECOND, WEIGHTS, PEAK),))
    for unpinned_bytes, goes in ((0, False), (12 * GIB, True)):
        tasks = [task("a", 17, unpinned_bytes=unpinned_bytes)]
        assert bool(plan(Terms(memory(WEIGHTS, tasks), HARVEST, 0, outlook, True), tasks)["a"]) is goes


@pytest.mark.parametrize(("observed", "may_lend"), [(False, True), (True, False)])
def test_nothing_is_lent_without_an_observer_or_while_the_budget_is_in_debt(observed, may_lend):
    tasks, outlook = [task("a", 17, parked=True)], Outlook(Lull(3600 * SECOND, WEIGHTS, PEAK))
    assert plan(Terms(memory(WEIGHTS, tasks), HARVEST, 0, outlook if observed else None, may_lend), tasks)[
        "a"
    ]


def test_equals_take_turns_and_a_higher_priority_gives_none():
    def stays(age_ns, priority):
        tasks = [task("a", 5, age_ns=age_ns, priority=priority), task("b", 5, parked=True, age_ns=age_ns)]
        return plan(Terms(memory(PEAK, tasks), HARVEST), tasks)["a"] is None

    assert stays(parking.TURN_NS - 1, 0) and stays(10 * parking.TURN_NS, 1)
    assert not stays(parking.TURN_NS + 1, 0)


@given(
    st.lists(st.tuples(st.integers(2, 40), st.booleans(), st.integers(0, 2), st.booleans()), max_size=4),
    st.integers(1, 78),
    st.booleans(),
)
def test_tasks_come_back_one_at_a_time_into_free_memory_and_never_against_a_hold(shapes, trainer, moving):
    tasks = [
        task(str(index), size, parked, priority=priority, hold=PARKED if held else None)
        for index, (size, parked, priority, held) in enumerate(shapes)
    ]
    seen = memory(trainer * GIB, tasks, trainer * GIB)
    places = plan(Terms(seen, HARVEST, moving=moving), tasks)

    staying = [each for each in tasks if places[each.owner] is None]
    coming = [each for each in staying if each.parked]
    assert not any(each.hold for each in staying)
    assert len(coming) <= (not moving) and all(each.movable_bytes < seen.free_bytes for each in coming)
    assert sum(each.quota_bytes for each in staying) <= TOTAL - seen.trainer_peak_bytes - GIB


@pytest.mark.parametrize(
    ("changes", "step"),
    [
        ({"can_park": True, "fresh": False}, Step.PARK),
        ({"releasing": True}, Step.WAIT),
        ({"fresh": False}, Step.WAIT),
        ({"released": True}, Step.RETRY),
        ({}, Step.KILL),
        ({"can_kill": False}, Step.GIVE_UP),
        ({"wanted_bytes": 41 * GIB, "can_park": True}, Step.GIVE_UP),  # it would fail alone too
        ({"wanted_bytes": GIB}, Step.RETRY),
        ({"wanted_bytes": GIB, "tries": 3}, Step.GIVE_UP),  # memory is not what it lacks
    ],
)
def test_a_failed_allocation_costs_a_task_its_life_only_if_that_can_help(changes, step):
    seen = Memory(TOTAL, 70 * GIB, 40 * GIB, 0, 40 * GIB)
    recall = Recall(20 * GIB, 0, seen, 30 * GIB, True, False, False, can_park=False, can_kill=True)
    assert next_step(replace(recall, **changes)) is step
