import pytest

from freeride_api.quantity import GIB
from tests.operator.builders import exited, template
from tests.operator.test_task_planner import CHECKPOINTED, Run


def finish(run, bad):
    """Ends each pod in turn. Those of the bad indexes fail."""
    while not run.status.completion_time:
        run.change(report={"ended": True}, **exited(int(run.placement.index in bad)))
        run.settle(run.seconds + 300)
    return run.status.condition("Running").reason, run.status.completed_indexes, run.status.failed_indexes


@pytest.mark.parametrize(
    ("limits", "failures", "outcome"),
    [
        ({"backoffLimitPerIndex": 2}, 6, ("FailedIndexes", "0,3-4", "1-2")),
        ({"backoffLimitPerIndex": 0, "maxFailedIndexes": 2}, 2, ("FailedIndexes", "0,3-4", "1-2")),
        ({"backoffLimitPerIndex": 0, "maxFailedIndexes": 1}, 2, ("MaxFailedIndexesExceeded", "0", "1-2")),
        ({"backoffLimitPerIndex": 1, "backoffLimit": 2}, 3, ("BackoffLimitExceeded", "0", "1")),
        ({}, 4, ("BackoffLimitExceeded", "0", "")),
    ],
)
def test_bad_trials_end_a_sweep_only_as_they_would_an_indexed_job(limits, failures, outcome):
    run = Run(gpuMemory="1Gi", completions=5, **limits)
    assert (finish(run, bad={1, 2}), run.status.failed, run.status.phase) == (outcome, failures, "Failed")


def test_an_eviction_does_not_count_against_an_index_and_only_the_last_eight_are_kept():
    run = Run(gpuMemory="1Gi", backoffLimitPerIndex=0)
    for _ in range(10):
        last = run.placement.pod
        run.evict("OfferShrank")
        run.settle(run.seconds + 300)
    assert (len(run.status.ended_attempts), run.status.ended_attempts[-1].pod) == (8, last)
    assert finish(run, bad=()) == ("Completed", "0", "")


def test_a_new_template_or_interval_restarts_the_pods_at_once_and_other_edits_do_not():
    run = Run(gpuMemory="1Gi", backoffLimit=0, **CHECKPOINTED)
    checkpoint = run.task.spec.checkpoint
    run.edit(priority=3, checkpoint=checkpoint.but(interval="300s", grace="10s"))
    assert run.status.attempts == 1
    run.edit(checkpoint=checkpoint.but(interval="1m"))
    run.edit(template=template(volumeMounts=[{"name": "v", "mountPath": "/ckpt"}], image="work:2"))
    assert (run.status.attempts, [each.reason for each in run.status.ended_attempts]) == (3, ["Edited"] * 2)


def test_the_pods_of_an_earlier_operator_are_not_restarted():
    run = Run(gpuMemory="1Gi")
    run.task = run.task.but(status=run.status.but(revision="", placements=(run.placement.but(revision=""),)))
    run.settle()
    assert run.status.evictions == 0


def test_steps_that_a_pod_did_not_resume_from_no_longer_count():
    run = Run(gpuMemory="1Gi", **CHECKPOINTED)
    run.evict("OfferShrank", steps=80, checkpointed_steps=80, total_steps=100)
    assert run.status.progress_percent == 80
    run.evict("OfferShrank", steps=10, checkpointed_steps=10, total_steps=100, start="OTHER_WORK")
    assert run.status.progress_percent == 10


@pytest.mark.parametrize(("gib", "attempts"), [(6, 1), (9, 2), (1, 2)])
def test_a_quota_changes_without_a_restart_only_by_a_raise_that_the_gate_allows(gib, attempts):
    run = Run(gpuMemory="2Gi")
    run.change(report={"quota_ceiling_bytes": 8 * GIB})
    run.edit(gpu_memory=f"{gib}Gi")
    assert (run.placement.quota_bytes, run.status.attempts) == (gib * GIB, attempts)


def test_a_raise_that_the_device_has_no_room_for_restarts_the_pod_elsewhere():
    run = Run(offers=[4, 10], gpuMemory="2Gi")
    run.change(report={"quota_ceiling_bytes": 8 * GIB})
    run.edit(gpu_memory="6Gi")
    assert (run.placement.device_index, run.status.attempts) == (1, 2)
