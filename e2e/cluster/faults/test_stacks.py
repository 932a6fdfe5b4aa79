"""One release with default values, on nodes whose NVIDIA parts differ and change. Those are stand-ins."""

import json

import pytest

from e2e.cluster import manifests
from e2e.cluster.given import allocations, environment
from e2e.cluster.kube import eventually

VISIBLE = "NVIDIA_VISIBLE_DEVICES"
DRA = "resource.k8s.io/v1"


@pytest.fixture
def nodes(nvidia):
    yield nvidia.nodes
    for node in nvidia.nodes:
        nvidia.set_stack(node)
    for node in nvidia.nodes:
        await_delivery(nvidia, node, "Variable")


def await_delivery(release, node, way):
    def devices():
        status = release.kube.status("hn", node)
        ways = {(device.get("delivery"), device.get("problem", "")) for device in status["devices"]}
        return ways == {(way, "")} and not status.get("problems") and status["devices"]

    return eventually(devices, f"{node} to give GPUs by {way}")


def await_finding(plugin, nodes, words):
    def found():
        findings = json.loads(plugin("doctor", "-o=json", status=None))["findings"]
        return [each for each in findings if each["subject"] in nodes and words in each["message"]][0]  # noqa: RUF015

    return eventually(found, f"doctor to say {words!r} of one of {nodes}")


def pair(light, name, node, **job):
    task = light.task(name, backoffLimit=0, jobSelector={"matchLabels": {"name": name}})
    return light.job(name, node=node, **job), task


@pytest.mark.parametrize(
    "stacks",
    [{"cdi": "CDI", "mounts": "VolumeMounts"}, {"gke": "DeviceFiles", "variable": "Variable"}],
    ids=" and ".join,
)
def test_on_a_mixed_cluster_each_side_pod_gets_its_gpu_as_its_trainer_did(nvidia, nodes, kube, light, stacks):
    for node, stack in zip(nodes, stacks, strict=True):
        nvidia.set_stack(node, stack)
    for node, (stack, way) in zip(nodes, stacks.items(), strict=True):
        await_delivery(nvidia, node, way)
        kube.apply(*pair(light, stack, node))

    for node, stack in zip(nodes, stacks, strict=True):
        placement = kube.await_steps(stack)
        trainers = allocations(nvidia, node, "nvidia.com/gpu")[placement["trainerPodUID"]]
        ours = allocations(nvidia, node)[placement["podUID"]]
        assert (ours.cdi_devices, ours.device_files) == (trainers.cdi_devices, trainers.device_files)
        assert all(mount in ours.mounts for mount in trainers.mounts)
        assert environment(kube, placement["pod"])[VISIBLE] == trainers.environment.get(VISIBLE, "void")


def test_a_trainer_that_claims_its_gpus_by_dra_is_harvested_on_each(nvidia, nodes, kube, light):
    node = nodes[0]
    gpus = {f"gpu-{each['index']}": each["id"] for each in await_delivery(nvidia, node, "Variable")}
    claimed = ["gpu-1", "gpu-3"]
    devices = [{"name": name, "attributes": {"uuid": {"string": gpus[name]}}} for name in claimed]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    offer = {"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": devices}
    request = {"name": "gpus", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}
    job, task = pair(light, "job", node, gpusPerWorker=2, gpuClaim="gpus")
    job["spec"]["template"]["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": "two"}]
    task["spec"] |= {"completions": 2, "parallelism": 2}
    nvidia.on_node(node, f"echo {' '.join(claimed)} >/proc/1/root/run/nvidia/claimed")
    nvidia.set_stack(node, "dra")
    kube.apply(
        manifests.resource(DRA, "DeviceClass", "gpu.nvidia.com", {}),
        manifests.resource(DRA, "ResourceSlice", node, offer),
        manifests.resource(
            DRA, "ResourceClaimTemplate", "two", {"spec": {"devices": {"requests": [request]}}}
        ),
        job,
        task,
    )
    try:
        placement = kube.await_steps("job")
        assert {stage["device"] for stage in kube.status("ptj", "job")["stages"]} == set(
            map(gpus.get, claimed)
        )
        (given,) = allocations(nvidia, node)[placement["podUID"]].cdi_devices
        assert gpus[given.name[-len("gpu-1") :]] == placement["device"]
        assert environment(kube, placement["pod"])[VISIBLE] == "void"
    finally:
        kube("delete", "st,ptj", "--all", "--cascade=foreground")  # while the driver can release the claim
        kube("delete", "--ignore-not-found", "deviceclass/gpu.nvidia.com", f"resourceslice/{node}")


def test_time_slicing_is_named_with_its_remedy_before_any_pod_is_placed(nvidia, nodes, plugin):
    nvidia.set_stack(nodes[0], "sliced")

    finding = await_finding(plugin, nodes[:1], "shares this GPU among pods")

    assert finding["result"] == "failed"
    assert "switch off time-slicing" in finding["remedy"]


def test_a_driver_is_replaced_by_an_old_one_under_the_charts_pods(nvidia, nodes, kube, light, plugin):
    node = nodes[0]
    pods = [nvidia.pod(component, node) for component in ("sidecar", "mps")]
    holders = "ls /proc/1/root/run/nvidia/gpus/open /proc/1/root/run/freeride-mps/*/control 2>/dev/null; true"
    eventually(lambda: not nvidia.on_node(node, holders), "an idle node to let go of its driver")

    nvidia.set_stack(node, "none", driver="none")
    assert "nvidia.driverRoot" in await_finding(plugin, [node], "driver is not on this node")["remedy"]
    nvidia.set_stack(node, driver="535.261.03")
    assert await_finding(plugin, [node], "one user at a time")["result"] == "warning"

    kube.apply(*pair(light, "job", node, harvest={"sharing": "Shared"}))
    placement = kube.await_steps("job")
    assert kube.status("hn", node)["driver"] == "535.261.03"
    assert "multiuser" not in kube(
        "exec", placement["pod"], "--", "sh", "-c", "cat $CUDA_MPS_PIPE_DIRECTORY/control"
    )
    assert [nvidia.pod(component, node) for component in ("sidecar", "mps")] == pods
    kube("delete", "st,ptj", "--all", "--cascade=foreground")


def test_a_sidecar_that_starts_before_the_driver_recovers(nvidia, nodes, kube, light):
    node = nodes[0]
    nvidia.set_stack(node, "none", driver="none")
    nvidia.kube("delete", "pod", *(nvidia.pod(component, node) for component in ("sidecar", "mps")))
    eventually(lambda: not kube.status("hn", node).get("devices"), "the new sidecar to report no GPU")
    kube.apply(*pair(light, "job", node))

    nvidia.set_stack(node, "cdi")

    kube.await_steps("job")
    (container,) = nvidia.kube.status("pod", nvidia.pod("sidecar", node))["containerStatuses"]
    assert container["restartCount"] == 0


@pytest.mark.slow
def test_doctor_names_the_right_kubelet_dir(nvidia, plugin):
    right = nvidia.target.kubelet_dir
    nvidia.upgrade(kubeletDir="/var/lib/elsewhere")
    try:
        # The rollout stops at whichever node it takes first.
        finding = await_finding(plugin, nvidia.nodes, "pod-resources socket")
    finally:
        nvidia.upgrade(kubeletDir=right)
        nvidia.await_rollout()
    assert finding["remedy"] == f"set kubeletDir to {right}"
