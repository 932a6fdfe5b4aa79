from datetime import datetime, timedelta
from unittest.mock import Mock

import pytest

from freeride_api.client import NETWORK_SECONDS, ApiError
from freeride_api.kinds import LEASES
from freeride_operator.kube.lease import REQUEST_SECONDS, Lease
from tests.operator.store import Clock, Store, failing

LONGEST_WRITE_SECONDS = REQUEST_SECONDS + 2 * NETWORK_SECONDS


class Rivals:
    def __init__(self):
        self.api, self.clock = Store(), Clock()
        self.ours, self.theirs = (Lease(self.api, "system", name, self.clock) for name in ("ours", "theirs"))
        assert self.ours.take()

    def wait(self, seconds):
        self.clock.ahead_seconds += seconds
        spec = self.api.all(LEASES)[0]["spec"]
        spec["renewTime"] = (
            datetime.fromisoformat(spec["renewTime"]) - timedelta(seconds=seconds)
        ).isoformat()


@pytest.fixture
def rivals():
    return Rivals()


@pytest.mark.parametrize("idle_seconds", [0, 7, 9, 59, 3600])
def test_no_rival_takes_the_lease_before_the_slowest_write_has_ended(rivals, idle_seconds):
    def slowest_write():
        rivals.wait(LONGEST_WRITE_SECONDS)
        return {"taken": rivals.theirs.take()}

    rivals.wait(idle_seconds)
    assert [rivals.ours.write(slowest_write) for _ in range(3)] == [{"taken": False}] * 3


def test_an_operator_that_has_lost_the_lease_sends_nothing(rivals):
    rivals.wait(61)
    assert rivals.theirs.take()
    with pytest.raises(ApiError, match="no longer holds") as failure:
        rivals.ours.write(lambda: pytest.fail("it was sent"))
    assert failure.value.status is None


def test_a_lease_that_a_rival_held_meanwhile_must_be_taken_anew(rivals):
    rivals.wait(61)
    assert rivals.theirs.take()
    rivals.theirs.release()
    assert (rivals.ours.renew(), rivals.ours.take()) == (False, True)


def test_a_renewal_that_was_slow_to_be_answered_allows_no_write(rivals):
    rivals.wait(10)
    rivals.api.before = lambda *_: rivals.wait(10)
    assert not rivals.ours.renew()


def test_writes_in_a_burst_share_one_renewal(rivals):
    rivals.wait(3600)
    for _ in range(10):
        rivals.ours.write(dict)
    assert len(rivals.api.written("PUT", LEASES)) == 1


def test_a_released_lease_passes_on_at_once(rivals):
    rivals.ours.write(dict)
    rivals.ours.release()
    assert (rivals.theirs.take(), rivals.ours.held) == (True, False)


@pytest.mark.parametrize(("status", "passes_on"), [(None, False), (502, False), (504, False), (403, True)])
def test_it_is_left_to_expire_while_a_failed_write_may_take_effect(rivals, status, passes_on):
    with pytest.raises(ApiError):
        rivals.ours.write(Mock(side_effect=ApiError("it failed", status)))
    rivals.ours.release()
    assert rivals.theirs.take() is passes_on


def test_a_restarted_operator_takes_its_own_lease_at_once(rivals):
    assert Lease(rivals.api, "system", "ours").take()


def test_an_api_server_that_is_away_is_logged_and_the_lease_taken_when_it_returns(rivals, caplog):
    rivals.wait(10)
    rivals.api.before = failing("PUT", "leases", ApiError("no answer"))
    assert (rivals.ours.renew(), rivals.ours.take()) == (False, False)
    assert "no answer" in caplog.text
    rivals.api.before = lambda *_: None
    assert rivals.ours.take()
