import pytest

from freeride_api import names
from freeride_api.node import NodeStatus
from freeride_operator.settings import Settings
from freeride_operator.tasks.manifests import PodBuilder
from tests.operator.builders import at, exited, task, template
from tests.operator.test_manifests import PLACEMENT, environment
from tests.operator.test_task_planner import CHECKPOINTED, Run

LABELLED = [{"name": "SHARD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['shard']"}}}]


def changed(pod=None, labels=None, **container):
    made = template(volumeMounts=[{"name": "v", "mountPath": "/ckpt"}], **container)
    return {"template": {"metadata": {"labels": labels or {}}, "spec": made["spec"] | (pod or {})}}


def saving(**fields):
    return {"checkpoint": {"path": "/ckpt"} | fields}


def pod_spec(metadata=None, placement=PLACEMENT, **spec):
    made = task(**CHECKPOINTED | spec)
    made = made.but(metadata=made.metadata.but(**metadata or {}))
    return PodBuilder(made, Settings()).pod(placement, NodeStatus())["spec"]


def variable(name, **changes):
    variables = pod_spec(**changes)["containers"][0]["env"]
    return next((each["value"] for each in variables if each["name"] == name), None)


def digest(**changes):
    return variable(names.TASK_DIGEST_ENV, **changes)


@pytest.mark.parametrize(
    "change",
    [
        changed(image="other"),
        changed(command=["other"]),
        changed(args=["--data=B"]),
        changed(env=[{"name": "DATA", "value": "B"}]),
        changed(envFrom=[{"configMapRef": {"name": "b"}}]),
        changed({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "b"}}]}),
        changed({"initContainers": [{"name": "fetch", "args": ["B"]}]}),
        {"completions": 7},
        {"metadata": {"namespace": "other"}},
    ],
)
def test_other_work_has_another_digest(change):
    assert digest(**change) != digest()


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"uid": "applied-again"}},
        {"placement": PLACEMENT.but(node="b", pod="next", quota_bytes=5 << 30, thread_percent=50)},
        {"gpuMemory": "9Gi", "priority": 4, "parallelism": 3, "backoffLimit": 9},
        saving(interval="1s", grace="9s", resumeChanged=True),
        changed(resources={"limits": {"memory": "3Gi"}}, args=[]),
        changed({"nodeSelector": {"zone": "b"}, "terminationGracePeriodSeconds": 9}, {"team": "b"}),
    ],
)
def test_the_same_work_keeps_its_digest(change):
    assert digest(**change) == digest()


def test_labels_are_part_of_the_work_once_the_pod_reads_them():
    first, second = (digest(**changed(labels={"shard": shard}, env=LABELLED)) for shard in "ab")
    assert first != second


def test_a_pod_is_told_its_run_and_whether_a_changed_task_resumes():
    assert environment(pod_spec({"uid": "this-run"})["containers"][0])[names.TASK_UID_ENV] == "this-run"
    assert variable(names.RESUME_CHANGED_ENV) is None
    assert variable(names.RESUME_CHANGED_ENV, **saving(resumeChanged=True)) == "1"


@pytest.mark.parametrize(("grace", "period"), [(None, 9), ("20s", 30), ("1s", 2), ("40s", 60), ("5m", 60)])
def test_the_grace_sets_a_period_of_which_it_is_the_share_for_saving(grace, period):
    spec = pod_spec(**changed({"terminationGracePeriodSeconds": 9}), **saving(grace=grace))
    assert spec["terminationGracePeriodSeconds"] == period


def said(run, *reasons):
    return [event for event in run.events if event.reason in reasons]


def test_a_grace_that_the_chart_cuts_is_reported_once():
    run = Run(gpuMemory="1Gi", **CHECKPOINTED | saving(grace="40s"))
    assert not said(run, "GraceCapped")
    run.edit(checkpoint=run.task.spec.checkpoint.but(grace="2m"))
    run.evict("MemoryPressure")
    (event,) = said(run, "GraceCapped")
    assert event.type == "Warning"
    assert "asks for 120 s to save and gets 40 s" in event.message


@pytest.mark.parametrize(
    ("start", "reason", "warning"),
    [
        ("RESUMED", "ResumedFromCheckpoint", False),
        ("RESUMED_CHANGED", "ResumedFromCheckpoint", False),
        ("RESUMED_UNOWNED", "ResumedUnverified", True),
        ("OTHER_WORK", "StartedAfresh", True),
        ("FINISHED", "StartedAfresh", True),
        ("OUTPUT_LOST", "StartedAfresh", True),
    ],
)
def test_each_pod_that_finds_a_checkpoint_is_announced_once(start, reason, warning):
    run = Run(gpuMemory="1Gi", **CHECKPOINTED)
    run.change(report={"steps": 3})
    assert not said(run, reason)
    found = {"start": start, "loaded_steps": 25}
    # A sidecar that has been replaced knows nothing at first.
    for report in (found, found | {"steps": 30}, {}, found):
        run.change(report=report)
    run.evict("MemoryPressure", checkpointed_steps=25, **found)
    run.change(report=found)
    assert [event.type == "Warning" for event in said(run, reason)] == [warning] * 2
    assert ("25 steps" in said(run, reason)[0].message) == start.startswith("RESUMED")


def stopped_before_its_last_report(cause):
    run = Run(gpuMemory="1Gi", **CHECKPOINTED)
    loop = {"interface": "Iterative", "steps": 75, "total_steps": 100, "checkpointed_steps": 30}
    run.change(report=loop)
    if cause == "suspend":
        run.edit(suspend=True)
    elif cause == "deletion":
        run.pods.clear()
        run.settle()
    elif cause == "storage":
        run.change(overuse="its emptyDir is full", **exited(75))
    else:
        run.change(report=loop | {"eviction": {"reason": "TrainerEnded"}}, **exited(75))
    return run


@pytest.mark.parametrize("cause", ["suspend", "deletion", "storage", "sidecar"])
def test_the_checkpoint_of_an_eviction_counts_though_the_pod_stops_before_it_is_reported(cause):
    run = stopped_before_its_last_report(cause)
    assert (run.status.progress_percent, run.status.attempts, run.status.retries) == (75, 1, ())
    (name,) = run.reports
    run.reports[name] = run.reports[name].but(steps=80, checkpointed_steps=80, ended=True)
    run.settle(1)
    assert (run.status.progress_percent, run.status.steps) == (80, 80)
    assert run.status.retries[0].checkpointed_steps == 80


def test_a_last_report_that_does_not_come_holds_an_index_up_only_briefly():
    run = stopped_before_its_last_report("deletion")
    assert run.settle(4).wake_at == at(5)
    run.settle(5)
    assert (run.status.progress_percent, run.status.evictions) == (30, 1)
