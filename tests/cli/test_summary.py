"""What `freeride run` says of a device's figures."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from freeride_api.savings import Prices
from freeride_api.states import Overhead, Unharvested
from freeride_cli.local import report
from freeride_sidecar.harvest.device import Harvester
from freeride_sidecar.host.cpu import CpuBackend
from freeride_sidecar.recovery.ledger import Ledger
from freeride_sidecar.scheduling.arbiter import Tuning


@pytest.fixture
def summary(tmp_path):
    backend = CpuBackend()
    device = replace(
        Harvester(backend.devices()[0], backend, Ledger(tmp_path), Tuning()).snapshot(),
        iterations=20,
        training_seconds=100,
        bubble_share=0.4,
        bubble_seconds=40,
        harvested_seconds=4,
        unharvested_seconds=dict.fromkeys(Unharvested, 0) | {Unharvested.OVERHEAD: 36},
        overhead_seconds=dict.fromkeys(Overhead, 0) | {Overhead.REST: 12, Overhead.UNUSED: 24},
    )

    def summary(**changes):
        text = io.StringIO()
        result = report.build("cpu", 0, [replace(device, **changes)], [], Prices())
        report.show(Console(file=text, width=80), result, "")
        return " ".join(text.getvalue().split())

    return summary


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
