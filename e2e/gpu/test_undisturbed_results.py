"""A side task that moves to a GPU of its own has the result of an undisturbed run."""

import shutil
from pathlib import Path

import pytest

from e2e.cluster import manifests
from e2e.gpu.programs.chain import undisturbed_sum
from e2e.gpu.user import PROGRAMS, Trainer


def command(program, *arguments):
    return ["python", "-c", (PROGRAMS / program).read_text(), *map(str, arguments)]


@pytest.fixture
def evaluating(chart, alone, user):
    """A light trainer, with the GPU to itself."""
    user.delete_all()
    spec = {
        "maxRestarts": 0,
        "harvest": manifests.LENIENT,
        "template": user.template(command("evaluates.py")),
    }
    user.kube.apply(manifests.resource(manifests.API_VERSION, "PipelineTrainingJob", "evaluating", spec))
    trainer = Trainer(user, "evaluating")
    user.wait(lambda: trainer.status()["stages"][0]["state"] == "Ready", "its bubbles to be offered", 20)
    yield trainer
    user.delete_all()


@pytest.fixture
def checkpoints(user, target):
    folder = Path(target.results_dir, "checkpoints")
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777)
    user.kube.apply(*manifests.volume(user.kube.namespace, "checkpoints", str(folder)))
    yield manifests.claim("checkpoints")
    shutil.rmtree(folder)


def test_a_task_with_a_deadline_loses_its_trainer_and_finishes_in_time_on_a_gpu_of_its_own(
    checkpoints, evaluating, user, report
):
    steps, allowed = (7_000, 75) if user.on_gpu else (20_000, 150)
    spec = {
        "gpuMemory": "4Gi" if user.on_gpu else "1Gi",
        "backoffLimit": 0,
        "checkpoint": {"path": "/checkpoints", "grace": "10s"},
        "fallback": {"finishWithin": f"{allowed}s"},
        "template": manifests.mount(
            user.template(command("chain.py", steps)), "checkpoints", "/checkpoints", checkpoints
        ),
    }
    user.kube.apply(manifests.resource(manifests.API_VERSION, "SideTask", "due", spec))
    first = user.wait(lambda: user.placement("due")["steps"] and user.placement("due"), "its first steps", 45)
    user.wait(lambda: user.kube.status("st", "due")["timeLeft"], "its pace to be known", 15)
    assert not first["ownDevice"]

    user.delete("pipelinetrainingjobs")

    status = user.kube.await_complete("due", allowed)
    report.figures(deadline=status)
    last = status["lastPlacement"]
    assert (last["ownDevice"], last["loadedSteps"] >= first["steps"]) == (True, True)
    assert status["completionTime"] <= status["finishBy"]
    assert user.kube.json_log(last["pod"])[-1] == {"step": steps, "sum": undisturbed_sum(steps, user.on_gpu)}
