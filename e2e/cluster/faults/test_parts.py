"""One part of FreeRide or of Kubernetes fails after another, and a single run of training outlasts them."""

import time

import pytest

from e2e.cluster.faults.scene import GRACE_SECONDS
from e2e.cluster.kube import eventually
from e2e.cluster.manifests import on
from e2e.harness.box import Box


@pytest.fixture(scope="module")
def scene(staged):
    with staged("cpu") as scene:
        yield scene


def test_a_sidecar_killed_in_a_bubble_is_restarted_and_adopts_the_side_tasks(scene, release):
    with scene.fault("sidecar killed"):
        release.on_node(scene.node, f"kill -KILL {scene.stop_sidecar()}")


def test_an_upgraded_sidecar_adopts_the_side_tasks(scene, release):
    old = release.pod("sidecar", scene.node)
    with scene.fault("chart upgraded", pauses=False):
        release.upgrade(logLevel="debug")
        release.await_rollout()
    assert release.pod("sidecar", scene.node) != old


@pytest.mark.slow
def test_a_stopped_sidecar_does_not_halt_a_kubelet_that_asks_it_for_the_link(scene, release, light):
    node = scene.node
    with scene.fault("sidecar stopped"):
        scene.stop_sidecar()
        scene.kube.apply(light.pod("newcomer", "greet", {"freeride.dev/link": 1}, **on(node)))

    eventually(lambda: scene.kube.status("pod", "newcomer")["phase"] != "Pending", "the kubelet's answer")
    scene.kube("delete", "pod", "newcomer")


def test_every_resource_registers_again_after_a_kubelet_restart_and_pods_survive(scene, release, light):
    node = scene.node

    def registrations():
        return release.kube("logs", release.pod("sidecar", node)).count("registered with the kubelet")

    before = registrations()
    with scene.fault("kubelet restarted", pauses=False):
        release.restart_kubelet(node)

    eventually(lambda: registrations() >= before + 3, "the link, the device and its slots to register again")
    scene.kube.apply(light.task("next", "--steps=5"))
    scene.kube.await_complete("next")
    scene.kube("delete", "st", "next")


@pytest.mark.slow
def test_an_operator_killed_while_it_places_tasks_runs_each_index_to_success_once(scene, release, light):
    operator = release.operator()
    node, pid = operator["spec"]["nodeName"], release.pid(operator["metadata"]["name"])

    def is_back():
        (container,) = release.operator()["status"]["containerStatuses"]
        return container["ready"] and container["restartCount"]

    with scene.fault("operator killed", pauses=False):
        scene.kube.apply(light.task("shards", "--steps=5", completions=3, parallelism=2, backoffLimit=0))
        eventually(lambda: scene.placement("shards"), "a first placement")
        release.on_node(node, f"kill -KILL {pid}")
        killed = time.time()
        eventually(is_back, "the operator to be ready again")
        scene.record("operator killed: it is ready", time.time() - killed)

    assert scene.kube.await_complete("shards")["completedIndexes"] == "0-2"
    pods = scene.kube.list("pods", "freeride.dev/side-task=shards", "status.phase=Succeeded")
    assert sorted(pod["metadata"]["labels"]["freeride.dev/index"] for pod in pods) == ["0", "1", "2"]
    scene.kube("delete", "st", "shards")


@pytest.mark.slow
def test_a_task_deleted_while_it_is_frozen_goes_within_its_grace_period(scene, release, light):
    # Beside tasks of a higher priority that never rest, it stays frozen.
    doomed = light.task("doomed", program="plain", priority=-1)
    doomed["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 3
    with scene.fault("frozen task deleted", pauses=False):
        scene.kube.apply(doomed)
        container = eventually(
            lambda: scene.kube.container_id(scene.placement("doomed")["pod"]), "its container"
        )
        eventually(lambda: container in str(release.frozen_cgroups(scene.node)), "it to be frozen")
        scene.kube("delete", "st", "doomed")
        deleted = time.time()
        eventually(lambda: not scene.kube.list("pods", "freeride.dev/side-task=doomed"), "its pod to go")
        scene.record("frozen task deleted: its pod is gone", time.time() - deleted)


def evicted_for(scene, task):
    status = scene.kube.status("st", task)
    return not status.get("placements") and status["lastPlacement"]["eviction"]["reason"]


@pytest.mark.slow
def test_a_sidecar_that_stays_dead_leaves_no_task_running_or_holding_memory(scene, release):
    node, kube = scene.node, scene.kube
    plain, pods = scene.placement("plain")["pod"], [scene.placement(task)["pod"] for task in scene.tasks]
    pids = " ".join(f"/proc/{release.pid(pod, kube)}" for pod in pods)
    with scene.fault("sidecar back after staying dead", evicts=True):
        scene.stop_sidecar()
        died = time.time()
        with scene.without("sidecar"):
            kube.await_reason("ptj", "job", "Harvesting", "SidecarLost")
            kube.await_reason("st", "plain", "Running", "SidecarLost")
            scene.record("sidecar stays dead: the status says so", time.time() - died)

            eventually(lambda: time.time() > died + 15, "long enough to tell that it no longer runs")
            ran_seconds = kube.json_log(plain, "--tail=1")[0]["at"] - died
            assert ran_seconds < 8
            scene.record("sidecar stays dead: the ungated task is frozen", max(ran_seconds, 0))

            # A kubelet that starts admits every pod again, and no plugin answers for the trainer's link.
            release.restart_kubelet(node)
            eventually(
                lambda: release.on_node(node, f"ls -d {pids} 2>/dev/null | wc -l") == "0\n", "their end"
            )
            scene.record("sidecar stays dead: the tasks' memory is free", time.time() - died)
            for task in scene.tasks:
                assert eventually(lambda task=task: evicted_for(scene, task), "an eviction") == "SidecarLost"
            assert release.frozen_cgroups(node) == []


@pytest.mark.slow
def test_with_the_warden_gone_too_the_operator_ends_the_tasks_frozen_or_not(scene, release):
    node = scene.node
    warden = release.pid(release.pod("warden", node))
    with scene.fault("sidecar and warden back", evicts=True):
        release.on_node(node, f"kill -STOP {warden}")
        scene.stop_sidecar()
        died = time.time()
        with scene.without("sidecar"):
            try:
                for task in scene.tasks:
                    assert (
                        eventually(lambda task=task: evicted_for(scene, task), "an eviction") == "SidecarLost"
                    )
                scene.record(
                    f"warden gone too, {GRACE_SECONDS} s of grace: the pods are gone", time.time() - died
                )
                assert release.frozen_cgroups(node) == []
            finally:
                release.on_node(node, f"kill -CONT {warden}")


# Last, because the kubelets' own watches may take another minute to come back.
@pytest.mark.slow
@pytest.mark.usefixtures("boxed")
def test_harvesting_goes_on_while_the_api_server_is_away_for_a_minute(scene):
    with scene.fault("API server away for 60 s", pauses=False):
        with Box("control").without("kube-apiserver"):
            began = time.time()
            time.sleep(60)
        back = time.time()
        eventually(lambda: scene.kube("get", "--raw=/readyz"), "the API server")

    scene.record(
        "API server away for 60 s: the status is current, from the server's start", time.time() - back
    )
    assert any(began + 50 < step["at"] < back for step in scene.log(scene.chain, began))
