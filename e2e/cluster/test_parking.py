"""Parking through the chart. The gate and the pods are real; CUDA's driver, NVML and MPS are stand-ins."""

from pathlib import Path

import pytest

from e2e.cluster import manifests, parking
from e2e.cluster.kube import PATIENCE_SECONDS, condition, eventually
from e2e.cluster.supplied import without_sdk
from e2e.harness.host import ROOT
from freeride_api.quantity import parse_quantity

PARKS, MULTIPLIER = 20, 6364136223846793005
# The stand-in's kernel makes a word into `word * MULTIPLIER + salt + index`.
ROUNDS = """
start()
block, word, rounds = allocate(4 * MIB), c_uint64(), 0
while not os.path.exists(sys.argv[-1] + "/stop"):
    stir(block, rounds)
    call("cuCtxSynchronize")
    print(end=".", flush=True)
    rounds += 1
    __import__("time").sleep(0.003)
call("cuMemcpyDtoH_v2", byref(word), block[0], 8)
print("\\n", rounds, word.value)
"""


def undisturbed(rounds):
    word = 0
    for salt in range(rounds):
        word = (word * MULTIPLIER + salt) % (1 << 64)
    return word


@pytest.fixture
def shared(kube):
    if not Path(kube.target.shared_dir or "/nowhere").is_dir():
        pytest.skip("needs a folder that both the nodes and this machine have")
    shared = parking.Shared(kube, Path(kube.target.shared_dir, kube.namespace))
    yield shared
    shared.remove()


def task(light, shared, kube, name, **spec):
    manifest = without_sdk(light.task(name, gpuMemory="1Gi", backoffLimit=0, **spec), kube.target)
    source = (ROOT / "tests/gate/memory_program.py").read_text()
    variables = {"LD_LIBRARY_PATH": "/stand-in", "GPU_LOG": "/dev/null"}
    manifests.main_container(manifest).update(
        command=shared.command(name, "python", "-c", source, ROUNDS),
        env=[{"name": name, "value": value} for name, value in variables.items()],
    )
    shared.mount(manifest["spec"]["template"])["spec"]["terminationGracePeriodSeconds"] = 1
    return manifest


def test_a_parked_task_keeps_its_pod_and_its_work_and_one_that_opts_out_is_evicted(
    nvidia, kube, light, shared
):
    job = light.job("job", node=nvidia.nodes[0])
    manifests.main_container(job)["command"] = ["python", "-c", parking.TRAINER, ""]
    shared.mount(job["spec"]["template"])
    # The kubelet may give a restarted trainer any free GPU.
    kube.apply(light.job("other-gpus", node=nvidia.nodes[0], harvest={"enabled": False}, gpusPerWorker=3))
    kube.apply(job, task(light, shared, kube, "parked"), task(light, shared, kube, "never", parking="Never"))
    assert shared.await_work(["parked", "never"], PATIENCE_SECONDS) == ["parked", "never"]
    pod, other = (kube.status("st", name)["placements"][0]["pod"] for name in ("parked", "never"))
    requests = [
        kube.get("pod", each)["spec"]["containers"][0]["resources"]["requests"]["memory"]
        for each in (pod, other)
    ]
    assert parse_quantity(requests[0]) - parse_quantity(requests[1]) == 1 << 30

    shared.trainer_does("(block := freeride.exclusive()).__enter__()")
    assert "Exclusive" in kube.await_reason("st", "parked", "Running", "Parked")["message"]
    eventually(lambda: kube.status("st", "never")["lastPlacement"]["eviction"]["reason"] == "Exclusive", "it")
    kube("delete", "st", "never")
    shared.trainer_does("block.__exit__(None, None, None)")
    assert shared.await_work(["parked"], PATIENCE_SECONDS)

    assert shared.park(["parked"], PARKS - 1, PATIENCE_SECONDS)
    eventually(lambda: kube.status("st", "parked")["placements"][0]["parks"] == PARKS, f"{PARKS} parks")

    shared.write("do", "sys.exit(1)")
    eventually(lambda: kube.status("ptj", "job")["restarts"] == 1, "the job to restart")
    eventually(lambda: kube.status("st", "parked")["placements"][0]["parks"] > PARKS, "one more park")
    assert shared.await_work(["parked"], PATIENCE_SECONDS)
    eventually(lambda: condition(kube.get("st", "parked"), "Running")["reason"] != "Parked", "its return")

    shared.write("parked/stop")
    assert kube.await_complete("parked")["lastPlacement"]["pod"] == pod
    rounds, word = map(int, shared.output("parked").split()[-2:])
    assert rounds > 2 * PARKS and word == undisturbed(rounds)
