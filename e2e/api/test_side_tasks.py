import pytest

from e2e.api.control_plane import ROOT, until
from e2e.api.simulated import end, finish_deleting, task, template
from freeride_api.quantity import GIB

pytestmark = pytest.mark.usefixtures("operator")


def environment(pod):
    return {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}


def run(tenant, node, name="side", **which):
    placement, pod = tenant.placed(name, **which)
    node.start(pod)
    return placement, pod


def finish(api, node, placement, pod, code=0, **report):
    end(api, pod, code)
    node.report(placement, ended=True, **report)


def test_a_task_is_pinned_to_a_trainers_gpu_reports_progress_and_completes(api, tenant, node):
    trainer = tenant.train(node, [2, 8])
    tenant.apply(task(gpuMemory="4Gi", gpuThreadPercent=50))
    placement, pod = run(tenant, node)

    assert (placement["podUID"], placement["trainerPodUID"]) == (
        pod["metadata"]["uid"],
        trainer["metadata"]["uid"],
    )
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {
        "freeride.dev/gpu-1": "1",
        "memory": "12Gi",
    }
    assert environment(pod)["NVIDIA_VISIBLE_DEVICES"] == node.devices[1]["id"]
    assert environment(pod)["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=4096M"
    assert environment(pod)["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "50"
    assert {"key": "nvidia.com/gpu", "operator": "Exists"} in pod["spec"]["tolerations"]

    node.report(placement, state="RUNNING", interface="Iterative", steps=120, stepsPerSecond=7.5)
    until(lambda: tenant.status("side")["steps"] == 120)
    assert tenant.status("side")["placements"][0]["state"] == "RUNNING"
    row = api.kubectl("get", "st", "-n", tenant.name, "--no-headers").stdout.split()
    assert row[:7] == ["side", "Running", "PodsRunning", "0/1", f"{tenant.name}/gpt", node.name, "120"]

    finish(api, node, placement, pod, steps=200)
    api.kubectl("wait", "-n", tenant.name, "--for=condition=Complete", "st/side")
    assert tenant.status("side")["steps"] == 200
    api.delete("sidetasks", tenant.name, "side")
    until(lambda: not tenant.pods("side"))


def test_an_evicted_program_that_exits_0_is_queued_again_and_moves_to_another_job(api, tenant, node):
    first = tenant.train(node, [8], name="first")
    tenant.apply(task(gpuMemory="4Gi", backoffLimit=0))
    placement, pod = run(tenant, node)
    tenant.condition("side", "Running", "PodsRunning")
    tenant.train(node, [8], name="second")

    end(api, pod, 0)
    end(api, first, 0)
    tenant.condition("first", "Complete", "Completed")
    node.report(
        placement, ended=True, eviction={"reason": "TrainerEnded", "message": "the trainer has ended"}
    )

    assert tenant.placed("side", attempts=2)[0]["job"] == f"{tenant.name}/second"
    status = tenant.status("side")
    assert (status["succeeded"], status["failed"], status["evictions"]) == (0, 0, 1)
    assert "TrainerEnded" in tenant.events("side", "Evicted")[0]["message"]


def test_six_completions_run_each_index_to_success_once(api, tenant, node):
    tenant.train(node, [8, 8, 8])
    tenant.apply(task(gpuMemory="1Gi", completions=6, parallelism=3))
    assert len({tenant.placed("side", index=index)[0]["device"] for index in range(3)}) == 3
    for index in range(6):
        finish(api, node, *run(tenant, node, index=index))
        assert tenant.status("side")["active"] <= 3
    tenant.condition("side", "Complete", "Completed")
    assert sorted(environment(pod)["JOB_COMPLETION_INDEX"] for pod in tenant.pods("side")) == list("012345")
    assert tenant.status("side")["completedIndexes"] == "0-5"


def test_failures_spend_the_backoff_limit(api, tenant, node):
    tenant.train(node, [8])
    tenant.apply(task(gpuMemory="1Gi", backoffLimit=1))
    for attempt in (1, 2):
        finish(api, node, *run(tenant, node, attempts=attempt), code=1)
    assert "exited with code 1" in tenant.condition("side", "Failed", "BackoffLimitExceeded")["message"]


def test_a_task_too_large_waits_with_the_numbers_and_starts_when_room_appears(tenant, node):
    tenant.train(node, [4, 6, 9])
    tenant.apply(task(gpuMemory="12Gi"))
    message = tenant.condition("side", "Placed", "InsufficientMemory")["message"]
    assert message == f"needs 12Gi; the most any GPU offers is 9Gi (job {tenant.name}/gpt, stage 2)"
    node.devices[0]["offeredBytes"] = 13 * GIB
    node.publish()
    assert tenant.placed("side")[0]["deviceIndex"] == 0


def test_a_higher_priority_evicts_a_lower_and_no_other_task_takes_the_room_meanwhile(api, tenant, node):
    tenant.train(node, [10])
    tenant.apply(task("low", gpuMemory="6Gi"))
    _, low = run(tenant, node, "low")
    tenant.apply(task("high", gpuMemory="8Gi", priority=5))
    tenant.condition("high", "Placed", "AwaitingEviction")
    tenant.apply(task("small", gpuMemory="4Gi"))
    tenant.condition("small", "Placed", "InsufficientMemory")
    assert tenant.pods("high") == []

    finish_deleting(api, low)
    tenant.placed("high")
    tenant.condition("low", "Placed", "InsufficientMemory")
    assert "Preempted" in tenant.events("low", "Evicted")[0]["message"]
    assert tenant.pods("small") == []

    api.delete("sidetasks", tenant.name, "high")
    tenant.placed("low", attempts=2)
    tenant.placed("small")


def test_tasks_applied_at_once_never_oversell_a_device(tenant, node):
    tenant.train(node, [10, 10])
    names = [f"side-{number}" for number in range(12)]
    for name in names:
        tenant.apply(task(name, gpuMemory="3Gi"))

    def settled():
        statuses = [tenant.status(name) for name in names]
        return all(each["active"] or "needs 3Gi" in str(each["conditions"]) for each in statuses) and statuses

    devices = [each["deviceIndex"] for status in until(settled) for each in status["placements"]]
    assert sorted(devices) == [0, 0, 0, 1, 1, 1]


def test_a_task_of_unknown_size_is_profiled_and_gives_back_what_another_needs(api, tenant, node):
    tenant.train(node, [20])
    tenant.apply(task())
    placement, pod = run(tenant, node)
    assert (placement["profiling"], placement["quotaBytes"]) == (True, 18 * GIB)
    tenant.apply(task("other", gpuMemory="10Gi"))
    tenant.condition("other", "Placed", "InsufficientMemory")

    node.report(placement, peakMemoryBytes=2 * GIB, stepSeconds=0.015, harvestedSeconds=3)
    finish_deleting(api, pod)
    tenant.placed("other")
    profile = tenant.status("side")["profile"]
    assert (profile["peakMemoryBytes"], profile["stepSeconds"]) == (2 * GIB, 0.015)
    assert 2 * GIB < tenant.placed("side", attempts=2)[0]["quotaBytes"] == profile["quotaBytes"] < 3 * GIB


def test_an_edited_quota_and_a_suspension_each_restart_the_pod_on_the_same_checkpoints(api, tenant, node):
    tenant.train(node, [8])
    pod = template(volumeMounts=[{"name": "state", "mountPath": "/ckpt"}])
    pod["spec"]["volumes"] = [{"name": "state", "persistentVolumeClaim": {"claimName": "state"}}]
    tenant.apply(task(template=pod, gpuMemory="2Gi", checkpoint={"path": "/ckpt"}, backoffLimit=0))
    _, first = run(tenant, node)
    tenant.edit("side", gpuMemory="3Gi")
    finish_deleting(api, first)
    _, second = run(tenant, node, attempts=2)
    assert environment(second)["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=3072M"

    tenant.edit("side", suspend=True)
    finish_deleting(api, second)
    until(lambda: tenant.status("side")["active"] == 0)
    assert tenant.status("side")["phase"] == "Suspended"
    tenant.edit("side", suspend=False, checkpoint={"interval": "10s", "grace": "30s"})
    _, third = tenant.placed("side", attempts=3)
    assert environment(third)["FREERIDE_CHECKPOINT_INTERVAL"] == "10"
    assert third["spec"]["terminationGracePeriodSeconds"] == 45
    assert {environment(each)["FREERIDE_CHECKPOINT_DIR"] for each in (first, second, third)} == {
        "/ckpt/side/0"
    }


def test_a_task_rides_another_namespaces_job_only_while_that_job_allows_it(api, tenant, new_tenant, node):
    guest = new_tenant()
    tenant.train(node, [8])
    guest.apply(task(gpuMemory="1Gi"))
    assert tenant.name not in guest.condition("side", "Placed", "NoJob")["message"]
    tenant.edit("gpt", harvest={"allowNamespaces": [guest.name]})
    _, pod = run(guest, node)
    tenant.edit("gpt", harvest={"allowNamespaces": []})
    finish_deleting(api, pod)
    guest.condition("side", "Placed", "NoJob")


def test_placement_respects_the_job_selector_taints_and_the_nodes_cpu(api, tenant, new_node):
    tenant.train(new_node(), [8], name="other")
    node = new_node(cpu="2")
    tenant.train(node, [8], labels={"team": "a"})
    api.patch("nodes", None, node.name, {"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}})
    hungry = template(resources={"requests": {"cpu": 2.5}})
    tenant.apply(task(template=hungry, gpuMemory="1Gi", jobSelector={"matchLabels": {"team": "a"}}))
    assert "repair:NoSchedule" in tenant.condition("side", "Placed", "NodeUnsuitable")["message"]
    api.patch("nodes", None, node.name, {"spec": {"taints": []}})
    assert "needs 2.5 cpu" in tenant.condition("side", "Placed", "InsufficientNodeResources")["message"]
    api.patch("nodes", None, f"{node.name}/status", {"status": {"allocatable": {"cpu": "4"}}})
    assert tenant.placed("side")[0]["node"] == node.name


def test_a_pod_that_copies_a_side_pod_gets_no_placement_and_is_deleted(api, tenant, node):
    tenant.train(node, [8])
    tenant.apply(task(gpuMemory="1Gi"))
    placement, pod = tenant.placed("side")
    copied = {field: pod["metadata"][field] for field in ("labels", "ownerReferences")}
    api.create("pods", tenant.name, {"metadata": copied | {"name": "copy"}, "spec": pod["spec"]})
    until(lambda: len(tenant.pods("side")) == 1)
    assert tenant.status("side")["placements"] == [placement]


def test_a_template_that_pod_security_refuses_reaches_a_condition(tenant, node):
    tenant.train(node, [8])
    tenant.apply(task(template=template(securityContext={}), gpuMemory="1Gi"))
    assert "PodSecurity" in tenant.condition("side", "Running", "CreateFailed")["message"]
    assert tenant.status("side")["failed"] == 0


def test_a_bad_template_fails_the_task_in_plain_words_until_it_is_corrected(tenant, node):
    tenant.train(node, [8])
    tenant.apply(
        task(template=template(volumeMounts=[{"name": "nowhere", "mountPath": "/v"}]), gpuMemory="1Gi")
    )
    assert "nowhere" in tenant.condition("side", "Failed", "InvalidTemplate")["message"]
    tenant.edit("side", template=template())
    tenant.placed("side", attempts=2)


def test_a_deleted_tasks_memory_is_not_given_away_until_its_pod_has_stopped(api, tenant, node):
    tenant.train(node, [8])
    tenant.apply(task(gpuMemory="6Gi"))
    placement, pod = run(tenant, node)
    node.report(placement, quotaBytes=6 * GIB)
    until(lambda: tenant.status("side")["placements"][0]["state"])
    api.delete("sidetasks", tenant.name, "side")
    tenant.apply(task("next", gpuMemory="6Gi"))
    tenant.condition("next", "Placed", "AwaitingEviction")
    finish_deleting(api, pod)
    tenant.placed("next")


def test_the_examples_apply_as_they_are_and_make_pods_in_a_restricted_namespace(api, tenant, node):
    assert "Warning" not in api.kubectl("apply", "-n", tenant.name, "-f", ROOT / "examples").stderr

    def pods(label):
        return api.list("pods", tenant.name, labelSelector=f"freeride.dev/{label}")

    until(lambda: len(pods("job")) == 2)
    for stage, pod in enumerate(pods("job")):
        node.train(pod, [40], first_stage=stage)
    # The task of unknown size takes most of a device, so the others are given theirs in turn.
    for name in ("embedding", "sweep", "resnet18"):
        until(lambda name=name: pods(f"side-task={name}"))
        api.delete("sidetasks", tenant.name, name)
