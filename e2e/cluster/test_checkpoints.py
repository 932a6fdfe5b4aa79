"""An evicted side task resumes only its own work, and runs no later command on unfinished work."""

import secrets

import pytest

from e2e.cluster.kube import eventually
from e2e.cluster.manifests import main_container
from e2e.cluster.results import undisturbed_digest

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.fixture
def name(kube, light):
    """For a task with a folder of its own on the shared volume, and a job to ride."""
    kube.apply(light.job("job"))
    return f"chain-{secrets.token_hex(3)}"


def shell(task, line):
    main_container(task)["command"] = ["sh", "-c", line]
    return task


def await_halfway(kube, name):
    eventually(lambda: kube.status("st", name)["steps"] > 25, f"{name} to get halfway")


def await_no_pods(kube):
    eventually(lambda: not kube.list("pods", "freeride.dev/side-task"), "the side pods to go")


def delete(kube, name):
    kube("delete", "st", name)
    await_no_pods(kube)


def results(kube, name):
    lines = kube.json_log(kube.await_complete(name)["lastPlacement"]["pod"])
    return [(line["digest"], line["resumed_at"]) for line in lines]


def await_event(kube, name, reason):
    uid = kube.get("st", name)["metadata"]["uid"]
    fields = f"involvedObject.uid={uid},reason={reason}"
    return eventually(lambda: kube.list("events", fields=fields), f"the Event {reason}")[0]["message"]


def test_a_task_that_is_applied_again_resumes_but_not_once_it_has_finished(kube, light, checkpoints, name):
    task = light.task(name, "--steps=40", "--idle-at=25", checkpoint=checkpoints, backoffLimit=0)
    kube.apply(task)
    await_halfway(kube, name)
    delete(kube, name)

    kube.apply(task)
    assert results(kube, name) == [(undisturbed_digest(0, 40), 25)]
    assert "resumed from its checkpoint" in await_event(kube, name, "ResumedFromCheckpoint")
    delete(kube, name)

    kube.apply(task)
    assert "finished" in await_event(kube, name, "StartedAfresh")


def test_a_task_of_the_same_name_with_other_data_starts_afresh_unless_told_to_resume(
    kube, light, checkpoints, name
):
    def reading(data, *arguments, **fields):
        task = light.task(name, "--steps=40", checkpoint=checkpoints | fields, backoffLimit=0)
        # Only the template tells these apart: the program and its arguments are the same.
        main_container(task)["env"] = [{"name": "CHAIN_OPTIONS", "value": " ".join([data, *arguments])}]
        return task

    kube.apply(reading("--seed=A", "--idle-at=25"))
    await_halfway(kube, name)
    delete(kube, name)

    kube.apply(reading("--seed=A", resumeChanged=True))
    assert results(kube, name) == [(undisturbed_digest("A", 40), 25)]
    assert "resumeChanged" in await_event(kube, name, "ResumedFromCheckpoint")
    delete(kube, name)

    kube.apply(reading("--seed=B", "--idle-at=25"))
    await_halfway(kube, name)
    delete(kube, name)

    kube.apply(reading("--seed=C"))
    assert results(kube, name) == [(undisturbed_digest("C", 40), None)]
    assert "other work" in await_event(kube, name, "StartedAfresh")


def test_each_trial_of_a_shell_loop_has_its_own_checkpoints(kube, light, checkpoints, name):
    trials = 'for each in "A --idle-at=25" B; do python /programs/side_task.py --steps=40 --seed $each; done'
    kube.apply(shell(light.task(name, checkpoint=checkpoints, backoffLimit=0), trials))
    await_halfway(kube, name)

    kube("delete", "pods", "--selector=freeride.dev/side-task")

    assert results(kube, name) == [(undisturbed_digest("A", 40), 25), (undisturbed_digest("B", 40), None)]
    assert await_event(kube, name, "ResumedFromCheckpoint")


def test_an_eviction_lets_a_program_save_and_never_runs_the_next_command(kube, light, checkpoints, name):
    journal = "$FREERIDE_CHECKPOINT_DIR/journal"
    tasks = {f"{name}-and": "&&", f"{name}-then": ";"}
    for each, joint in tasks.items():
        line = f"python /programs/fit.py {joint} echo published >>{journal}; cat {journal}"
        kube.apply(shell(light.task(each, checkpoint=checkpoints | {"grace": "10s"}, backoffLimit=0), line))

    def await_fitting():
        for each in tasks:
            eventually(
                lambda each=each: "fitting" in kube("logs", kube.status("st", each)["placements"][0]["pod"]),
                f"{each} to be at work",
            )

    # First the kubelet begins the eviction, and then the sidecar.
    await_fitting()
    kube("delete", "pods", "--selector=freeride.dev/side-task")
    await_fitting()
    kube.patch("ptj", "job", {"harvest": {"enabled": False}})
    await_no_pods(kube)
    kube.patch("ptj", "job", {"harvest": {"enabled": True}})

    for each in tasks:
        status = kube.await_complete(each)
        lines = kube("logs", status["lastPlacement"]["pod"]).split()
        assert (lines, status["evictions"]) == (["saved", "saved", "finished", "published"], 2)
