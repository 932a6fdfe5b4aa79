"""Side work finishes on time, on a device of its own if need be, and says how far it is."""

import json
import secrets
import subprocess
import time
from datetime import datetime

import pytest

from e2e.cluster.kube import condition, eventually
from e2e.cluster.manifests import main_container
from e2e.cluster.results import undisturbed_digest

pytestmark = pytest.mark.usefixtures("cpu")

SAVES_FOR_EVER = """
import signal, time
signal.signal(signal.SIGTERM, lambda *_: None)
print("ready", flush=True)
time.sleep(3600)
"""


@pytest.fixture
def name():
    """For a task with a folder of its own on the shared volume."""
    return f"chain-{secrets.token_hex(3)}"


def result(kube, status):
    return kube.json_log(status["lastPlacement"]["pod"])[-1]


def statuses(kube, name):
    """Each status as it is written, with the time, until the task has ended."""
    command = [
        *kube.target.kubectl,
        "-n",
        kube.namespace,
        "get",
        "st",
        name,
        "--watch",
        "--request-timeout=200s",
    ]
    with subprocess.Popen(
        [*command, "-o=jsonpath={.status}{'\\n'}"], stdout=subprocess.PIPE, text=True
    ) as watch:
        for status in map(json.loads, filter(str.strip, watch.stdout)):
            yield time.time(), status
            if "completionTime" in status:
                watch.terminate()


def test_a_task_that_loses_its_trainer_meets_its_deadline_on_a_device_of_its_own(
    kube, light, checkpoints, name
):
    kube.apply(light.job("job"))
    kube.await_stages("job", 1)
    fallback = {"finishWithin": "100s"}
    kube.apply(
        light.task(
            name, "--steps=5000", checkpoint=checkpoints | {"grace": "5s"}, fallback=fallback, backoffLimit=0
        )
    )
    eventually(lambda: kube.status("st", name)["timeLeft"], "its pace in bubbles to be known")
    assert not kube.status("st", name)["placements"][0]["ownDevice"]

    kube("delete", "ptj", "job")

    def on_its_own():
        (placement,) = kube.status("st", name)["placements"]
        return placement["ownDevice"] and placement["steps"] > placement["loadedSteps"] > 0

    eventually(on_its_own, "progress to be told from a device of its own")
    status = kube.await_complete(name)
    assert result(kube, status)["digest"] == undisturbed_digest(0, 5000)
    assert status["completionTime"] <= status["finishBy"]
    assert condition({"status": status}, "OnTime")["status"] == "True"
    assert (status["progressPercent"], status["paidSeconds"] > 0) == (100, True)


def test_a_task_whose_bubbles_suffice_takes_no_device_and_knows_its_time_left(kube, light, checkpoints, name):
    kube.apply(light.job("job"))
    kube.await_stages("job", 1)
    kube.apply(light.task(name, "--steps=8000", checkpoint=checkpoints, fallback={"finishWithin": "200s"}))

    said = list(statuses(kube, name))

    status = said[-1][1]
    assert (status["phase"], status["attempts"], status["paidSeconds"]) == ("Complete", 1, 0)
    (container,) = kube.status("pod", status["lastPlacement"]["pod"])["containerStatuses"]
    ended = datetime.fromisoformat(container["state"]["terminated"]["finishedAt"]).timestamp() + 0.5
    pairs = [
        (each["timeLeftSeconds"], round(ended - at, 1))
        for at, each in said
        if each.get("progressPercent", 0) >= 25 and at < ended
    ]
    print("seconds left, as told and as they were:", pairs)
    assert len(pairs) >= 5
    # Figures are taken every 3 s.
    assert [told for told, _ in pairs] == pytest.approx([true for _, true in pairs], rel=0.2, abs=3)


def test_a_trainer_takes_a_tasks_device_and_the_task_goes_on_in_its_bubbles_across_an_edit(
    cpu, kube, light, checkpoints, name
):
    node, spec = cpu.nodes[0], {"checkpoint": checkpoints, "fallback": {"maxWait": "0s"}, "backoffLimit": 0}
    kube.apply(light.task(name, "--clock", node=node, **spec))
    own = kube.await_steps(name)
    assert own["ownDevice"]

    kube.apply(light.job("job", node=node))
    harvesting = kube.await_steps(name, not_in=own["pod"])
    assert harvesting["job"] == f"{kube.namespace}/job"
    kube.apply(
        light.task(name, "--clock", node=node, **spec | {"checkpoint": checkpoints | {"interval": "10m"}})
    )
    last = kube.await_steps(name, not_in=harvesting["pod"])

    line = kube.json_log(last["pod"])[0]
    assert (line["done"] > own["steps"], line["digest"]) == (True, undisturbed_digest(0, line["done"]))
    # If the trainer was slow to warm up, a pod has queued for a device meanwhile.
    first, *_, second = kube.status("st", name)["endedAttempts"]
    assert (first["reason"], second["reason"]) == ("TrainerNeedsDevice", "Edited")
    assert f'"done": {line["done"] - 1},' in second["log"], "its very last line"
    assert '"digest"' in first["log"]


@pytest.mark.slow
def test_a_guests_500_tasks_keep_the_owners_task_waiting_no_longer_than_one_grace(new_namespace, light):
    owner, guest, grace_seconds = new_namespace(), new_namespace(), 30
    owner.apply(light.job("job", harvest={"allowNamespaces": [guest.namespace], "ownNamespaceFirst": True}))
    owner.await_stages("job", 1)
    tasks = [light.task(f"guest-{number}", priority=100) for number in range(500)]
    for each in tasks:
        main_container(each)["command"] = ["python", "-c", SAVES_FOR_EVER]
        each["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = grace_seconds
    guest.apply(*tasks, options=["--server-side"])

    def ready():
        pods = guest.list("pods", fields="status.phase=Running")
        return sum("ready" in guest("logs", pod["metadata"]["name"]) for pod in pods)

    eventually(lambda: ready() == 4, "the guests to take every slot")

    owner.apply(light.task("ours", "--steps=200", priority=-5))

    status = owner.await_complete("ours")
    created = owner.get("st", "ours")["metadata"]["creationTimestamp"]
    waited = datetime.fromisoformat(status["startTime"]) - datetime.fromisoformat(created)
    print(f"it waited {waited.seconds} s, with a grace of {grace_seconds} s")
    assert waited.seconds <= grace_seconds
