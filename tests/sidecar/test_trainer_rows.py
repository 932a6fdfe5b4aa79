"""A simulation of what each kind of trainer yields and pays."""

import statistics

import pytest

from tests.figures import keep
from tests.sidecar.simulated_trainers import (
    MS,
    Device,
    Totals,
    pipeline,
    recorded,
    rollouts,
    run,
    stalls,
    uneven,
)


@pytest.mark.parametrize(
    ("trainer", "settings", "least_yield"),
    [
        (pipeline, {"settle": 26}, 0.8),
        (uneven, {"settle": 40}, 0.6),
        pytest.param(uneven, {"settle": 40, "isolated": False}, 0.78, marks=pytest.mark.slow),
        pytest.param(recorded, {"settle": 40}, 0.5, marks=pytest.mark.slow),
        pytest.param(recorded, {"settle": 40, "isolated": False}, 0.69, marks=pytest.mark.slow),
        (stalls, {}, 0.9),
        (stalls, {"budget": 0.003}, 0.45),
        (stalls, {"kernel_ns": 5 * MS}, 0.5),
        (rollouts, {}, 0.92),
    ],
)
def test_each_kind_of_trainer_is_harvested_within_its_budget(trainer, settings, least_yield):
    devices = [run(trainer, seed, **settings) for seed in range(3)]
    yield_ = statistics.fmean(each.totals.yield_ for each in devices)
    slowdown = max(each.totals.slowdown + each.totals.heat * each.arbiter.shared for each in devices)
    keep("simulated-trainers", **{f"{trainer.__name__} {settings}": {"yield": yield_, "slowdown": slowdown}})
    assert yield_ >= least_yield
    assert slowdown <= settings.get("budget", 0.01)
    for device in devices:
        assert device.arbiter.guard.slowdown == pytest.approx(device.totals.slowdown, abs=0.003)


@pytest.mark.parametrize("budget", [0.01, 0.005])
def test_under_shared_an_uneven_trainer_pays_for_no_burst_after_a_new_tasks_rests(budget):
    device = Device(0, hooked=True, budget=budget, isolated=False)
    for _ in range(40):
        recorded(device)
    device.add_side_task()
    for _ in range(28):
        recorded(device)
    device.totals = Totals()
    for _ in range(32):
        recorded(device)
    assert budget / 2 < device.totals.slowdown + device.totals.heat <= budget


@pytest.mark.parametrize("trainer", [stalls, rollouts])
def test_after_an_unpredicted_wait_the_trainer_wakes_within_3_ms(trainer):
    assert run(trainer, 0).totals.p99_ns <= 3 * MS


def test_a_receive_that_is_posted_too_late_for_its_transfer_shows_as_slowdown():
    """The peer is not waiting for this stage, so its iterations stay as long as they were."""

    def slow_link(device):
        began_ns = device.now
        device.wait(100 * MS, key=1, transfer_ns=device.draw.randint(6, 20) * MS)
        device.compute(200 * MS * device.draw.gauss(1, 0.003))
        device.wait(began_ns + 400 * MS - device.now, key=2)
        device.end_iteration()

    device = run(slow_link, 0, hooked=True, budget=0.5)
    assert device.totals.slowdown > 0.03
    assert 0.7 < device.arbiter.guard.slowdown / device.totals.slowdown < 1.5


def test_a_pause_of_the_stages_own_is_not_taken_for_a_long_micro_batch():
    device = run(uneven, 0, seconds=60)
    compute, paid = device.compute, len(device.totals.delays_ns)
    device.compute = lambda length_ns: compute(length_ns + 300 * MS)
    for _ in range(4):
        uneven(device)
    assert max(device.totals.delays_ns[paid:]) < 50 * MS


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_pauses_that_pass_for_long_micro_batches_are_paid_for_within_the_budget(seed):
    device = run(uneven, seed, seconds=30)
    compute, device.totals = device.compute, Totals()
    device.compute = lambda length_ns: compute(length_ns + 40 * MS * (device.draw.random() < 0.005))
    for _ in range(300):
        uneven(device)
    keep("simulated-trainers", **{f"longest_delay_ms, seed {seed}": max(device.totals.delays_ns) / MS})
    assert max(device.totals.delays_ns) > 40 * MS
    assert device.totals.slowdown < 0.01
