import pytest

from e2e.cluster.kube import Refused, eventually


def restarts(kube, pod):
    return kube.status("pod", pod)["containerStatuses"][0]["restartCount"]


def test_helm_test_passes(cpu):
    assert "Succeeded" in cpu.helm("test", "freeride")


@pytest.mark.parametrize(
    "value", ["backend=tpu", "kubeletDirectory=/data", "sideTasks.priorityClass.value=5"]
)
def test_the_values_schema_refuses_a_mistake(cpu, value):
    with pytest.raises(Refused, match="schema"):
        cpu.helm("template", "freeride", cpu.chart, f"--set={value}")


def test_the_off_switch_and_uninstall_leave_training_alone_and_nothing_frozen(cpu, kube, light):
    node = cpu.nodes[0]
    kube.apply(light.job("job", node=node), light.task("rider", backoffLimit=0))
    ridden = kube.await_steps("rider")
    (stage,) = kube.await_stages("job", 1)

    cpu.upgrade(harvest={"enabled": False})
    kube.await_reason("st", "rider", "Placed", "HarvestDisabled")
    eventually(lambda: not kube.list("pods", "freeride.dev/side-task"), "the side pod to go")
    cpu.upgrade(harvest={"enabled": True})
    side_pod = kube.await_steps("rider", not_in=ridden["pod"])["pod"]

    cpu.uninstall()
    eventually(lambda: kube.status("pod", side_pod)["phase"] != "Running", "the side task to be evicted")
    assert cpu.frozen_cgroups(node) == []
    kube.await_training(stage["pod"])
    assert restarts(kube, stage["pod"]) == 0
