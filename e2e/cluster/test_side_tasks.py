import secrets

import pytest

from e2e.cluster.kube import eventually
from e2e.cluster.results import undisturbed_digest

pytestmark = pytest.mark.usefixtures("cpu")

GIB = 1 << 30


def offering(cpu, node, gibibytes):
    """Harvest settings under which the node's device offers this much."""
    (device,) = cpu.kube.status("hn", node)["devices"]
    return {"trainerMemory": device["totalBytes"] - gibibytes * GIB, "memoryHeadroom": 0}


def test_tasks_land_by_size_and_priority_and_one_too_large_waits_with_the_numbers(cpu, kube, light):
    tight, roomy = cpu.nodes
    kube.apply(
        light.job("tight", node=tight, harvest=offering(cpu, tight, 2)),
        light.job("roomy", node=roomy, harvest=offering(cpu, roomy, 5)),
    )
    kube.await_stages("tight", 1)
    kube.await_stages("roomy", 1)

    kube.apply(light.task("small", gpuMemory="1Gi", priority=1))
    assert kube.await_steps("small")["node"] == tight, "the roomy stage is kept for large tasks"
    kube.apply(light.task("medium", gpuMemory="3Gi"), light.task("huge", gpuMemory="12Gi", priority=9))
    assert kube.await_steps("medium")["node"] == roomy
    waiting = kube.await_reason("st", "huge", "Placed", "InsufficientMemory")
    assert "12Gi" in waiting["message"]
    assert "5Gi" in waiting["message"]

    kube.apply(light.task("large", "--steps=40", gpuMemory="4Gi", priority=5))
    assert kube.await_complete("large")["lastPlacement"]["node"] == roomy
    assert kube.await_steps("medium")["node"] == roomy, "it starts again when room appears"
    medium, small = kube.status("st", "medium"), kube.status("st", "small")
    assert (medium["evictions"], medium["failed"]) == (1, 0)
    assert small["evictions"] == 0
    assert not kube.list("pods", "freeride.dev/side-task=huge")


def test_a_task_whose_job_ends_moves_and_finishes_with_an_undisturbed_result(cpu, kube, light, checkpoints):
    first, second = cpu.nodes
    name = f"chain-{secrets.token_hex(3)}"
    kube.apply(
        light.job("first", node=first),
        light.task(name, "--steps=60", "--idle-at=25", checkpoint=checkpoints, backoffLimit=0),
    )
    assert kube.await_steps(name)["node"] == first
    kube.apply(light.job("second", node=second))
    eventually(lambda: kube.status("st", name)["steps"] > 25, "the task to get halfway")

    kube("delete", "ptj", "first")

    status = kube.await_complete(name)
    assert (status["evictions"], status["failed"]) == (1, 0)
    assert status["lastPlacement"]["node"] == second
    result = kube.json_log(status["lastPlacement"]["pod"])
    assert result == [{"index": 0, "digest": undisturbed_digest(0, 60), "resumed_at": 25}]


def test_six_completions_run_each_index_to_success_once(kube, light):
    kube.apply(light.job("job", workers=2))
    kube.await_stages("job", 2)

    kube.apply(light.task("shards", "--steps=10", completions=6, parallelism=3))

    assert kube.await_complete("shards")["completedIndexes"] == "0-5"
    pods = kube.list("pods", "freeride.dev/side-task=shards")
    results = [line for pod in pods for line in kube.json_log(pod["metadata"]["name"])]
    assert sorted((each["index"], each["digest"]) for each in results) == [
        (index, undisturbed_digest(index, 10)) for index in range(6)
    ]
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2


def test_a_task_that_ignores_its_pause_is_evicted_with_an_event_and_training_goes_on(kube, light):
    stuck = light.task("stuck", "--hang-at=30", suspendMode="GPU", pauseTimeout="300ms")
    stuck["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 2
    kube.apply(light.job("job"), stuck)
    (stage,) = kube.await_stages("job", 1)

    def reported():
        return [
            event for event in kube.events("stuck") if "PauseTimeout" in event["reason"] + event["message"]
        ]

    assert eventually(reported, "an Event about the pause")[0]["type"] == "Warning"
    kube.await_training(stage["pod"])
    assert kube.status("ptj", "job")["restarts"] == 0


def test_suspend_and_a_quota_edit_checkpoint_and_restart_the_task(kube, light, checkpoints):
    name = f"chain-{secrets.token_hex(3)}"
    kube.apply(light.job("job"), light.task(name, checkpoint=checkpoints, backoffLimit=0))
    before = kube.await_steps(name)

    kube.patch("st", name, {"gpuMemory": "256Mi"})
    after = kube.await_steps(name, not_in=before["pod"])
    assert after["quotaBytes"] == 256 << 20
    assert after["checkpointedSteps"] >= before["steps"]

    kube.patch("st", name, {"suspend": True})
    eventually(lambda: not kube.list("pods", f"freeride.dev/side-task={name}"), "its pod to go")
    kube.patch("st", name, {"suspend": False})
    assert kube.await_steps(name, not_in=after["pod"])["checkpointedSteps"] >= after["steps"]


def test_a_task_without_gpu_memory_is_profiled_and_shows_in_status_and_metrics(cpu, kube, light):
    task = light.task("unknown")
    del task["spec"]["gpuMemory"]
    kube.apply(light.job("job"), task)

    placement = kube.await_steps("unknown")
    assert placement["interface"] == "Iterative"
    eventually(lambda: kube.status("st", "unknown")["profile"]["peakMemoryBytes"] > 1 << 20, "a profile")
    (stage,) = kube.await_stages("job", 1)
    assert [bubble["kind"] for bubble in stage["bubbles"]] == ["recv"]
    assert stage["offeredBytes"] > 0

    sidecar = cpu.pod("sidecar", stage["node"])
    metrics = kube(
        "get", "--raw", f"/api/v1/namespaces/{cpu.kube.namespace}/pods/{sidecar}:8080/proxy/metrics"
    )
    (steps,) = (line for line in metrics.splitlines() if line.startswith("freeride_side_task_steps_total{"))
    assert f'side_task="{kube.namespace}/unknown"' in steps
    assert float(steps.split()[-1]) > 0
