from e2e.cluster.kube import eventually


def test_uninstalling_leaves_training_alone_and_nothing_frozen(cpu, kube, light):
    kube.apply(light.job("job"), light.task("rider"))
    placement = kube.await_steps("rider")
    (stage,) = kube.await_stages("job", 1)

    cpu.uninstall()

    eventually(
        lambda: kube.status("pod", placement["pod"])["phase"] != "Running", "the side task to be evicted"
    )
    assert cpu.frozen_cgroups(stage["node"]) == []
    kube.await_training(stage["pod"])


def test_the_off_switch_evicts_side_tasks_until_it_is_undone_and_leaves_training_alone(nvidia, kube, light):
    kube.apply(light.job("job"), light.task("rider", backoffLimit=0))
    ridden = kube.await_steps("rider")
    (stage,) = kube.await_stages("job", 1)

    nvidia.upgrade(harvest={"enabled": False})

    kube.await_reason("st", "rider", "Placed", "HarvestDisabled")
    eventually(lambda: not kube.list("pods", "freeride.dev/side-task"), "the side pod to go")
    kube.await_training(stage["pod"])

    nvidia.upgrade(harvest={"enabled": True})

    kube.await_steps("rider", not_in=ridden["pod"])
    kube.await_training(stage["pod"])
    assert kube.status("pod", stage["pod"])["containerStatuses"][0]["restartCount"] == 0
