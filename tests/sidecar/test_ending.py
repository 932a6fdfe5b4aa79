"""When a side task may be killed, by what MPS says."""

import pytest

from freeride_sidecar.host import ending
from freeride_sidecar.host.mps import MpsControl
from tests.sidecar.simulated import NO_PID, Group


@pytest.mark.parametrize(
    ("mps", "drained", "shared", "killed"),
    [
        ("consents", False, True, True),
        ("refuses", False, False, False),
        ("refuses", True, True, True),
        ("is silent", False, True, False),
        ("is silent", True, True, True),
        ("is silent", False, False, True),
    ],
)
def test_work_in_flight_is_never_killed_under_a_trainers_mps_without_consent(
    tmp_path, mps, drained, shared, killed
):
    group = Group(NO_PID)
    release = MpsControl(tmp_path).release if mps == "is silent" else lambda _: mps == "consents"
    ending.end(group, release, ending.Facts(drained, shared), patience_seconds=0)
    assert (not group.pids(), group.frozen) == (killed, not killed)


def test_a_task_that_ended_by_itself_is_not_left_frozen():
    group = Group(NO_PID)
    group.freeze()
    group.kill()
    assert ending.end(group, lambda _: False, ending.Facts())
    assert not group.frozen
