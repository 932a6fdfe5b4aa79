"""The guard is a statistical control, so these judge means and quantiles. GUARD_SEED draws other runs."""

import math
import os
import random
import statistics
from dataclasses import replace

import pytest

from benchmarks.guard_simulation import (
    REPLAYED,
    SETTLED,
    Stage,
    bench_baselines,
    judge,
    linear,
    power_limit,
    train,
)
from freeride.pages import ReportWord
from freeride_api.states import Gate
from freeride_sidecar.scheduling.evictions import UNASSIGNED
from freeride_sidecar.scheduling.guard import MIN_RATION, REST_LENGTH, REST_PERIOD, Guard, rests
from freeride_sidecar.scheduling.stage import Iteration
from freeride_sidecar.scheduling.start_up import StartUp
from tests.sidecar.simulated import GATES, Gpu
from tests.waiting import until

FIRST_SEED = 1_000_000 + 1000 * int(os.environ.get("GUARD_SEED", "0"))
MS = 1_000_000
ERRATIC = random.Random(FIRST_SEED)
mean = statistics.fmean


def seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


@pytest.mark.parametrize("budget", [0.01, 0.003])
@pytest.mark.parametrize("cost", [linear(0.02), linear(0.04), lambda part: 0.1 * max(part - 0.7, 0)])
@pytest.mark.slow
@pytest.mark.ci
def test_a_costly_task_is_held_within_the_budget_and_not_starved(budget, cost):
    found = judge(budget, Stage(cost, noise=0.002), 600, seeds(5))
    affordable = max(percent for percent in range(101) if cost(percent / 100) <= budget) / 100
    assert found["mean_slowdown"] <= budget
    assert found["worst_slowdown"] <= 1.1 * budget
    assert found["mean_kept"] >= 0.5 * affordable


@pytest.mark.parametrize(("cost", "least_kept"), [(0.04, 0.42), (0.013, 0.8)])
def test_work_at_the_power_limit_soon_gets_shorter_grants_in_place_of_rests(cost, least_kept):
    stage = Stage(power_limit(cost), **REPLAYED, withheld=bench_baselines)
    found = judge(0.01, stage, 78, seeds(30))
    assert found["mean_kept"] >= least_kept
    assert found["mean_slowdown"] <= 0.01


def test_a_cost_that_only_full_grants_have_is_kept_within_the_budget():
    """In this run that cost first passes for a change in the trainer's pace."""
    assert judge(0.003, Stage(lambda part: 0.1 * max(part - 0.7, 0), 0.002), 600, [1_002_001])["over"] == 0


@pytest.mark.parametrize(("budget", "cost"), [(0.01, 0.015), (0.01, 0.012), (0.003, 0.0055)])
@pytest.mark.slow
@pytest.mark.ci
def test_a_new_task_seldom_ends_over_the_budget(budget, cost):
    found = judge(budget, Stage(linear(cost), noise=0.007), 200, seeds(25))
    assert found["over"] <= 2 / 25
    assert found["mean_slowdown"] <= 0.85 * budget
    assert found["mean_kept"] >= 0.38 * budget / cost


@pytest.mark.slow
@pytest.mark.parametrize(
    "noise", [{"noise": 0.0055}, {"noise": 0.007}, REPLAYED], ids=["low", "high", "real"]
)
@pytest.mark.parametrize(("budget", "cost"), [(0.01, 0.015), (0.01, 0.012), (0.003, 0.0055)])
def test_under_one_new_task_in_fifty_ends_over_the_budget(budget, cost, noise):
    assert judge(budget, Stage(linear(cost), **noise), 200, seeds(500))["over"] < 0.02


def test_a_task_that_fits_gives_up_little_more_than_the_jobs_rests():
    assert judge(0.01, Stage(linear(0.005), **REPLAYED), 200, seeds(15))["mean_kept"] >= 0.89


@pytest.mark.parametrize(("budget", "least_kept"), [(0.01, 0.95), (0.003, 0.45)])
def test_a_usual_task_gets_its_share_even_in_a_short_trial(budget, least_kept):
    stage = Stage(linear(0.004), **REPLAYED, withheld=bench_baselines)
    assert judge(budget, stage, 78, seeds(40))["mean_kept"] >= least_kept


def test_a_benchmarks_baselines_do_not_pay_for_its_harvests():
    guard, stage = Guard(0.01), Stage(linear(0.1), 0.002)
    assert mean(train(guard, stage, 16, FIRST_SEED)[1]) > 0.03
    train(guard, replace(stage, withheld=lambda step: True), 200, FIRST_SEED + 1, first=16)
    assert guard.ration == pytest.approx(MIN_RATION)


@pytest.mark.parametrize("paused", range(24))
def test_one_pause_among_the_first_samples_neither_cuts_a_task_nor_excuses_one(paused):
    stage = Stage(linear(0.003), 0.004, pace=lambda number: 1 + 160 / 330 * (number == paused))
    assert mean(train(Guard(0.01), stage, 80, FIRST_SEED)[0][SETTLED:]) > 0.9
    assert mean(train(Guard(0.01), replace(stage, cost=linear(0.03)), 80, FIRST_SEED)[1]) < 0.0115


@pytest.mark.parametrize("start_up", [14, 50])
def test_a_task_is_not_judged_by_its_idle_start_up(start_up):
    found = judge(0.01, Stage(linear(0.02), 0.0055, start_up=start_up), 130, seeds(10))
    assert found["worst_slowdown"] <= 0.01


@pytest.mark.parametrize(
    ("shares", "ends"),
    [
        ([0.9] * 9, []),
        ([0.0] * 9, []),
        ([0.0, 0.05, 0.0, 0.9, 0.95, 0.9], [3]),
        ([0.0, 0.4, 0.0, 0.0, 0.9], [1, 4]),
        ([0.0, *[0.9, 0, 0, 0, 0, 0] * 5], [1]),
    ],
    ids=["at once", "never", "late", "after a burst", "on and off"],
)
def test_start_up_ends_when_far_more_of_the_grants_is_used_than_ever(shares, ends):
    start_up = StartUp()
    totals = [(n * 250 * MS, int(sum(shares[:n]) * 250 * MS)) for n in range(len(shares) + 1)]
    assert [n - 1 for n, each in enumerate(totals) if start_up.ends(*each)] == ends


def test_a_device_measures_its_tasks_again_once_they_begin_to_work(tmp_path):
    gpu, worked_ns = Gpu(tmp_path, 0.01, first=Gate.LAUNCH), 1
    for number in range(70):
        worked_ns += 35 * MS * (number >= 60)
        gpu.scribble(Gate.LAUNCH, ReportWord.WORKED_NS, worked_ns)
        gpu.iterate(40)
        gpu.read()
        if number == 59:
            assert gpu.harvester.arbiter.guard.ration == 1
    assert gpu.harvester.arbiter.guard.ration == 0.5
    gpu.close()


def test_a_cut_that_misleading_first_samples_caused_is_soon_undone():
    stage = Stage(linear(0.005), 0.0055, misleading=0.015)
    runs = [train(Guard(0.01), stage, 150, seed)[0] for seed in seeds(10)]
    assert mean(mean(parts[24:40]) for parts in runs) < 0.7
    assert mean(mean(parts[50:]) for parts in runs) > 0.72


@pytest.mark.parametrize("noise", [0.007, 0.1])
@pytest.mark.parametrize(
    "pace",
    [
        lambda n: 1.0,
        lambda n: 1 + n / 500,
        lambda n: 1.3 if n > 300 else 1.0,
        lambda n: 3.0 if n % 50 == 49 else 1.0,
        lambda n: 3.0 if n % 100 >= 95 else 1.0,
        lambda n: 1.2 if n % 90 >= 77 else 1.0,
    ],
    ids=["steady", "drift", "step", "pauses", "evaluations", "checkpoints"],
)
def test_a_harmless_task_keeps_its_bubbles(noise, pace):
    stage = Stage(linear(0), noise, pace=pace)
    granted = [mean(train(Guard(0.01), stage, 400, seed)[0][SETTLED:]) for seed in seeds(3)]
    assert statistics.median(granted) > 0.88


@pytest.mark.parametrize("length", [3, 4, 10])
def test_a_trainer_that_keeps_changing_its_pace_never_has_a_harmless_task_stopped(length):
    stage = Stage(linear(0), pace=lambda number: 1.3 if number // length % 2 else 1.0)
    for seed in seeds(5):
        guard = Guard(0.01)
        for first in range(0, 400, 20):
            train(guard, stage, 20, seed * 1000 + first, seed + first)
            assert not guard.exhausted


def test_an_overrun_is_paid_back():
    guard = Guard(0.01)
    slowdowns = train(guard, Stage(linear(0.1), 0.002), 12, FIRST_SEED)[1]
    assert mean(slowdowns) > 0.03
    slowdowns += train(guard, Stage(linear(0.1), 0.002), 288, FIRST_SEED + 1, first=12)[1]
    assert mean(slowdowns) <= 0.01


def test_the_next_task_inherits_a_debt_but_no_savings():
    def next_task_pays(earlier_cost, iterations):
        guard = Guard(0.01)
        earlier = train(guard, Stage(linear(earlier_cost), 0.002), iterations, FIRST_SEED)[1]
        guard.start_over(keep_ration=False)
        return earlier, train(guard, Stage(linear(0.02), 0.002), 150, FIRST_SEED, first=iterations)[1]

    earlier, later = next_task_pays(0.1, 16)
    assert mean(earlier) > 0.03
    assert mean(earlier + later) <= 0.0105
    assert mean(next_task_pays(0, 500)[1]) <= 0.01


def test_a_cut_is_undone_soon_after_its_cause_and_made_again_when_that_returns():
    guard, costly = Guard(0.01), Stage(linear(0.05), 0.002)
    train(guard, costly, 300, FIRST_SEED)
    assert guard.ration < 0.25
    train(guard, Stage(linear(0), 0.002), 100, FIRST_SEED + 1, first=300)
    assert guard.part == 1
    train(guard, Stage(linear(0), 0.002), 50, FIRST_SEED + 2, first=400)
    assert guard.ration == 1
    train(guard, costly, 250, FIRST_SEED + 3, first=450)
    assert guard.ration < 0.25


def test_it_reports_what_it_measured_and_nothing_before():
    guard = Guard(0.05)
    assert guard.slowdown is guard.time_increase is None
    assert not guard.compares
    train(guard, Stage(linear(0.02), 0.001), 300, FIRST_SEED)
    assert guard.compares
    assert guard.slowdown == pytest.approx(0.02, abs=0.003)
    assert guard.time_increase == pytest.approx(0, abs=0.002)


def test_the_last_tasks_figures_stay_until_another_comes():
    guard = Guard(0.05)
    train(guard, Stage(linear(0.02), 0.002), 100, FIRST_SEED)
    figures = guard.compares, guard.slowdown, guard.time_increase
    assert figures == (True, pytest.approx(0.018, abs=0.003), pytest.approx(0, abs=0.002))
    guard.finish()
    guard.charge(0, 10 * MS)  # for the wait in which it left
    train(guard, Stage(linear(0), withheld=lambda step: True), 100, FIRST_SEED, first=100)
    assert (guard.compares, guard.slowdown, guard.time_increase) == figures
    guard.start_over(keep_ration=False)
    assert (guard.compares, guard.slowdown, guard.time_increase) == (False, None, None)


def test_a_device_still_reports_the_cost_of_side_tasks_that_have_left(tmp_path):
    gpu, slowed = Gpu(tmp_path, 0.5), []
    for _ in range(60):
        slowed.append(gpu.harvester.arbiter.harvests(gpu.iteration))
        gpu.iterate(40, busy_ms=10 + slowed[-1])
        gpu.read()
    for owner in GATES:
        gpu.harvester.evict(owner, UNASSIGNED, gpu.now_ns)
    until(lambda: not any(gpu.groups[owner].pids() for owner in GATES))
    for _ in range(5):
        gpu.iterate(40)
        gpu.read()
    seen = gpu.harvester.snapshot()
    assert seen.slowdown == pytest.approx(mean(slowed) / 10, rel=0.15)
    assert seen.time_increase == pytest.approx(mean(slowed) / 50, rel=0.15)
    gpu.close()


def test_a_large_cost_is_neither_understated_nor_overspent():
    guard = Guard(0.2)
    assert 0.17 < mean(train(guard, Stage(linear(0.6), 0.002), 300, FIRST_SEED)[1]) <= 0.2
    assert guard.slowdown == pytest.approx(0.19, abs=0.02)


@pytest.mark.parametrize("lag", [0, 0.5, 1])
def test_a_cost_that_lingers_for_an_iteration_is_seen_in_full(lag):
    guard = Guard(0.05)
    slowdowns = train(guard, Stage(linear(0.02), noise=0, lag=lag), 100, FIRST_SEED)[1]
    assert guard.slowdown == pytest.approx(mean(slowdowns), abs=0.0005)


def test_once_grants_are_shorter_it_still_reports_what_the_full_ones_cost():
    guard = Guard(0.01)
    slowdowns = train(guard, Stage(power_limit(0.04), 0.001), 48, FIRST_SEED)[1]
    assert guard.part < 0.8
    assert guard.slowdown == pytest.approx(mean(slowdowns), rel=0.15)


def test_under_a_small_ration_it_reports_the_cost_of_all_iterations_rests_included():
    guard = Guard(0.003)
    slowdowns = train(guard, Stage(linear(0.03), 0.002), 1000, FIRST_SEED)[1]
    assert guard.slowdown == pytest.approx(mean(slowdowns[500:]), rel=0.25)


@pytest.mark.parametrize("job_wide", [False, True])
def test_a_time_increase_alone_is_rationed_too_even_if_only_the_jobs_rests_show_it(job_wide):
    guard = Guard(0.01)
    rations = []
    for number in range(400):
        part = 0 if guard.rests(number) else guard.part
        rations.append(guard.ration)
        slowed = guard.part * (not rests(number)) if job_wide else part
        guard.earn(300 * MS)
        guard.observe(Iteration(number, int(600e6 * (1 + 0.03 * slowed)), 300 * MS), part > 0)
    assert 0.2 < mean(rations[250:]) <= 0.01 / 0.03


@pytest.mark.parametrize("budget", [0.01, 0.003])
def test_uneven_iterations_seldom_bring_rests_and_show_nothing(budget):
    kept = []
    for seed in (*seeds(9), 1_009_002):  # the last begins with a comparison 3.3 standard errors high
        guard = Guard(budget)
        parts = train(guard, Stage(linear(0.002), uneven=True), 200, seed)[0]
        kept.append(mean(parts[SETTLED:]))
        assert (guard.compares, guard.slowdown, guard.time_increase) == (False, None, None)
    assert mean(kept) > 0.93
    assert min(kept) > 0.5


def test_a_task_that_makes_a_steady_trainer_uneven_is_held_within_the_budget():
    found = judge(0.01, Stage(linear(0.07), erratic=1), 300, seeds(6))
    assert found["mean_slowdown"] <= 0.01
    assert found["worst_slowdown"] <= 0.015


def test_a_cost_that_hides_among_pauses_is_seen_against_the_iterations_before_the_task():
    for seed in seeds(4):
        guard, stage = Guard(0.01), Stage(linear(0.07), erratic=0.25)
        train(guard, replace(stage, withheld=lambda step: True), 40, seed)
        guard.start_over(keep_ration=False)
        assert mean(train(guard, stage, 300, seed, first=40)[1]) < 0.015


def test_a_large_cost_that_noise_half_hides_is_looked_into():
    assert judge(0.01, Stage(linear(0.3), noise=0.1), 300, seeds(6))["mean_slowdown"] < 0.06


def test_wake_up_delays_are_not_reported_as_the_slowdown_while_the_first_rests_may_yet_show_more():
    guard = Guard(0.01)
    train(guard, Stage(linear(0), uneven=True, late_ns=MS), 20, FIRST_SEED)
    assert guard.slowdown is None
    train(guard, Stage(linear(0), uneven=True, late_ns=MS), 20, FIRST_SEED, first=20)
    assert 0 < guard.slowdown < 0.004


def test_with_uneven_iterations_the_budget_binds_the_late_wake_ups():
    guard = Guard(0.01)
    slowdowns = train(guard, Stage(linear(0), uneven=True, late_ns=8 * MS), 400, FIRST_SEED)[1]
    assert 0.007 < mean(slowdowns) <= 0.01
    assert guard.slowdown == pytest.approx(0.008, abs=0.003)


def test_with_uneven_iterations_the_wake_ups_leave_room_for_heat_and_bring_no_rests():
    guard, stage, granted, parts = Guard(0.01), Stage(linear(0), uneven=True), 0, []
    for number in range(300):
        parts += train(guard, stage, 1, FIRST_SEED + number, first=number)[0]
        if parts[-1] and guard.patience_ns < 200 * MS:
            guard.charge(6 * MS, 200 * MS)
            granted += 1
    assert 0.005 < granted * 6 / (300 * 330 * 1.17) < 0.0075  # its mean micro-batch is 1.17 of the usual
    assert mean(parts[SETTLED:]) > 0.95


def test_late_wake_ups_and_slower_compute_share_one_budget():
    found = judge(0.01, Stage(linear(0.008), 0.002, late_ns=3 * MS), 200, seeds(5))
    assert 0.007 < found["mean_slowdown"] <= found["worst_slowdown"] <= 0.01


@pytest.mark.parametrize(
    "stage",
    [
        Stage(lambda part: 0.2 if part else 0),
        Stage(lambda part: 1.0 if part else 0, noise=0.1),
        Stage(lambda part: ERRATIC.uniform(0.2, 1) if part else 0),
        Stage(linear(0), uneven=True, late_ns=200 * MS),
    ],
    ids=["steady", "noisy", "erratic", "late"],
)
def test_a_task_that_costs_too_much_at_any_ration_exhausts_the_guard(stage):
    guard = Guard(0.01)
    for first in range(0, 600, 50):
        if not guard.exhausted:
            train(guard, stage, 50, FIRST_SEED + first, first)
    assert (guard.ration, guard.exhausted) == (pytest.approx(MIN_RATION), True)
    guard.start_over(keep_ration=False)
    assert (guard.part, guard.exhausted) == (1, False)


def wait_in_turn(guard, busy_ms, waits_ms, late_ms):
    """A trainer without iterations. Returns its slowdown, and the part of its waiting that was granted."""
    granted_ms = []
    for wait_ms in waits_ms:
        guard.earn(busy_ms * MS)
        if guard.patience_ns < wait_ms * MS:
            guard.charge(late_ms * MS, wait_ms * MS)
            granted_ms.append(wait_ms)
    return late_ms * len(granted_ms) / (busy_ms * len(waits_ms)), sum(granted_ms) / sum(waits_ms)


def test_without_iterations_every_wait_that_the_budget_affords_is_granted():
    guard = Guard(0.01)
    assert wait_in_turn(guard, 5000, [3000, 8000] * 5, late_ms=3) == (pytest.approx(0.0006), 1)
    assert (guard.compares, guard.slowdown, guard.time_increase) == (False, pytest.approx(0.0006), None)


def test_without_iterations_the_budget_binds_the_delays_and_the_short_waits_go_first():
    guard, draw = Guard(0.01), random.Random(FIRST_SEED)
    slowdown, granted = wait_in_turn(guard, 100, [draw.randint(20, 500) for _ in range(1000)], late_ms=2)
    assert 0.007 < slowdown <= 0.01
    assert granted > 0.55  # taken at random, the 40% of the waits that are affordable would give 40%
    assert not guard.exhausted


def test_long_savings_excuse_no_long_burst_of_delays():
    guard = Guard(0.01)
    guard.earn(86_400_000 * MS)
    assert wait_in_turn(guard, 100, [500] * 1000, late_ms=5)[0] <= 0.01


def test_a_new_task_cannot_spend_what_was_saved_before_it_came():
    guard = Guard(0.01)
    guard.earn(60_000 * MS)
    guard.start_over(keep_ration=False)
    guard.charge(30 * MS, 500 * MS)  # the budget of 3 s
    assert guard.patience_ns > 60_000 * MS


def test_without_iterations_a_task_whose_delays_cannot_fit_exhausts_the_guard():
    guard, waits = Guard(0.01), 0
    while not guard.exhausted and waits < 500:
        wait_in_turn(guard, 200, [300], late_ms=100)
        waits += 1
    assert guard.exhausted
    guard.start_over(keep_ration=False)
    assert not guard.exhausted


def test_an_infinite_budget_withholds_nothing_and_leaves_no_debt():
    guard = Guard(math.inf)
    assert wait_in_turn(guard, 10, [50] * 50, late_ms=40)[1] == 1
    assert set(train(guard, Stage(linear(0.5)), 100, FIRST_SEED)[0]) == {1}
    assert not guard.exhausted
    guard.budget = 0.01
    guard.start_over(keep_ration=False)
    assert wait_in_turn(guard, 5000, [3000] * 3, late_ms=1)[1] == 1
    assert mean(train(guard, Stage(linear(0), 0.002), 100, FIRST_SEED, first=100)[0][SETTLED:]) > 0.9


def test_each_period_has_one_job_wide_rest_at_no_fixed_place():
    resting = [number for number in range(20 * REST_PERIOD) if rests(number)][::REST_LENGTH]
    assert [number // REST_PERIOD for number in resting] == list(range(20))
    assert len({number % REST_PERIOD for number in resting}) > 8


def test_stages_rest_together_whatever_each_has_seen():
    cheap, costly = Guard(0.01), Guard(0.01)
    train(cheap, Stage(linear(0.028), 0.002), 200, FIRST_SEED)
    train(costly, Stage(linear(0.08), 0.002), 170, FIRST_SEED, first=30)
    job, few, many = ({n for n in range(200, 800) if f(n)} for f in (rests, cheap.rests, costly.rests))
    assert job < few < many


@pytest.mark.parametrize("overlapped", [[8], [8, 9], [13], [20, 21]])
@pytest.mark.parametrize("leaves_at_once", [False, True])
def test_a_kernel_that_outlasts_whole_iterations_is_a_debt_of_those_iterations(overlapped, leaves_at_once):
    """The overlap is left out of the stage's compute, of which nothing then remains."""
    guard, busy_ns, rationed = Guard(0.01), 30_000_000, 0
    for number in range(600):
        if number == 8:
            guard.start_over(keep_ration=False)
        guard.earn(busy_ns)
        if number in overlapped:
            guard.charge(busy_ns, busy_ns)
        if number == overlapped[0] and leaves_at_once:
            guard.start_over(keep_ration=False)
        harvested = number >= 8 and not guard.rests(number)
        guard.observe(Iteration(number, 2 * busy_ns, 1 if number in overlapped else busy_ns), harvested)
        rationed += guard.ration < 0.5
    assert rationed == pytest.approx(len(overlapped) / guard.budget, rel=0.25)
    assert guard.ration == 1
