"""Side work finishes on time, on a device of its own if need be, and says how far it is."""

import json
import secrets
import subprocess
import time
from datetime import datetime
from functools import partial

import pytest

from e2e.cluster.kube import condition, eventually
from e2e.cluster.manifests import main_container, on
from e2e.cluster.results import undisturbed_digest
from tests.figures import keep

pytestmark = pytest.mark.usefixtures("cpu")

SAVES_FOR_EVER = """
import signal, time
signal.signal(signal.SIGTERM, lambda *_: None)
print("ready", flush=True)
time.sleep(3600)
"""
# The lines of a step are more than 200 in 3 s, and a second attempt ends soon.
CHATTY = """
import os, sys, time, freeride
sys.stdout.reconfigure(write_through=False)
for step in freeride.steps(range(10**6), resume=True):
    print(*[f"row {step}"] * 5, sep="\\n")
    if step == 0:
        os.environ["FIRST"] = "1"
    if "FIRST" not in os.environ:
        print("resumed at", step)
        break
    time.sleep(0.01)
"""
WRAPPERS = {
    "a shell": ["sh", "-c", 'cd /tmp; python -c "$0"; echo finished', CHATTY],
    "a redirection": [
        "bash",
        "-c",
        'python -c "$0" >/tmp/log 2>&1 && tail -1 /tmp/log && echo finished',
        CHATTY,
    ],
    # As tini does, it passes SIGTERM to its child, and ends with it.
    "an init": ["timeout", "--foreground", "600", "sh", "-c", 'python -c "$0"; echo finished', CHATTY],
    "no shell": [
        "python",
        "-c",
        "import subprocess, sys; subprocess.run(['python', '-c', sys.argv[1]]); print('finished')",
        CHATTY,
    ],
}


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
        placement = kube.status("st", name)["placements"][0]  # it has none while it can afford to wait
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
    keep("time-left", told_and_true_seconds=pairs)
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


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [
        ("a shell", "a trainer"),
        ("a redirection", "suspension"),
        pytest.param("an init", "deletion", marks=pytest.mark.slow),
        pytest.param("no shell", "a trainer", marks=pytest.mark.slow),
    ],
)
def test_a_wrapped_task_tells_its_progress_and_saves_on_a_device_of_its_own(
    cpu, kube, light, checkpoints, name, plugin, wrapper, cause
):
    node, spec = cpu.nodes[0], {"fallback": {"maxWait": "0s"}, "backoffLimit": 0}
    task = light.task(name, node=node, checkpoint=checkpoints | {"grace": "40s"}, **spec)
    main_container(task)["command"] = WRAPPERS[wrapper]
    kube.apply(task)
    own = kube.await_steps(name)
    steps = eventually(
        lambda: (now := kube.status("st", name)["steps"]) > own["steps"] + 400 and now, "more progress"
    )
    assert own["ownDevice"]

    if cause == "a trainer":
        kube.apply(light.pod("trainer", "trainer", {"freeride.dev/cpu-device": 1}, **on(node)))
    elif cause == "deletion":
        kube("delete", "pod", own["pod"], "--wait=false")
    else:
        kube.patch("st", name, {"suspend": True})
    began = time.monotonic()
    eventually(lambda: kube.status("st", name)["evictions"], "its end, well within its grace", seconds=30)
    print(f"it left after {time.monotonic() - began:.1f} s")
    kube("delete", "pod", "trainer", "--ignore-not-found", "--grace-period=1")
    kube.patch("st", name, {"suspend": False})

    status = kube.await_complete(name)
    logs = partial(plugin, "logs", f"st/{name}", f"--namespace={kube.namespace}")
    *_, resumed, finished = lines = logs().splitlines()
    assert int(resumed.removeprefix("resumed at ")) >= steps
    assert (finished, lines.count("finished")) == ("finished", 1)
    assert logs("--tail=2").splitlines()[-2:] == [resumed, finished]
    assert "FreeRide: progress" not in "".join(lines) + status["endedAttempts"][0].get("log", "")
    assert "WorkLost" not in {each["reason"] for each in kube.events(name)}


@pytest.mark.slow
def test_work_that_is_lost_on_a_device_of_its_own_is_told(kube, light, checkpoints, name):
    spec = {"checkpoint": checkpoints | {"grace": "3s"}, "fallback": {"maxWait": "0s"}}
    kube.apply(light.task(name, "--hang-on-save", **spec))
    kube.await_steps(name)
    kube.patch("st", name, {"suspend": True})
    (lost,) = eventually(
        lambda: [each for each in kube.events(name) if each["reason"] == "WorkLost"], "an Event"
    )
    assert "and saved 0: it was killed at the end of its grace period" in lost["message"]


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
    keep("owners-wait", waited_seconds=waited.seconds, grace_seconds=grace_seconds)
    assert waited.seconds <= grace_seconds
