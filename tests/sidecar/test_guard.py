"""The guard is a statistical control, so these judge means and quantiles. GUARD_SEED draws other runs."""

import os
import random
import statistics

import pytest

from freeride_sidecar.scheduling.guard import MIN_RATION, REST_LENGTH, REST_PERIOD, Guard, rests
from freeride_sidecar.scheduling.stage import Iteration

SEEDS = range(20)
OFFSET = 1000 * int(os.environ.get("GUARD_SEED", "0"))


def quantile(values, part):
    ordered = sorted(values)
    return ordered[int(part * len(ordered))]


def train(guard, iterations, cost, seed, noise=0.007, pace=lambda number: 1.0, first=0):
    """Returns the part of its bubbles that each iteration gave. `cost` gives the slowdown at such a part."""
    draw, rations = random.Random(OFFSET + seed), []
    for number in range(first, first + iterations):
        ration = 0 if guard.rests(number) else guard.part
        busy = 330e6 * pace(number) * (1 + cost(ration)) * draw.gauss(1, noise)
        guard.observe(
            Iteration(number, int(580e6 * pace(number) * draw.gauss(1, noise / 4)), int(busy)), ration > 0
        )
        rations.append(ration)
    return rations


@pytest.mark.parametrize("budget", [0.01, 0.003])
@pytest.mark.parametrize("cost", [lambda r: 0.02 * r, lambda r: 0.04 * r, lambda r: 0.1 * max(r - 0.7, 0)])
def test_a_costly_task_is_held_within_the_budget_and_not_starved(budget, cost):
    runs = [train(Guard(budget), 1500, cost, seed, 0.002)[100:] for seed in SEEDS]
    paid = [statistics.fmean(map(cost, rations)) for rations in runs]
    assert statistics.fmean(paid) <= budget
    assert quantile(paid, 0.8) <= 1.1 * budget
    affordable = max(percent for percent in range(101) if cost(percent / 100) <= budget) / 100
    assert statistics.median(map(statistics.fmean, runs)) >= 0.5 * affordable


def test_with_a_real_gpus_noise_the_budget_holds_in_most_runs():
    runs = [train(Guard(0.01), 1000, lambda r: 0.02 * r, seed) for seed in SEEDS]
    paid = sorted(0.02 * statistics.fmean(rations[30:]) for rations in runs)
    assert statistics.fmean(paid) <= 0.009
    assert quantile(paid, 0.7) <= 0.01


@pytest.mark.parametrize("cost", [0.0055, 0.008])
def test_a_budget_smaller_than_a_real_gpus_noise_holds_in_most_runs(cost):
    runs = [train(Guard(0.003), 1500, lambda r: cost * r, seed, 0.0055) for seed in SEEDS]
    paid = sorted(cost * statistics.fmean(rations) for rations in runs)
    assert quantile(paid, 0.7) <= 0.003
    assert statistics.median(paid) >= 0.0015


@pytest.mark.parametrize("noise", [0.0055, 0.007])
@pytest.mark.parametrize(
    ("budget", "cost", "iterations", "most_over"),
    [(0.01, 0.015, 200, 0.4), (0.01, 0.015, 1000, 0.2), (0.01, 0.012, 1000, 0.2), (0.003, 0.0055, 1000, 0.1)],
)
def test_how_often_a_new_task_overruns_the_budget(budget, cost, iterations, most_over, noise):
    """Prints the table of docs/architecture.md."""
    paid = []
    for seed in range(200):
        guard = Guard(budget)
        guard.start_over(keep_ration=False)
        paid.append(cost * statistics.fmean(train(guard, iterations, lambda r: cost * r, seed, noise)))
    over = statistics.fmean(each > budget for each in paid)
    print(f"\n{budget=} {cost=} {iterations=} {noise=}: {over:.1%} of runs over, the worst {max(paid):.2%}")
    assert over <= most_over + 3 * (most_over / len(paid)) ** 0.5
    assert statistics.fmean(paid) <= budget
    assert quantile(paid, 0.95) <= 1.4 * budget


def test_lucky_first_samples_do_not_put_a_new_task_over_a_tight_budget():
    for seed in range(100):
        guard = Guard(0.003)
        guard.start_over(keep_ration=False)
        rations = train(guard, 100, lambda r: 0.0055 * r, seed, 0.0055)
        assert 0 < 0.0055 * statistics.fmean(rations) <= 0.003


@pytest.mark.parametrize("noise", [0.007, 0.1])
@pytest.mark.parametrize(
    "pace",
    [
        lambda n: 1.0,
        lambda n: 1 + n / 500,
        lambda n: 1.3 if n > 300 else 1.0,
        lambda n: 3.0 if n % 50 == 49 else 1.0,
    ],
    ids=["steady", "drift", "step", "pauses"],
)
def test_a_harmless_task_keeps_its_bubbles(noise, pace):
    kept = [statistics.fmean(train(Guard(0.01), 800, lambda r: 0, seed, noise, pace)) for seed in SEEDS]
    assert statistics.fmean(kept) > 0.87
    assert quantile(kept, 0.3) > 0.9


def test_the_ration_recovers_when_the_cost_falls_and_shrinks_when_it_returns():
    guard = Guard(0.01)
    train(guard, 300, lambda r: 0.05 * r, seed=1, noise=0.002)
    assert guard.ration < 0.25
    train(guard, 4000, lambda r: 0, seed=2, noise=0.002, first=300)
    assert guard.ration == 1
    train(guard, 200, lambda r: 0.05 * r, seed=3, noise=0.002, first=4300)
    assert guard.ration < 0.25


def test_it_reports_what_it_measured_and_nothing_before():
    guard = Guard(0.05)
    assert guard.slowdown is guard.time_increase is None
    train(guard, 600, lambda r: 0.02 * r, seed=1, noise=0.002)
    assert guard.slowdown == pytest.approx(0.02, abs=0.002)
    assert guard.time_increase == pytest.approx(0, abs=0.002)


def test_a_cost_that_lingers_for_an_iteration_is_seen_in_full():
    guard, previous = Guard(0.05), 0
    for number in range(100):
        ration = 0 if guard.rests(number) else 1
        guard.observe(Iteration(number, 600_000_000, int(3e8 * (1 + 0.01 * (ration + previous)))), ration > 0)
        previous = ration
    assert guard.slowdown == pytest.approx(0.02, abs=0.001)


def test_under_a_small_ration_it_reports_the_cost_of_all_iterations_rests_included():
    guard = Guard(0.003)
    parts = train(guard, 1000, lambda r: 0.03 * r, seed=1, noise=0.002)[500:]
    assert guard.slowdown == pytest.approx(0.03 * statistics.fmean(parts), rel=0.25)


def test_a_time_increase_alone_is_rationed_too():
    guard = Guard(0.01)
    for number in range(200):
        ration = 0 if guard.rests(number) else guard.part
        guard.observe(Iteration(number, int(600e6 * (1 + 0.03 * ration)), 300_000_000), ration > 0)
    assert 0.03 * guard.ration <= 0.01


def test_a_task_that_costs_too_much_at_any_ration_exhausts_the_guard():
    guard = Guard(0.01)
    train(guard, 200, lambda r: 0.2 if r else 0, seed=1)
    assert (guard.ration, guard.exhausted) == (MIN_RATION, True)
    guard.start_over(keep_ration=False)
    assert (guard.ration, guard.exhausted) == (0.8, False)


def test_each_period_has_one_job_wide_rest_at_no_fixed_place():
    resting = [number for number in range(20 * REST_PERIOD) if rests(number)][::REST_LENGTH]
    assert [number // REST_PERIOD for number in resting] == list(range(20))
    assert len({number % REST_PERIOD for number in resting}) > 8
    assert all(Guard(0.01).rests(number) for number in resting)
