"""What `freeride run` says of a device's figures."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from freeride_api.savings import Prices
from freeride_api.states import DeviceState, Overhead, Unharvested
from freeride_cli.local import report, summary
from freeride_cli.local.history import History
from freeride_sidecar.harvest.device import Harvester
from freeride_sidecar.host.cpu import CpuBackend
from freeride_sidecar.recovery.ledger import Ledger
from freeride_sidecar.scheduling.arbiter import Tuning


@pytest.fixture
def device(tmp_path):
    backend = CpuBackend()
    return replace(
        Harvester(backend.devices()[0], backend, Ledger(tmp_path), Tuning()).snapshot(),
        state=DeviceState.READY,
        message="",
        iterations=20,
        training_seconds=100,
        bubble_share=0.4,
        bubble_seconds=40,
        harvested_seconds=4,
        unharvested_seconds=dict.fromkeys(Unharvested, 0) | {Unharvested.OVERHEAD: 36},
        overhead_seconds=dict.fromkeys(Overhead, 0) | {Overhead.REST: 12, Overhead.UNUSED: 24},
    )


def summary_after(*readings):
    history, text = History(), io.StringIO()
    for now, devices in enumerate(readings):
        history.observe(devices, now)
    summary.show(Console(file=text, width=100), report.build("cpu", 0, history.stints, [], Prices()), "")
    return " ".join(text.getvalue().split())


@pytest.fixture(name="summary")
def summary_of_one(device):
    return lambda **changes: summary_after([replace(device, **changes)])


def gone(device):
    return replace(device, state=DeviceState.NO_SIGNALS)


def second(device, **changes):
    return replace(device, id="other", index=1, **changes)


def test_training_that_seems_faster_is_noise_and_adds_nothing_to_the_saving(summary):
    shown = summary(time_increase=-0.112, slowdown=-0.05)
    assert "Time increase within noise; cost saving 4.0%" in shown
    assert "0% 0% 90% within noise" in shown
    assert "Time increase 1.0%; cost saving 3.0%" in summary(time_increase=0.01)


def test_no_saving_is_stated_without_a_time_increase(summary):
    assert "cost saving" not in summary()
    assert "too short or too uneven" in summary()


def test_the_overheads_parts_are_named_and_add_up_to_it(summary):
    parts = "60% unused (granted, but no task worked), 30% rest (to measure the slowdown)."
    assert f"Overhead, of all bubble time: {parts}" in summary()


def test_a_trainer_without_iterations_has_its_figures_and_what_its_budget_binds(summary):
    shown = summary(iterations=0, message="the budget binds its measured wake-up delays", slowdown=0.004)
    assert "10% 0% 0% 90% 0.4%" in shown
    assert "Device 0: the budget binds its measured wake-up delays." in shown


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"harvested_seconds": 0}, "no side task worked in its bubbles"),
        ({"harvested_seconds": 0, "state": DeviceState.WARMING_UP}, "the trainer ended while its bubbles"),
        ({}, "the run was too short or too uneven: 20 iterations"),
        ({"iterations": 0}, "the trainer has no iterations to compare"),
    ],
)
def test_a_missing_figure_has_its_reason(summary, changes, why):
    assert f"No slowdown or saving is known: {why}" in summary(**changes)


def test_one_device_without_a_figure_is_named(device):
    shown = summary_after(
        [replace(device, slowdown=0.01, time_increase=0.01), second(device, harvested_seconds=0)]
    )
    assert "No slowdown is known for device 1: no side task worked" in shown
    assert "cost saving 1.0%" in shown


def test_nothing_is_on_offer_from_a_device_that_is_still_learning(device):
    learning = second(device, state=DeviceState.WARMING_UP, harvested_seconds=0)
    assert "On offer" not in summary_after([learning])
    assert "Device 1: the trainer ended before its bubbles and memory were learned" in summary_after(
        [learning]
    )
    assert "On offer: 292 device-hours" in summary_after([device, learning])


@pytest.mark.parametrize("between", [True, False], ids=["with a gap", "at once"])
def test_every_trainer_is_counted_by_its_time(device, between):
    first = replace(device, training_seconds=300, harvested_seconds=12, time_increase=0.0, slowdown=0.001)
    later = replace(device, bubble_share=0.24, time_increase=0.02, slowdown=0.002)
    shown = summary_after([first], [gone(first) if between else first], [later], [gone(later)])
    assert "1 0 - 40% 0 25% 0% 0% 75% 0.1% 2 0 - 24% 0 10% 0% 0% 90% 0.2%" in shown
    assert "On offer: 263 device-hours" in shown
    assert "Time increase 0.5%; cost saving 3.5%" in shown


def test_a_later_trainer_on_another_device_adds_nothing_to_the_offer_and_may_be_left_out(device):
    first = replace(device, time_increase=0.01, slowdown=0.01)
    shown = summary_after([first], [gone(first)], [gone(first), second(device)])
    assert "On offer: 292 device-hours" in shown
    assert "cost saving 3.0%" in shown and "leave out trainer 2" in shown


def test_a_trainer_that_detaches_and_returns_is_counted_once(device):
    assert "Trainer" not in summary_after([device], [gone(device)], [replace(device, training_seconds=200)])


@pytest.mark.parametrize(
    ("iterations", "ending", "going_on"), [(20, (22, 999), (23, 2)), (0, (0, 9), (0, 12))]
)
def test_once_a_rank_has_left_the_others_must_show_that_they_go_on(device, iterations, ending, going_on):
    history, other = History(), second(device, iterations=iterations)
    history.observe([device, other], 0)
    assert history.goes_on(other, 0)
    history.observe([gone(device), other], 1)
    assert not history.goes_on(replace(other, iterations=ending[0]), ending[1])
    assert history.goes_on(replace(other, iterations=going_on[0]), going_on[1])
