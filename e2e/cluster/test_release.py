import pytest

from e2e.cluster.kube import Refused, eventually


def restarts(kube, pod):
    return kube.status("pod", pod)["containerStatuses"][0]["restartCount"]


def await_more_steps(kube, task):
    seen = kube.status("st", task)["steps"]
    eventually(lambda: kube.status("st", task)["steps"] > seen, f"{task} to do more steps")


def test_helm_test_passes(cpu):
    assert "Succeeded" in cpu.helm("test", "freeride")


@pytest.mark.parametrize(
    "value", ["backend=tpu", "kubeletDirectory=/data", "sideTasks.priorityClass.value=5"]
)
def test_the_values_schema_refuses_a_mistake(cpu, value):
    with pytest.raises(Refused, match="schema"):
        cpu.helm("template", "freeride", cpu.chart, f"--set={value}")


def test_every_resource_registers_again_after_a_kubelet_restart_and_pods_survive(cpu, kube, light):
    if not cpu.target.disposable:
        pytest.skip("restarts a kubelet")
    node = cpu.nodes[0]
    kube.apply(light.job("job", node=node), light.task("rider"))
    ridden = kube.await_steps("rider")
    registered = cpu.kube("logs", cpu.pod("sidecar", node)).count("registered with the kubelet")

    cpu.on_node(node, 'kill "$(pidof -s kubelet)"')

    def registrations():
        return cpu.kube("logs", cpu.pod("sidecar", node)).count("registered with the kubelet") - registered

    eventually(lambda: registrations() >= 3, "the link, the device and its slots to register again")
    kube.apply(light.task("next", "--steps=5"))
    kube.await_complete("next")
    after = kube.await_steps("rider")
    assert (after["podUID"], after["trainerPodUID"]) == (ridden["podUID"], ridden["trainerPodUID"])


def test_upgrade_off_switch_and_uninstall_leave_training_alone_and_nothing_frozen(cpu, kube, light):
    node = cpu.nodes[0]
    kube.apply(light.job("job", node=node), light.task("rider", backoffLimit=0))
    ridden = kube.await_steps("rider")
    (stage,) = kube.await_stages("job", 1)
    old_sidecar = cpu.pod("sidecar", node)

    cpu.install(logLevel="debug")
    assert cpu.pod("sidecar", node) != old_sidecar
    await_more_steps(kube, "rider")
    await_more_steps(kube, "rider")
    assert kube.await_steps("rider")["podUID"] == ridden["podUID"], "the new sidecar adopts it"

    cpu.install(logLevel="debug", harvest={"enabled": False})
    kube.await_reason("st", "rider", "Placed", "HarvestDisabled")
    eventually(lambda: not kube.list("pods", "freeride.dev/side-task"), "the side pod to go")
    cpu.install(logLevel="debug")
    side_pod = kube.await_steps("rider", not_in=ridden["pod"])["pod"]

    cpu.uninstall()
    eventually(lambda: kube.status("pod", side_pod)["phase"] != "Running", "the side task to be evicted")
    assert cpu.frozen_cgroups(node) == []
    kube.await_training(stage["pod"])
    assert restarts(kube, stage["pod"]) == 0
