"""Pods as the kubelet describes them when they fail, are disrupted, cannot start or have other containers."""

import pytest

from freeride_api.matching import main_container
from freeride_api.names import Backend, Reason
from freeride_operator.jobs.manifests import trainer_pod
from freeride_operator.objects.events import parse_event
from freeride_operator.objects.pods import Pod, Trouble
from freeride_operator.settings import Settings
from freeride_sidecar.cluster.pods import Pod as SidecarsPod
from tests.operator import test_job_planner, test_task_planner
from tests.operator.builders import START, at, exited, template
from tests.operator.test_competing_tasks import Contest

RUNNING = {"running": {}}
NO_IMAGE = Trouble(Reason.IMAGE_UNAVAILABLE, "cannot get the image wrok")
UNBOUND = Trouble(Reason.UNSCHEDULABLE, "has an unbound claim", lasting=False, on_every_node=True)
ATTACHING = Trouble(Reason.CONTAINER_CANNOT_START, "cannot attach its volume", lasting=False)


def ended(code):
    return {"terminated": {"exitCode": code, "finishedAt": START.isoformat()}}


def body(name, states, phase="Running", **status):
    """The containers are in the order of `states`, and `main` has the link."""
    link = {"resources": {"limits": {"freeride.dev/link": 1}}}
    return {
        "metadata": {"namespace": "team", "name": name, "uid": f"{name}-uid"}
        | {"creationTimestamp": START.isoformat()},
        "spec": {"containers": [{"name": each} | (link if each == "main" else {}) for each in states]},
        "status": status
        | {"phase": phase, "containerStatuses": [{"name": n, "state": s} for n, s in states.items()]},
    }


def show(run, name, *arguments, **status):
    run.pods[name] = Pod.from_json(body(name, *arguments, **status))


def running_job(**spec):
    run = test_job_planner.Run(**spec)
    run.change(*range(run.job.spec.workers), phase="Running", node="a")
    return run, run.status.workers[0].pod


def side_task(**spec):
    run = test_task_planner.Run(gpuMemory="1Gi", **spec)
    return run, run.placement.pod


def test_the_main_container_is_known_behind_an_injected_one_even_with_no_device_of_ours():
    claiming = template()
    claiming["spec"]["resourceClaims"] = [{"name": "gpus"}]
    run = test_job_planner.Run(Backend.NVIDIA, template=claiming, gpuClaim="gpus")
    pod = trainer_pod(run.job, run.status.workers[0].but(linked=False), Settings())
    pod["spec"]["containers"].insert(0, {"name": "proxy"})
    assert main_container(pod) == "main"


def test_the_sidecar_follows_the_main_container_and_a_shortened_grace_period():
    pod = body("side", {"proxy": RUNNING, "main": ended(0)})
    pod["metadata"]["deletionGracePeriodSeconds"] = 6
    seen = SidecarsPod.from_json(pod)
    assert (seen.main_container, seen.exited, seen.grace_seconds) == ("main", True, 6)


def test_a_trainer_that_dies_behind_an_injected_container_fails_the_job_and_is_stopped_with_its_log():
    run, name = running_job(maxRestarts=0)
    show(run, name, {"proxy": RUNNING, "main": ended(1)})
    run.settle(5)
    assert "container main exited with code 1" in run.status.condition("Failed").message
    assert run.pods[name].stopping
    assert run.pods[name].delete_by is None


@pytest.mark.parametrize(("other", "seconds"), [("injected", 5), ("uploader", 30)])
def test_side_work_ends_with_its_main_container_once_its_own_others_have_had_their_time(other, seconds):
    two = template()
    two["spec"]["containers"].append({"name": "uploader"})
    run, name = side_task(template=two)
    show(run, name, {other: RUNNING, "main": ended(0)})
    assert run.change(report={"ended": True}).wake_at == at(seconds)
    run.settle(seconds)
    assert (run.status.phase, run.pods[name].stopping) == ("Complete", True)


def test_finished_work_is_not_run_again_because_another_container_failed():
    job, task = running_job(), side_task()
    for run, name in (job, task):
        show(run, name, {"main": ended(0), "uploader": ended(1)}, "Failed")
    task[0].change(report={"ended": True})
    for run, _ in (job, task):
        run.settle(60)
        assert run.status.phase == "Complete"


def test_work_that_runs_is_running_though_another_container_cannot_start():
    for run, name in (running_job(), side_task()):
        show(run, name, {"main": RUNNING, "helper": {"waiting": {"reason": "ErrImagePull"}}}, "Pending")
        run.settle(60)
        assert run.status.phase == "Running"


def test_a_pods_own_deadline_is_named_and_is_no_success():
    for run, name in (running_job(maxRestarts=0), side_task(backoffLimit=0)):
        show(run, name, {"main": ended(0)}, "Failed", reason="DeadlineExceeded", message="past its deadline")
        run.settle()
        assert "past its deadline" in run.status.condition("Failed").message


def test_a_native_sidecar_that_keeps_crashing_gives_the_slot_back():
    run, name = side_task(backoffLimit=0)
    proxy = {"name": "proxy", "state": ended(1), "restartCount": 2, "ready": False}
    waiting = {"main": {"waiting": {"reason": "PodInitializing"}}}
    show(run, name, waiting, "Pending", initContainerStatuses=[proxy])
    run.settle(20)
    assert "proxy: it keeps crashing" in run.status.start_failure.message


def test_a_failed_pod_stays_though_its_phase_trails_its_exit():
    job, trainer = running_job(maxRestarts=0)
    task, side = side_task(backoffLimit=0)
    for run, name in ((job, trainer), (task, side)):
        show(run, name, {"main": ended(1)})
    task.change(report={"ended": True})
    for run, name in ((job, trainer), (task, side)):
        run.settle(60)
        assert (run.status.phase, run.pods[name].delete_by) == ("Failed", None)


@pytest.mark.parametrize("reason", ["EvictionByEvictionAPI", "PreemptionByScheduler", "TerminationByKubelet"])
def test_a_disruption_spends_no_restart_though_the_peers_fail_of_it(reason):
    run, name = running_job(workers=2, maxRestarts=0)
    mark = {"type": "DisruptionTarget", "status": "True", "reason": reason}
    show(run, name, {"main": ended(143)}, "Failed", conditions=[mark])
    run.seconds = 10
    run.change(1, **exited(1, 9))
    assert (run.status.phase, run.status.attempt, run.status.restarts) == ("Restarting", 2, 0)


OVERUSES = [
    'Usage of EmptyDir volume "scratch" exceeds the limit "1Mi". ',
    "Pod ephemeral local storage usage exceeds the total limit of containers 1Mi. ",
    'Container main exceeded its local ephemeral storage limit "1Mi". ',
]


@pytest.mark.parametrize("message", OVERUSES)
def test_passing_its_own_storage_limit_is_a_failure_even_with_exit_code_0(message):
    for run, name in (running_job(maxRestarts=0), side_task(backoffLimit=0)):
        show(run, name, {"main": ended(0)}, "Failed", reason="Evicted", message=message)
        run.settle()
        assert message.strip() in run.status.condition("Failed").message
        assert name in run.pods


def test_an_eviction_for_the_nodes_sake_is_no_failure():
    run, name = side_task(backoffLimit=0)
    show(run, name, {"main": ended(75)}, "Failed", reason="Evicted", message="The node was low on resource")
    run.settle()
    assert (run.counts(), run.status.attempts) == ((0, 0, 1), 2)


def test_passing_its_own_gpu_memory_is_a_failure_and_the_pod_stays():
    run, name = side_task(backoffLimit=0)
    run.change(report={"ended": True, "eviction": {"reason": "QuotaExceeded"}})
    run.change(**exited(137))
    assert "raise spec.gpuMemory" in run.status.condition("Failed").message
    assert name in run.pods


def test_exiting_75_unasked_is_a_failure():
    run, _ = side_task(backoffLimit=0)
    run.change(report={"ended": True}, **exited(75))
    assert "says that it was evicted, and it was not" in run.status.condition("Failed").message


@pytest.mark.parametrize("reason", ["PauseTimeout", "Flooding"])
def test_misconduct_that_goes_on_without_progress_ends_the_task(reason):
    run, _ = side_task(backoffLimit=1)
    for _ in range(5):
        run.settle(run.seconds + 300)
        run.evict(reason)
    assert reason in run.status.condition("Failed").message


@pytest.mark.parametrize(
    ("state", "seconds"),
    [
        ({"trouble": NO_IMAGE, "node": "node"}, 20),
        (
            {"trouble": Trouble(Reason.CONTAINER_CANNOT_START, "attaching", lasting=False), "node": "node"},
            300,
        ),
        ({}, 300),
        ({"node": "node"}, 1800),
    ],
    ids=["image", "volume", "no scheduler", "silent"],
)
def test_a_pod_that_does_not_start_gives_its_slot_back_and_spends_no_retry(state, seconds):
    run, _ = side_task(backoffLimit=0)
    assert run.change(phase="Pending", **state).wake_at == at(seconds)
    run.settle(seconds)
    assert (run.pods, run.counts()) == ({}, (0, 0, 1))
    assert run.status.condition("Running").reason == run.status.start_failure.reason
    run.settle(seconds + 2)
    assert (run.status.phase, run.status.start_failure) == ("Running", None)


def refused_by_the_scheduler(words):
    run, name = side_task(backoffLimit=0)
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    show(run, name, {"main": {}}, "Pending", conditions=[refusal | {"message": f"0/4 nodes: {words}."}])
    return run


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("pod has unbound immediate PersistentVolumeClaims", 300),
        ('waiting for ephemeral volume controller to create the persistentvolumeclaim "a-scratch"', 300),
        ('persistentvolumeclaim "dtaa" not found', 20),
        ('persistentvolumeclaim "data" is being deleted', 20),
        ('persistentvolumeclaim "data" bound to non-existent persistentvolume "disk"', 20),
        ("4 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode", 20),
    ],
)
def test_no_node_is_blamed_for_a_claim_that_is_not_ready(words, seconds):
    run = refused_by_the_scheduler(words)
    assert run.settle(seconds - 1).wake_at == at(seconds)
    assert (run.status.condition("Running").reason, run.status.evictions) == ("Unschedulable", 0)
    run.settle(seconds)
    assert (run.counts(), run.status.avoided_nodes) == ((0, 0, 1), ())
    assert words in run.status.start_failure.message
    run.settle(seconds + 2)
    assert run.status.phase == "Running"


@pytest.mark.parametrize(
    "words",
    [
        "1 node(s) didn't match PersistentVolume's node affinity",
        "1 node(s) didn't find available persistent volumes to bind",
    ],
)
def test_a_node_that_cannot_reach_a_volume_is_passed_over_until_an_edit(words):
    run = refused_by_the_scheduler(words)
    run.settle(20)
    assert (len(run.status.avoided_nodes), run.status.start_failure, run.pods) == (1, None, {})
    run.edit(template=template(args=["--mended"]))
    assert (run.status.phase, run.status.attempts) == ("Running", 2)


@pytest.mark.parametrize("trouble", [UNBOUND, ATTACHING])
def test_a_sweep_waits_for_a_volume_in_one_slot_and_says_why_its_other_indexes_wait(trouble):
    contest = Contest([10, 10])
    contest.add(1, priority=0, width=8)
    contest.troubles["task-0"] = trouble
    contest.add(1, priority=0, width=3)

    def plan():
        for name in ("task-0", "task-1") * 4:
            contest.let_pods_stop()
            contest.plan(name)

    plan()
    placed = contest.tasks["task-0"].status.condition("Placed")
    assert (placed.reason, trouble.message in placed.message) == (trouble.reason, True)

    first = contest.tasks["task-0"].status.placements[0]
    for contest.seconds in range(20, 300, 10):
        plan()
        waiting, working = (contest.tasks[name].status for name in ("task-0", "task-1"))
        assert (waiting.placements, working.active) == ((first,), 3)


@pytest.mark.parametrize(("trouble", "seconds"), [(NO_IMAGE, 20), (UNBOUND, 190), (ATTACHING, 190)])
def test_a_deadline_is_not_promised_while_no_pod_can_start(trouble, seconds):
    run, _ = side_task(fallback={"finishWithin": "200s", "runTime": "10s"})
    run.change(phase="Pending", trouble=trouble)
    on_time = run.status.condition("OnTime")
    assert (on_time.status, on_time.message.endswith(f"but its pod {trouble.message}")) == ("True", True)

    run.settle(seconds)
    on_time = run.status.condition("OnTime")
    assert (on_time.status, on_time.reason) == ("False", "ContainerCannotStart")
    assert trouble.message in on_time.message

    run.settle(seconds + 2)
    run.change(phase="Running", trouble=None)
    assert run.status.condition("OnTime").reason != "ContainerCannotStart"


def test_a_pod_whose_init_container_works_keeps_its_slot():
    run, name = side_task()
    show(
        run,
        name,
        {"main": {"waiting": {}}},
        "Pending",
        initContainerStatuses=[{"name": "a", "state": RUNNING}],
    )
    run.settle(86400)
    assert run.status.attempts == 1


def test_a_task_that_cannot_start_evicts_one_pod_at_most_and_that_one_returns():
    contest = Contest([10, 10])
    contest.add(1, priority=0, width=4)
    contest.settle()
    contest.add(1, priority=10, width=8)
    contest.troubles["task-1"] = NO_IMAGE
    for _ in range(200):
        contest.seconds += 1
        contest.let_pods_stop()
        for name in ("task-1", "task-0"):
            contest.plan(name)
    working = contest.tasks["task-0"].status
    assert (working.evictions, working.active) == (1, 4)


def test_a_missing_secret_is_read_from_the_kubelets_event():
    event = {
        "involvedObject": {"kind": "Pod", "uid": "side-uid"},
        "reason": "FailedMount",
        "message": 'MountVolume.SetUp failed for volume "token" : secret "absent" not found',
        "firstTimestamp": START.isoformat(),
        "lastTimestamp": at(16).isoformat(),
    }
    trouble = parse_event(event).trouble
    assert trouble.lasting
    assert '"absent" not found' in trouble.message
