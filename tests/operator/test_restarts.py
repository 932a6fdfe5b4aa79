"""A task that waits, parked, for its job's next trainer."""

from dataclasses import replace

import pytest

from freeride_api.job import Stage, Worker
from tests.operator.builders import job
from tests.operator.test_task_planner import Run


@pytest.mark.parametrize(
    ("devices", "state", "evictions"),
    [
        ([], "Free", 0),
        (["GPU-1"], "Free", 0),
        (["GPU-1", "GPU-0"], "Free", 0),
        (["GPU-1", "GPU-2"], "WarmingUp", 0),
        (["GPU-1", "GPU-2"], "Free", 1),
    ],
    ids=["none has started", "one has", "one is here", "the job's status lags", "both are elsewhere"],
)
def test_it_leaves_as_soon_as_every_worker_runs_elsewhere(devices, state, evictions):
    run, restarted = Run(gpuMemory="1Gi"), job(workers=2)
    run.change(report={})
    run.task = run.task.but(status=run.status.but(placements=(run.placement.but(host_bytes=1 << 30),)))
    workers = tuple(Worker(index=index, pod=f"new-{index}") for index in range(2))
    stages = tuple(
        Stage(pod=worker.pod, node="node", device=device, state="WarmingUp")
        for worker, device in zip(workers, devices, strict=False)
    )
    restarted = restarted.but(status=restarted.status.but(workers=workers, stages=stages))
    view, run.device = run.view, {"state": state}
    run.view = lambda: replace(view(), job_of_trainer=lambda _: None, job_named=lambda _: restarted)

    leaving = [each.eviction.message for each in run.plan().status.placements if each.eviction]

    assert leaving == ["job team/gpt has restarted on other devices"] * evictions
