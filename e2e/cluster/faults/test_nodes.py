"""A whole node goes, and takes the trainer and the operator with it."""

import time

import pytest

from e2e.cluster.kube import eventually
from e2e.harness.box import Box

pytestmark = pytest.mark.slow

# Kubernetes waits five minutes otherwise.
IMPATIENT = [
    {
        "key": "node.kubernetes.io/unreachable",
        "operator": "Exists",
        "tolerationSeconds": 20,
        "effect": "NoExecute",
    }
]


@pytest.fixture(scope="module")
def scene(staged):
    with staged("cpu", tolerations=IMPATIENT) as scene:
        yield scene


def test_a_drain_ends_and_the_job_and_its_tasks_move(scene, release):
    node = scene.node
    try:
        with scene.fault("node drained", evicts=True):
            began = time.time()
            scene.kube("drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=100s")
            scene.record("node drained: the drain ends", time.time() - began)
        assert scene.node != node
        assert release.frozen_cgroups(node) == []
        assert any("was deleted" in event["message"] for event in scene.kube.events("job"))
    finally:
        scene.kube("uncordon", node)


@pytest.mark.usefixtures("boxed")
def test_a_lost_node_is_reported_and_the_job_and_its_tasks_move(scene, release):
    box, kube = Box(scene.node), scene.kube
    assert release.operator()["spec"]["nodeName"] == box.name, "the drain has left both on one node"
    with scene.fault(None, evicts=True):
        box.power_off()
        lost = time.time()
        try:
            eventually(
                lambda: any(
                    f"node {box.name} is not ready" in each["message"] for each in kube.events("job")
                ),
                "an Event about the node",
            )
            scene.record("node lost, with the operator: the status says so", time.time() - lost)
            eventually(lambda: kube.await_steps(scene.chain)["node"] != box.name, "the task to move")
            scene.record("node lost, tolerated for 20 s: side work goes on elsewhere", time.time() - lost)
        finally:
            box.power_on()
            box.load_images()
    release.await_rollout()
