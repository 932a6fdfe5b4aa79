import pytest

from tests.sidecar.simulated_trainers import MS, Device


def share_after(waits_ms):
    device = Device(0, hooked=True)
    for wait_ms in waits_ms:
        device.compute(100 * MS)
        device.wait(wait_ms * MS)
        device.end_iteration()
    return device.arbiter.accounts.bubble_share()


def test_the_bubble_share_counts_a_rare_long_wait():
    assert share_after([100] * 44 + [25_000] + [100] * 19) == pytest.approx(30.9 / 36.9, abs=0.005)


def test_the_bubble_share_leaves_out_the_waits_of_a_cold_start():
    assert share_after([60_000] * 2 + [100] * 20) == pytest.approx(0.5)


def test_the_bubble_share_follows_a_change_within_minutes():
    assert share_after([900] * 600 + [100] * 1800) == pytest.approx(0.5, abs=0.02)
