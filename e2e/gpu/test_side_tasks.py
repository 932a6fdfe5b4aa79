"""What holds a side task to its place: MPS, the launch gate and its memory quota."""

import pytest

from e2e.gpu import measure
from e2e.gpu.user import PROGRAMS

pytestmark = pytest.mark.usefixtures("on_gpu")
OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY
WANTED_GIB = 6
GIB = 1 << 30


def allocation(user, quota_gib):
    """What the greedy task's pod says, once it has one with this quota."""

    def said():
        placement = user.placement("greedy")
        return placement["quotaBytes"] == quota_gib * GIB and user.kube.json_log(placement["pod"])[0]

    return user.wait(said, f"the greedy task to allocate under {quota_gib}Gi", 35)


@pytest.fixture(scope="module")
def greedy(resnet18, user):
    """A second side task, which wants twice its quota."""
    if user.on_gpu:
        command = ["python", "-c", (PROGRAMS / "allocate.py").read_text(), str(WANTED_GIB)]
        user.start_task("greedy", command, gpuMemory="3Gi")
    yield "greedy"
    user.delete("sidetasks", "greedy")


def test_the_side_pod_is_an_mps_client_under_the_launch_gate_and_the_trainer_is_not(
    resnet18, trainer, user, node
):
    placement = user.placement(resnet18)
    clients = node.mps_clients()

    (pid,) = node.pids(user.kube.container_id(placement["pod"])) & clients.keys()

    assert clients[pid] == node.gpu("uuid")
    assert not node.pids(user.kube.container_id(trainer.pod)) & clients.keys()
    assert node.has_loaded(pid, "libfreeride_gate")
    user.wait(lambda: user.placement(resnet18)["gate"] == "LaunchGate", "its status to name the gate", 10)


def test_an_allocation_past_gpu_memory_fails_in_that_task_alone(
    greedy, resnet18, trainer, alone, user, report
):
    neighbour = user.placement(resnet18)["pod"]

    said = allocation(user, 3)

    report.figures(under_3_gib=said)
    # Its CUDA context takes part of the quota.
    assert said == {"taken_gib": 2, "error": OUT_OF_MEMORY}
    assert user.await_steps(resnet18, 15)["pod"] == neighbour
    trainer.await_done(trainer.done() + 2)
    assert measure.wrong_losses(trainer.records(), alone.losses) == []


def test_an_edited_quota_takes_effect(greedy, user):
    user.kube.patch("sidetask", greedy, {"gpuMemory": "8Gi"})

    assert allocation(user, 8) == {"taken_gib": WANTED_GIB, "error": 0}


def test_a_deleted_tasks_memory_comes_back(greedy, trainer, user, node, report):
    def used_gib():
        return int(node.gpu("memory.used")) / 1024

    def claimed_gib():
        stage = trainer.status()["stages"][0]
        return (stage["offeredBytes"] - stage["freeBytes"]) / GIB

    user.kube.patch("sidetask", greedy, {"gpuMemory": "8Gi"})
    allocation(user, 8)
    user.wait(lambda: claimed_gib() == 16, "the job to count both quotas", 15)
    before_gib = used_gib()

    user.delete("sidetasks", greedy)

    user.wait(lambda: used_gib() <= before_gib - WANTED_GIB, "the driver to have the memory back", 10)
    report.figures(freed_gib=before_gib - used_gib())
    user.wait(lambda: claimed_gib() == 8, "the job to offer it again", 15)
