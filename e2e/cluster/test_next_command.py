"""Eviction in a pod whose first process is a shell."""

import secrets

import pytest

from e2e.cluster import manifests
from e2e.cluster.kube import eventually

pytestmark = pytest.mark.usefixtures("cpu")

# As Lightning does, it saves on SIGTERM and exits 0. The second time it finishes.
FIT = """
import os, signal, sys, time
def save(*_):
    time.sleep(1)
    print("saved", file=open("notes", "a"))
    sys.exit(0)
if os.path.exists("notes"):
    print("finished", file=open("notes", "a"))
else:
    signal.signal(signal.SIGTERM, save)
    print("ready", flush=True)
    time.sleep(3600)
"""


@pytest.mark.parametrize(("joint", "cause"), [("&&", "its job ends"), (";", "its pod is deleted")])
def test_the_program_saves_and_the_next_command_runs_only_on_finished_work(
    kube, light, checkpoints, joint, cause
):
    name = f"fit-{secrets.token_hex(3)}"
    task = light.task(name, checkpoint=checkpoints, backoffLimit=0)
    line = f'mkdir -p /checkpoints/{name}-work; cd /checkpoints/{name}-work; python -c "$0" {joint} '
    line += "echo published >>notes; cat notes"
    manifests.main_container(task)["command"] = ["sh", "-c", line, FIT]
    kube.apply(light.job("first"), task)

    def ready():
        pods = kube.list("pods", f"freeride.dev/side-task={name}", "status.phase=Running")
        return [pod["metadata"]["name"] for pod in pods if "ready" in kube("logs", pod["metadata"]["name"])]

    (pod,) = eventually(ready, "the program")
    if cause == "its job ends":
        kube("delete", "ptj", "first")
        eventually(lambda: kube.status("st", name)["evictions"], "its end, which a new trainer would hasten")
        kube.apply(light.job("second"))
    else:
        kube("delete", "pod", pod)

    status = kube.await_complete(name)
    assert (status["evictions"], status["failed"]) == (1, 0)
    assert kube("logs", status["lastPlacement"]["pod"]).split() == ["saved", "finished", "published"]
