from e2e.cluster.kube import eventually
from e2e.cluster.manifests import RESTRICTED, main_container
from e2e.cluster.supplied import assert_is_supplied, without_sdk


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


def test_an_upgrade_that_waits_keeps_savings_and_replaces_an_mps_pod_only_without_clients(
    nvidia, kube, light
):
    busy, idle = nvidia.nodes
    job = without_sdk(light.job("job", node=busy, harvest={"sharing": "Shared"}), kube.target)
    main_container(job)["securityContext"] = RESTRICTED | {"readOnlyRootFilesystem": True}
    kube.apply(job, light.task("rider", "--busy", backoffLimit=0))
    trainer = kube.await_stages("job", 1)[0]["pod"]
    mps = {node: nvidia.pod("mps", node) for node in nvidia.nodes}

    def harvested():
        return kube.status("ptj", "job")["savings"]["harvestedSeconds"]

    eventually(lambda: harvested() > 2, "some savings")
    before = harvested()

    # Like a new tag, this changes every pod of the chart.
    repository, tag = nvidia.image("freeride-e2e").rsplit(":", 1)
    image = {
        "repository": repository,
        "tag": tag,
        "pullPolicy": "Never" if nvidia.target.disposable else "Always",
    }
    nvidia.upgrade("--wait", image=image)

    seen = [before, harvested()]
    eventually(lambda: seen.append(harvested()) or seen[-1] > seen[1], "the savings to grow again")
    assert seen == sorted(seen)
    assert [nvidia.pod("mps", node) == mps[node] for node in (busy, idle)] == [True, False]
    kube.await_training(trainer)
    assert_is_supplied(kube, trainer)
    kube("delete", "st,ptj", "--all")
    eventually(lambda: nvidia.pod("mps", busy) != mps[busy], "the other to follow")
