"""Side tasks in namespaces with a ResourceQuota, a LimitRange or a cap of the chart's."""

import pytest

from e2e.cluster.kube import condition, eventually
from e2e.cluster.manifests import main_container, mount, resource, selecting, stateful_set
from e2e.cluster.release import SHORT_OF_DISK

pytestmark = pytest.mark.usefixtures("cpu")


def limit(kube, hard):
    kube.apply(resource("v1", "ResourceQuota", "team", {"hard": hard}))
    eventually(lambda: kube.status("resourcequota", "team")["used"], "the quota to take effect")


def needing_1gi(manifest):
    main_container(manifest)["resources"]["requests"] = {"memory": "1Gi"}
    return manifest


def await_side_pods(kube, count):
    def running():
        pods = kube.list("pods", "freeride.dev/side-task", "status.phase=Running")
        return sum("deletionTimestamp" not in pod["metadata"] for pod in pods) == count

    eventually(running, f"{count} side pods to run")


@pytest.fixture
def crowded(cpu, new_namespace, light):
    """A namespace with a quota of 3Gi, and three side pods of 1Gi that ride another namespace's job."""
    kube, neighbour = new_namespace(), new_namespace()
    limit(kube, {"requests.memory": "3Gi"})
    neighbour.apply(light.job("host", node=cpu.nodes[0], harvest={"allowNamespaces": [kube.namespace]}))
    riders = light.task(
        "riders", program="plain", completions=3, parallelism=3, jobSelector={"matchLabels": {"name": "host"}}
    )
    riders["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 60
    kube.apply(needing_1gi(riders))
    await_side_pods(kube, 3)
    yield kube
    kube("delete", "st", "riders")
    kube("delete", "pods", "--selector=freeride.dev/side-task", "--grace-period=1", "--wait=false")


def test_side_pods_yield_their_quota_to_trainers_and_never_take_it_while_one_restarts(crowded, light):
    kube = crowded
    kube.apply(needing_1gi(light.job("job")))
    kube.await_reason("ptj", "job", "Running", "PodsRunning")
    before = kube.status("st", "riders")
    assert (before["evictions"], before["failed"]) == (1, 0)

    kube.touch(kube.status("ptj", "job")["workers"][0]["pod"], "/tmp/fail")
    eventually(lambda: kube.status("ptj", "job")["restarts"] == 1, "a restart")
    kube.await_reason("ptj", "job", "Running", "PodsRunning")
    assert kube.status("st", "riders")["attempts"] == before["attempts"]

    kube.patch("ptj", "job", {"suspend": True})
    await_side_pods(kube, 3)

    watched = stateful_set("watched", light.template("trainer", limits={"freeride.dev/cpu-device": 1}))
    kube.apply(selecting("watched"), needing_1gi(watched))
    kube.await_reason("ptj", "watched", "Running", "PodsRunning")
    before = kube.status("st", "riders")
    kube("delete", "pod", "watched-0")
    eventually(lambda: kube.status("pod", "watched-0")["phase"] == "Running", "its pod to be replaced")
    assert (kube.status("st", "riders")["attempts"], before["evictions"]) == (before["attempts"], 2)


def test_tasks_that_wait_on_a_quota_say_so_write_nothing_and_start_when_it_allows(kube, light):
    limit(kube, {"pods": "1"})
    kube.apply(light.job("job"))
    (stage,) = kube.await_stages("job", 1)
    kube.apply(*(light.task(f"waiting-{number}") for number in range(40)))

    def versions():
        tasks = kube.list("st")
        reasons = {condition(each, "Placed")["reason"] for each in tasks}
        return reasons == {"ResourceQuotaFull"} and [each["metadata"]["resourceVersion"] for each in tasks]

    before = eventually(versions, "every task to name the quota")
    for _ in range(5):
        kube.await_training(stage["pod"])
    assert versions() == before
    assert not kube.list("events", fields="reason=CreateFailed")

    limit(kube, {"pods": "2"})
    await_side_pods(kube, 1)
    assert sum(each["status"]["attempts"] for each in kube.list("st")) == 1


def test_a_limit_range_sets_a_side_pods_memory_in_place_of_the_chart(kube, light):
    bounds = {"type": "Container", "max": {"memory": "1Gi"}, "default": {"memory": "512Mi"}}
    kube.apply(resource("v1", "LimitRange", "team", {"limits": [bounds]}))
    kube.apply(light.job("job"), light.task("rider", "--steps=5", gpuMemory="128Mi"))

    pod = kube.get("pod", kube.await_complete("rider")["lastPlacement"]["pod"])

    assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "640Mi"


@pytest.mark.slow
def test_a_side_pod_that_passes_its_namespaces_cap_on_storage_fails_and_training_goes_on(
    new_namespace, light
):
    kube = new_namespace(name=SHORT_OF_DISK)
    task = light.task("hoarder", backoffLimit=0)
    main_container(task)["command"] = ["sh", "-c", "head -c 16M /dev/zero >/scratch/data; exec sleep 3600"]
    mount(task["spec"]["template"], "scratch", "/scratch", {"emptyDir": {}})
    kube.apply(light.job("job"), task)
    (stage,) = kube.await_stages("job", 1)

    failure = eventually(lambda: condition(kube.get("st", "hoarder"), "Failed"), "the kubelet to notice", 240)

    assert "8Mi" in failure["message"]
    kube.await_training(stage["pod"])
