import pytest

from freeride_api.names import Backend
from freeride_api.states import Sharing, Waits
from freeride_sidecar.cluster.kubelet.pod_resources import Holding
from freeride_sidecar.cluster.kubelet.wire import KubeletError
from freeride_sidecar.cluster.trainers import Trainers
from freeride_sidecar.model import Harvest, Trainer
from tests.sidecar.cluster.builders import Stored, job, pod, uid

JOB = job()


def holds(name, device="GPU-a", resource="nvidia.com/gpu"):
    return Holding("team", name, "main", resource, device)


def resolve(pods, holdings, api=None):
    api = api or Stored(JOB)
    trainers = Trainers(api, lambda: holdings, Backend.NVIDIA, ["GPU-a", "GPU-b"])
    return trainers.resolve(pods, api.job_versions), trainers.problems


def away():
    raise KubeletError("away")


def test_a_jobs_pod_trains_on_the_devices_that_the_kubelet_lists_with_the_jobs_settings():
    settings = {"maxSlowdownPercent": 2, "trainerMemory": "1Gi", "memoryHeadroom": 0, "sharing": "Shared"}
    settings["waits"] = "All"
    holdings = [holds("w", "GPU-b"), holds("w", "GPU-a"), holds("w", "7", "freeride.dev/link")]

    found = resolve([pod("w", 1, owner=JOB)], holdings, Stored(job(harvest=settings)))

    harvest = Harvest(True, 0.02, 1 << 30, 0, Sharing.SHARED, Waits.ALL)
    assert found == ((Trainer(uid(1), "team/gpt", ("GPU-a", "GPU-b"), harvest),), ())


@pytest.mark.parametrize(
    "stale",
    [
        pod("w", 1, owner=JOB, state="terminated", phase="Succeeded"),
        pod("w", 1, owner=JOB, state="running", phase="Failed"),
        pod("w", 2, owner=JOB, state="waiting", phase="Pending"),
    ],
    ids=["finished", "failed with its node", "a namesake that has not started"],
)
def test_a_stale_holder_trains_nothing(stale):
    assert resolve([stale], [holds("w")]) == ((), ())


def test_a_pod_of_no_job_is_left_alone():
    api = Stored(job(selector={"matchLabels": {"run": "a"}}))
    pods = [pod("a", 1, labels={"run": "a"}), pod("b", 2, labels={"run": "b"})]
    trainers, _ = resolve(pods, [holds("a"), holds("b", "GPU-b")], api)
    assert [trainer.devices for trainer in trainers] == [("GPU-a",)]


def test_a_device_that_two_running_pods_claim_has_no_trainer():
    assert resolve([pod("a", 1, owner=JOB), pod("b", 2, owner=JOB)], [holds("a"), holds("b")])[0] == ()


@pytest.mark.parametrize(
    ("holding", "reason"),
    [
        (holds("w", "GPU-a::1"), "time-sliced"),
        (holds("w", "MIG-1", "nvidia.com/mig-1g.10gb"), "MIG instance"),
    ],
)
def test_part_of_a_gpu_is_refused_with_a_reason(holding, reason):
    trainers, (problem,) = resolve([pod("w", 1, owner=JOB)], [holding])
    assert trainers == ()
    assert reason in problem
    assert "team/w" in problem


def test_nics_and_imex_channels_are_no_gpus_but_a_renamed_or_claimed_gpu_is_one():
    holdings = [
        holds("w", "0000:3b:00.2", "nvidia.com/hostdev"),
        holds("w", "node1/channel-0", "compute-domain.nvidia.com"),
        holds("w", "GPU-a", "nvidia.com/h100"),
        holds("w", "GPU-b", "gpu.nvidia.com"),
    ]
    (trainer,), problems = resolve([pod("w", 1, owner=JOB)], holdings)
    assert (trainer.devices, problems) == (("GPU-a", "GPU-b"), ())


def test_a_known_trainer_outlasts_the_kubelet_and_its_job_is_read_only_when_edited():
    api, answers = Stored(job()), [lambda: [holds("w")], away]
    trainers = Trainers(api, lambda: answers.pop(0)(), Backend.NVIDIA, ["GPU-a"])
    pods = [pod("w", 1, owner=JOB)]
    first = trainers.resolve(pods, api.job_versions)

    assert trainers.resolve([*pods, pod("new", 2, owner=JOB)], api.job_versions) == first != ()
    assert api.reads == 1

    api.resources = [job(harvest={"enabled": False})]
    api.resources[0]["metadata"]["generation"] = 2
    assert not trainers.resolve(pods, api.job_versions)[0].harvest.enabled


def test_a_new_sidecar_gives_no_answer_until_the_kubelet_has():
    api = Stored(JOB)
    with pytest.raises(KubeletError):
        Trainers(api, away, Backend.NVIDIA, ["GPU-a"]).resolve([pod("w", 1, owner=JOB)], api.job_versions)
