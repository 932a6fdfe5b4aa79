"""The arithmetic of `make e2e-gpu`, on made-up traces whose truth is known."""

import random

import pytest

from e2e.gpu import measure

WINDOWS = measure.Windows(before=range(10, 51), harvest=range(80, 208), after=range(220, 261))
STEP_NS = 10_000


def made_up(cost=0.0, drift=0.0, noise=0.0):
    """A stage with 40% of bubbles, three quarters of which a side task fills. Slow between windows."""
    records, step_ends_ns, now_ns, draw = [], [], 0, random.Random(0).gauss
    for number in range(WINDOWS.after.stop):
        harvested = number in WINDOWS.harvest
        scale = 1 + drift * number + draw(0, noise) + cost * harvested
        scale *= 1 if any(number in window for window in vars(WINDOWS).values()) else 1.05
        busy_ns = round(600_000 * scale)
        end_ns = now_ns + busy_ns + 400_000
        times = {"start_ns": now_ns, "end_ns": end_ns, "compute": [[now_ns, now_ns + busy_ns]]}
        records.append({"stage": 1, "iteration": number, "loss": float(number % 3), **times})
        step_ends_ns += [now_ns + busy_ns + STEP_NS * step for step in range(1, 31) if harvested]
        now_ns = end_ns
    return records, step_ends_ns


def test_the_figures_come_from_the_three_windows_alone():
    found = measure.harvest_figures(WINDOWS, *made_up(cost=0.012), STEP_NS)

    assert (found["yield_"], found["slowdown"], found["bubble_share"]) == pytest.approx((0.75, 0.012, 0.4))
    assert found["slowdown_with_start_up"] == pytest.approx((29 * 0.05 + 128 * 0.012) / 157)


def test_a_gpu_that_slows_steadily_shows_as_drift_and_hardly_as_slowdown():
    found = measure.harvest_figures(WINDOWS, *made_up(drift=0.00005), STEP_NS)

    assert found["baseline_drift"] == pytest.approx(0.0105, abs=0.0001)
    assert abs(found["slowdown"]) < 0.0005


def test_at_a_gpus_noise_the_error_is_a_tenth_of_the_budget():
    found = measure.harvest_figures(WINDOWS, *made_up(cost=0.007, noise=0.007), STEP_NS)

    assert found["slowdown_error"] == pytest.approx(0.001, rel=0.15)
    assert found["slowdown"] == pytest.approx(0.007, abs=3 * found["slowdown_error"])


def test_one_changed_loss_or_one_stall_is_found():
    records, _ = made_up()
    assert measure.wrong_losses(records, [0.0, 1.0, 2.0]) == []
    assert measure.longest_over_usual(records) < 1.1

    records[100]["loss"] += 1e-7
    records[-1]["start_ns"] += 1_000_000

    assert measure.wrong_losses(records, [0.0, 1.0, 2.0]) == [100]
    assert measure.longest_over_usual(records) == pytest.approx(2)


def test_a_paused_step_counts_for_as_long_as_the_others_took():
    ends_ms = [5, 115, 125, 137, 300, 314, 999]
    assert measure.working_seconds([each * 10**6 for each in ends_ms], 10**8, 4 * 10**8) == pytest.approx(
        0.06
    )
