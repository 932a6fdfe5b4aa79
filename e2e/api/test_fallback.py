"""Devices of a task's own, fair shares and parking, with the real operator and API server."""

import json
import time

import pytest

from e2e.api.control_plane import Operator, until
from e2e.api.simulated import container_status, end, finish_deleting, job, now, set_status, task, template
from freeride_api.quantity import GIB

GPU = "nvidia.com/gpu"
CAPPED = "capped"


@pytest.fixture(scope="module", autouse=True)
def operator(api):
    caps = {CAPPED: {"maxSlots": 2, "maxPriority": 1, "ephemeralStorageLimit": "10Gi"}}
    with Operator(api, f"--namespace-caps={json.dumps(caps)}") as operator:
        yield operator
    assert "Traceback" not in operator.log.read_text()


def resources(pod):
    return pod["spec"]["containers"][0]["resources"]


def run(tenant, node, name="side", **which):
    placement, pod = tenant.placed(name, **which)
    node.start(pod)
    return placement, pod


def test_a_task_takes_a_device_gives_it_to_a_trainer_that_preempts_nothing_and_runs_in_its_bubbles(
    api, tenant, new_node, operator
):
    node = new_node(gpus=1)
    tenant.apply(task(gpuMemory="1Gi", fallback={"maxWait": "0s"}, backoffLimit=0))
    _, own = run(tenant, node)
    assert resources(own)["limits"][GPU] == "1"
    tenant.condition("side", "Running", "OnOwnDevice")
    assert operator.metric("freeride_task_own_devices", side_task=f"{tenant.name}/side") == 1

    tenant.apply(job())
    (trainer,) = tenant.workers("gpt")
    refusal = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "lastTransitionTime": now(),
    }
    set_status(api, trainer, conditions=[refusal])
    until(
        lambda: (
            api.get("pods", tenant.name, own["metadata"]["name"])["metadata"]["deletionGracePeriodSeconds"]
            == 6
        )
    )
    last_words = {"exitCode": 75, "reason": "Error", "finishedAt": now(), "message": "loss 0.25\n"}
    set_status(api, own, phase="Failed", containerStatuses=container_status({"terminated": last_words}))
    finish_deleting(api, own)
    node.train(trainer, [8])

    assert tenant.placed("side", attempts=2)[0]["job"] == f"{tenant.name}/gpt"
    (ended,) = until(lambda: [each for each in tenant.status("side")["endedAttempts"] if each["log"]])
    assert (ended["reason"], ended["log"]) == ("TrainerNeedsDevice", "loss 0.25\n")


def test_a_device_is_taken_under_the_namespaces_quota_which_a_trainer_gets_back(api, tenant, node):
    api.create(
        "resourcequotas",
        tenant.name,
        {"metadata": {"name": "gpus"}, "spec": {"hard": {f"requests.{GPU}": "1"}}},
    )
    until(lambda: api.get("resourcequotas", tenant.name, "gpus")["status"]["hard"])
    tenant.apply(task(gpuMemory="1Gi", fallback={"maxWait": "0s"}, completions=2, parallelism=2))
    _, own = run(tenant, node)
    until(lambda: "ResourceQuota gpus" in tenant.condition("side", "Placed", "NoJob")["message"])
    tenant.apply(job())
    finish_deleting(api, own)
    tenant.workers("gpt")
    assert tenant.pods("side") == []


def test_a_guests_500_tasks_keep_the_owners_task_waiting_for_one_eviction_only(api, tenant, new_tenant, node):
    guest = new_tenant()
    tenant.train(node, [8], harvest={"allowNamespaces": [guest.name], "ownNamespaceFirst": True})
    for number in range(500):
        guest.apply(task(f"guest-{number}", gpuMemory="2Gi", priority=100))
    until(lambda: len(api.list("pods", guest.name)) == 4)
    for pod in api.list("pods", guest.name):
        node.start(pod)

    began = time.monotonic()
    tenant.apply(task(gpuMemory="4Gi", priority=-5))
    tenant.condition("side", "Placed", "AwaitingEviction")

    def leaving():
        return [pod for pod in api.list("pods", guest.name) if "deletionTimestamp" in pod["metadata"]]

    until(lambda: len(leaving()) == 2)  # both at once
    for pod in leaving():
        finish_deleting(api, pod)
    tenant.placed("side")
    print(f"{time.monotonic() - began:.1f} s, apart from the grace")
    assert (len(api.list("pods", guest.name)), leaving()) == (2, [])


def test_a_namespace_is_held_to_its_slots_priority_and_storage(api, tenant, node):
    capped = type(tenant)(api, CAPPED)
    tenant.train(node, [8, 8], harvest={"allowNamespaces": [CAPPED]})
    greedy = template(resources={"limits": {"ephemeral-storage": "1Ti"}})
    capped.apply(task(template=greedy, gpuMemory="1Gi", priority=50, completions=3, parallelism=3))
    try:
        message = capped.condition("side", "Placed", "ResourceQuotaFull")["message"]
        assert "2 slots" in message
        assert message.endswith(f"raise sideTasks.namespaces.{CAPPED}.maxSlots")
        placement, pod = run(capped, node)
        storage = [resources(pod)[bound]["ephemeral-storage"] for bound in ("requests", "limits")]
        assert (capped.status("side")["active"], placement["priority"], storage) == (2, 1, ["0", "10Gi"])
        end(api, pod, 0)
        node.report(placement, ended=True)
        capped.placed("side", index=2)
    finally:
        api.delete("sidetasks", CAPPED)
        api.delete("pods", CAPPED, gracePeriodSeconds=0)


def test_a_parked_pod_outlasts_its_trainers_restart_takes_a_higher_quota_and_ends_with_the_job(
    api, tenant, node
):
    def notice():
        return api.get("pods", tenant.name, placement["pod"])["metadata"]["annotations"][
            "freeride.dev/placement"
        ]

    first = tenant.train(node, [8])
    tenant.apply(task(gpuMemory="2Gi"))
    placement, pod = run(tenant, node)
    assert (placement["hostBytes"], resources(pod)["requests"]["memory"]) == (2 * GIB, "2304Mi")
    node.report(placement, quotaCeilingBytes=8 * GIB, parks=1, parked={"reason": "TrainerEnded"})
    tenant.condition("side", "Running", "Parked")

    end(api, first, 1)
    (second,) = tenant.workers("gpt", attempt=2)
    node.devices[0]["state"] = "Free"
    node.train(second, [8])
    tenant.edit("side", gpuMemory="5Gi")
    until(lambda: notice() == f"{5 * GIB}/{second['metadata']['uid']}")
    assert tenant.status("side")["evictions"] == 0

    end(api, second, 0)
    finish_deleting(api, pod)
    tenant.condition("side", "Placed", "NoJob")
