"""`kubectl freeride logs`, with real kubelets."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.cluster.kube import eventually
from e2e.cluster.manifests import main_container

pytestmark = pytest.mark.usefixtures("cpu")

# It ends ten steps after its eviction.
ITEMS = """
import os, time, freeride
mark = "/checkpoints/" + os.environ["NAME"] + ".mark"
try:
    for step in freeride.steps(range(10**6), resume=True):
        print("step", step, flush=True)
        if os.path.exists(mark) and step >= 10 + int(open(mark).read()):
            break
        time.sleep(0.01)
except SystemExit:
    print("saved at", step, flush=True)
    open(mark, "w").write(str(step))
    raise
"""


def test_it_follows_a_task_across_an_eviction_and_later_has_the_end_of_the_evicted_pod(
    kube, light, checkpoints, plugin
):
    name, here = f"items-{secrets.token_hex(3)}", f"--namespace={kube.namespace}"
    task = light.task(name, checkpoint=checkpoints)
    main_container(task).update(command=["python", "-c", ITEMS], env=[{"name": "NAME", "value": name}])
    kube.apply(task)
    assert plugin("logs", name, here) == ""

    with ThreadPoolExecutor() as pool:
        try:
            following = pool.submit(plugin, "logs", name, "-f", here)
            kube.apply(light.job("job"))
            first = kube.await_steps(name)["pod"]
            eventually(
                lambda: json.loads(plugin("status", here, "-o=json"))["sideTasks"][0]["timeLeftSeconds"],
                "a time left",
            )
            kube("delete", "pod", first)
            kube.await_complete(name)
            followed = following.result(timeout=60).splitlines()
        except BaseException:
            kube("delete", "st", name)  # which ends the command
            raise

    (saved,) = (int(line.split()[-1]) for line in followed if line.startswith("saved at"))
    assert [line for line in followed if line.startswith("step")] == [f"step {n}" for n in range(saved + 11)]
    later = [json.loads(line) for line in plugin("logs", name, here, "-o=json").splitlines()]
    assert [each["line"] for each in later if each["pod"] == first][-2:] == [
        f"step {saved}",
        f"saved at {saved}",
    ]
    assert later[-1]["line"] == f"step {saved + 10}"


def test_a_tenant_follows_a_sweep_to_its_failure_and_reads_one_index(kube, light, plugin):
    here = f"--namespace={kube.namespace}", "--as=tenant"
    task = light.task("sweep", completions=2, parallelism=2, backoffLimitPerIndex=0)
    main_container(task)["command"] = [
        "sh",
        "-c",
        "echo first; echo trial $JOB_COMPLETION_INDEX; exit $JOB_COMPLETION_INDEX",
    ]
    kube("create", "rolebinding", "tenant", "--clusterrole=view", "--user=tenant")
    kube("create", "rolebinding", "tenant-too", "--clusterrole=freeride-view", "--user=tenant")
    kube.apply(light.job("job"), task)
    eventually(lambda: kube("auth", "can-i", "list", "sidetasks", "--as=tenant"), "the role to take effect")

    followed = plugin("logs", "sweep", "-f", *here, status=1)

    assert sorted(followed.splitlines()) == ["[0] first", "[0] trial 0", "[1] first", "[1] trial 1"]
    assert plugin("logs", "sweep", "--index=0", "--tail=1", "-f", *here) == "trial 0\n"
    assert "has indexes 0 to 1" in plugin("logs", "sweep", "--index=2", *here, status=2)
