"""Faults where, as on a GPU node, a trainer's device comes from NVIDIA's plugin and not from the sidecar."""

import time

import pytest

from e2e.cluster.kube import eventually
from e2e.cluster.manifests import mount, on
from e2e.harness.box import Box
from freeride_api.quantity import parse_bytes, parse_quantity

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nvidia")]

REQUESTS = {"cpu": "500m", "memory": "4Gi"}
GPUS = "/proc/1/root/run/nvidia/gpus"  # the stand-in's state


@pytest.fixture(scope="module")
def scene(staged, release):
    with staged("nvidia", node=release.nodes[0], requests=REQUESTS) as scene:
        yield scene


def await_new_trainer(scene, old):
    eventually(lambda: scene.trainer != old and scene.kube.json_log(scene.trainer), "training to restart")


def test_when_nvml_fails_side_tasks_stop_and_the_job_says_why(scene, release):
    with scene.fault("NVML back after failing", evicts=True):
        release.on_node(scene.node, f"touch {GPUS}/fails")
        try:
            assert (
                "GPU is lost" in scene.kube.await_reason("ptj", "job", "Harvesting", "DeviceFault")["message"]
            )
            eventually(lambda: not scene.kube.list("pods", "freeride.dev/side-task"), "the side pod to go")
        finally:
            release.on_node(scene.node, f"rm {GPUS}/fails")


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_an_mps_daemon_that_ends_or_hangs_is_replaced_and_reaches_no_other_gpu(scene, release, light, signal):
    kube = scene.kube
    with scene.fault(f"another GPU's MPS daemon gets SIG{signal}", pauses=False):
        task = light.task("next", backoffLimit=0, jobSelector={"matchLabels": {"name": "other"}})
        kube.apply(light.job("other", node=scene.node), task)
        before = kube.await_steps("next")
        pipes, client = f"/proc/1/root/run/freeride-mps/{before['device']}", release.pid(before["pod"], kube)
        devices = kube.status("harvestnode", scene.node)["devices"]
        (index,) = (each["index"] for each in devices if each["id"] == before["device"])
        release.on_node(scene.node, f"touch {pipes}/clients/{client}; echo 1 {index} >{GPUS}/users/{client}")
        pid = f"cat {pipes}/pid"
        old, struck = release.on_node(scene.node, pid), time.time()
        release.on_node(scene.node, f"kill -{signal} {old}")
        kube.await_steps("next", not_in=before["pod"])
        scene.record(f"MPS daemon gets SIG{signal}: its GPU's task runs again", time.time() - struck)
        assert release.on_node(scene.node, pid) != old
        assert kube.status("st", "next")["failed"] == 0
    kube("delete", "st/next", "ptj/other")


def test_a_task_does_not_linger_on_a_gpu_that_a_pod_of_no_job_has_taken(scene, light):
    kube, node = scene.kube, scene.node
    slow = light.task("slow", "--hang-on-save", jobSelector={"matchLabels": {"name": "brief"}})
    slow["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 3600
    slow["spec"]["checkpoint"] = {"path": "/checkpoints", "interval": "1h"}
    slow["spec"]["template"] = mount(slow["spec"]["template"], "scratch", "/checkpoints", {"emptyDir": {}})
    stranger = light.pod("stranger", "trainer", {"nvidia.com/gpu": 3}, **on(node))
    with scene.fault("GPU handed on", pauses=False):
        kube.apply(light.job("brief", node=node), slow)
        pod = kube.await_steps("slow")["pod"]
        kube.apply(stranger)
        kube("delete", "ptj", "brief")
        eventually(lambda: kube.json_log("stranger"), "the stranger to run")
        eventually(lambda: not kube.list("pods", fields=f"metadata.name={pod}"), "the side pod to go")
        # Its window for a checkpoint would have been 40 s.
        lingered_seconds = time.time() - kube.json_log("stranger")[0]["at"]
        assert lingered_seconds < 20
        scene.record("GPU handed on: the side pod is gone, from the next pod's start", lingered_seconds)
    kube("delete", "st/slow", "pod/stranger")


def test_a_restarting_trainer_displaces_side_pods_that_fill_its_node(scene, light):
    kube, node, old = scene.kube, scene.node, scene.trainer
    allocatable = kube.status("node", node)["allocatable"]
    # It fits only while the trainer is away.
    requests = {
        "cpu": str(parse_quantity(allocatable["cpu"]) - parse_quantity("450m")),
        "memory": str(parse_bytes(allocatable["memory"]) - parse_bytes("3Gi")),
    }
    filler = light.task("filler", jobSelector={"matchLabels": {"name": "other"}}, backoffLimit=0)
    filler["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] = requests
    with scene.fault("trainer restarted on a full node", evicts=True):
        kube.apply(light.job("other", node=node), filler)
        kube.await_reason("st", "filler", "Placed", "InsufficientNodeResources")
        kube.patch("ptj", "job", {"suspend": True})
        kube.await_steps("filler")
        kube.patch("ptj", "job", {"suspend": False})
        resumed = time.time()
        await_new_trainer(scene, old)
        scene.record("node full of side pods: training runs", kube.json_log(scene.trainer)[0]["at"] - resumed)

    kube.await_reason("st", "filler", "Placed", "InsufficientNodeResources")
    status = kube.status("st", "filler")
    assert (status["evictions"], status["failed"]) == (1, 0)
    kube("delete", "st/filler", "ptj/other")


def fail_trainer(scene, circumstance):
    old = scene.trainer
    scene.kube.touch(old, "/tmp/fail")
    failed = time.time()
    await_new_trainer(scene, old)
    started = scene.kube.json_log(scene.trainer)[0]["at"]
    scene.record(f"trainer fails {circumstance}: training runs again", started - failed)


def test_a_trainer_that_restarts_while_the_sidecar_is_down_is_harvested_when_it_returns(scene, release):
    side = release.pid(scene.placement(scene.chain)["pod"], scene.kube)
    with scene.fault("sidecar back, to a new trainer", restarts=1, evicts=True), scene.without("sidecar"):
        scene.kube.await_reason("ptj", "job", "Harvesting", "SidecarLost")
        fail_trainer(scene, "with the sidecar down")
        assert release.on_node(scene.node, f"test -e /proc/{side} || echo gone") == "gone\n"
        scene.kube.await_reason("ptj", "job", "Harvesting", "SidecarLost")


def test_a_trainer_restarts_without_the_link_while_nothing_offers_it(scene, release):
    with scene.fault("link back at the next restart", restarts=2, evicts=None):
        with scene.without("link"):
            fail_trainer(scene, "with the link's pod down")
            scene.kube.await_reason("ptj", "job", "Harvesting", "LinkMissing")
        eventually(lambda: release.offers_link(scene.node), "the link to be back")
        scene.assert_training_undisturbed()
        scene.kube.touch(scene.trainer, "/tmp/fail")


def test_a_stopped_link_pod_does_not_halt_a_kubelet_that_asks_it_for_the_link(scene, release, light):
    node = scene.node
    with scene.fault("link's pod stopped", pauses=False):
        release.on_node(node, f"kill -STOP {release.pid(release.pod('link', node))}")
        scene.kube.apply(light.pod("newcomer", "greet", {"freeride.dev/link": 1}, **on(node)))
        eventually(lambda: scene.kube.status("pod", "newcomer")["phase"] != "Pending", "the kubelet's answer")
    scene.kube("delete", "pod", "newcomer")
    release.await_rollout()


@pytest.mark.usefixtures("boxed")
def test_pods_that_a_rebooted_node_rejects_are_replaced_with_the_link_and_spend_no_retry(scene, release):
    box = Box(scene.node)
    with scene.fault("node rebooted", evicts=True):
        box.power_off()
        box.power_on()
        box.load_images()

    assert any("spends no restart" in event["message"] for event in scene.kube.events("job"))
    release.await_rollout()
