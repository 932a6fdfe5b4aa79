"""What the plugin shows when the operator is not there to keep statuses true."""

import pytest

from freeride_api.job import JobStatus, Worker
from freeride_api.task import TaskStatus
from freeride_cli.plugin import freshness
from freeride_cli.plugin.kubectl import ForbiddenError
from tests.operator.builders import job, task
from tests.operator.test_manifests import PLACEMENT
from tests.operator.test_pod_endings import RUNNING, body, ended

JOB = job().but(status=JobStatus(phase="Running", workers=(Worker(index=0, pod="gpt-0", phase="Running"),)))
TASK = task().but(status=TaskStatus(phase="Running", placements=(PLACEMENT.but(pod_uid="uid"),)))


class Listings:
    def __init__(self, operators, side_state):
        self.operators = operators
        self.pods = [body("gpt-0", {"main": RUNNING}), body(PLACEMENT.pod, {"main": side_state})]

    def items(self, path):
        if "operator" not in path:
            return self.pods
        if self.operators is None:
            raise ForbiddenError("no permission")
        return self.operators


@pytest.mark.parametrize("operators", [[], None], ids=["admin", "tenant"])
def test_a_dead_task_is_not_shown_as_running_and_a_warning_names_the_operator(operators):
    reading = freshness.checked(Listings(operators, ended(137)), "team", [JOB], [TASK])
    assert (reading.jobs[0].status.phase, reading.tasks[0].status.phase) == ("Running", "Unknown")
    assert "the operator is" in reading.warnings[0]


def test_a_tenant_whose_pods_all_run_is_not_warned():
    assert freshness.checked(Listings(None, RUNNING), "team", [JOB], [TASK]) == freshness.Reading(
        [JOB], [TASK]
    )
