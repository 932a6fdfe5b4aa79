"""The nvidia back end through a real kubelet. NVML, MPS and NVIDIA's plugin are stand-ins."""

import random

from e2e.cluster import manifests
from e2e.cluster.given import allocations, environment
from e2e.cluster.kube import eventually
from e2e.cluster.supplied import assert_is_supplied, without_sdk


def test_side_pods_started_at_once_each_get_exactly_their_trainers_gpu(nvidia, kube, light):
    node, names = nvidia.nodes[0], ["a", "b", "c", "d"]
    kube.apply(*(light.job(name, node=node) for name in names))
    trainers = {name: kube.await_stages(name, 1)[0]["pod"] for name in names}
    held = {name: environment(kube, pod)["NVIDIA_VISIBLE_DEVICES"] for name, pod in trainers.items()}
    assert len(set(held.values())) == 4

    random.Random(0).shuffle(names)
    kube.apply(*(light.task(name, jobSelector={"matchLabels": {"name": name}}) for name in names))

    placements = {name: kube.await_steps(name) for name in names}
    allocated = allocations(nvidia, node)
    for name, placement in placements.items():
        (container,) = kube.get("pod", placement["pod"])["spec"]["containers"]
        pinned = {variable["name"]: variable.get("value") for variable in container["env"]}
        given = allocated[placement["podUID"]].environment
        assert pinned["NVIDIA_VISIBLE_DEVICES"] == given["NVIDIA_VISIBLE_DEVICES"] == held[name]


def test_a_shared_trainer_and_its_side_pod_reach_mps_and_only_the_first_container_the_gpu(
    nvidia, kube, light
):
    job = light.job("job", harvest={"sharing": "Shared"}, gpusPerWorker=2)
    task = light.task("task", gpuMemory="1Gi", gpuThreadPercent=40)
    template = manifests.mount(
        task["spec"]["template"], "shm", "/dev/shm", {"emptyDir": {"medium": "Memory"}}
    )
    (main,) = template["spec"]["containers"]
    template["spec"]["containers"].append(main | {"name": "other", "command": ["sleep", "infinity"]})
    template["spec"] |= {"terminationGracePeriodSeconds": 1, "securityContext": {"runAsUser": 1234}}
    kube.apply(job, task)

    placement = kube.await_steps("task")
    stages = eventually(
        lambda: kube.status("ptj", "job")["stages"][1:] and kube.status("ptj", "job")["stages"], "GPUs"
    )
    trainer = stages[0]["pod"]
    assert {stage["device"] for stage in stages} == set(
        environment(kube, trainer)["NVIDIA_VISIBLE_DEVICES"].split(",")
    )

    side = environment(kube, placement["pod"])
    assert side["NVIDIA_VISIBLE_DEVICES"] == placement["device"]
    assert side["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=1024M"
    assert side["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "40"
    assert environment(kube, placement["pod"], "other")["NVIDIA_VISIBLE_DEVICES"] == "void"
    # The two pods have different UIDs, which one server takes only with this flag.
    reaches_mps = (
        'cd "$CUDA_MPS_PIPE_DIRECTORY" && grep -qe -multiuser-server control && test -w .'
        " && test -e /dev/shm/made-by-mps && test -w /dev/shm"
    )
    kube("exec", trainer, "--", "sh", "-c", reaches_mps)
    preloads = "grep -q libfreeride_gate /proc/1/maps && grep -q libanl /proc/1/maps"  # and the image's
    kube("exec", placement["pod"], "--", "sh", "-c", f"{reaches_mps} && {preloads}")


def test_the_observer_lets_any_trainer_be_harvested_and_status_says_why_another_is_not(
    nvidia, kube, light, plugin
):
    def job(name, *python):
        job = without_sdk(light.job(name, harvest={"waits": "All"}), kube.target)
        manifests.main_container(job)["command"] = [*python, "/programs/stalls.py"]
        manifests.main_container(job)["env"] = [{"name": "LD_LIBRARY_PATH", "value": "/stand-in"}]
        return job

    def verdict(name):
        return kube.await_reason("ptj", name, "Harvesting", "HookMissing")["message"]

    cleared = job("cleared", "env", "-u", "LD_AUDIT", "python")
    kube.apply(job("job", "python"), cleared, light.task("rider", "--busy"))

    assert kube.await_steps("rider")["job"] == f"{kube.namespace}/job"
    (stage,) = kube.await_stages("job", 1)
    assert {bubble["kind"] for bubble in stage["bubbles"]} == {"idle"}
    eventually(lambda: kube.status("ptj", "job")["savings"]["harvestedSeconds"], "some savings")
    assert_is_supplied(kube, stage["pod"])
    eventually(lambda: "LD_AUDIT" in verdict("cleared"), "the cause")
    shown = plugin("status", f"--namespace={kube.namespace}")
    for words in ("idle", "the budget binds its measured wake-up delays", "LD_AUDIT"):
        assert words in shown
    assert "no observer" not in shown
