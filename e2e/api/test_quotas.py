"""Side tasks and trainers under a real ResourceQuota and LimitRange."""

import time

import pytest

from e2e.api.control_plane import until
from e2e.api.simulated import end, finish_deleting, job, now, task, template
from tests.figures import keep

pytestmark = pytest.mark.usefixtures("operator")
ONE_GI = template(resources={"requests": {"memory": "1Gi"}})


def limit(api, tenant, hard):
    api.create("resourcequotas", tenant.name, {"metadata": {"name": "team"}, "spec": {"hard": hard}})
    until(lambda: api.get("resourcequotas", tenant.name, "team")["status"]["used"])


def fill(tenant, node, count):
    until(lambda: tenant.status("side")["active"] == count)
    pods = [tenant.placed("side", index=index)[1] for index in range(count)]
    for pod in pods:
        if "nodeName" not in pod["spec"]:
            node.start(pod)
    return pods


@pytest.fixture
def crowded(api, tenant, new_tenant, node):
    """A namespace with a quota of 4Gi, whose task wants six pods of 1Gi on another namespace's job."""
    limit(api, tenant, {"requests.memory": "4Gi"})
    new_tenant().train(node, [8, 8], labels={"role": "host"}, harvest={"allowNamespaces": [tenant.name]})
    riding = {"gpuMemory": "1Gi", "jobSelector": {"matchLabels": {"role": "host"}}}
    tenant.apply(task(template=ONE_GI, completions=6, parallelism=6, **riding))
    return tenant


def test_side_pods_yield_to_a_resumed_job_and_take_nothing_from_one_that_restarts(api, crowded, node):
    crowded.apply(job(template=ONE_GI, suspend=True))
    *_, newest = fill(crowded, node, 4)

    crowded.edit("gpt", suspend=False)
    assert "TrainerNeedsQuota" in crowded.events("side", "Evicted")[0]["message"]
    name = newest["metadata"]["name"]
    assert api.get("pods", crowded.name, name)["metadata"]["deletionGracePeriodSeconds"] == 6
    finish_deleting(api, newest)
    (trainer,) = crowded.workers("gpt")

    node.start(trainer)
    end(api, trainer, 1)
    crowded.workers("gpt", attempt=2)
    crowded.condition("side", "Placed", "ResourceQuotaFull")
    assert (crowded.status("side")["attempts"], crowded.status("side")["evictions"]) == (4, 1)


def test_side_pods_yield_to_a_watched_trainer_and_leave_its_place_free(api, crowded, node):
    crowded.apply(job(selector={"matchLabels": {"app": "llm"}}))
    *_, newest = fill(crowded, node, 4)
    theirs = ONE_GI | {"metadata": {"name": "llm-0", "labels": {"app": "llm"}}}
    refusal = api.kubectl(
        "create",
        "-n",
        crowded.name,
        "-f-",
        manifest=theirs | {"apiVersion": "v1", "kind": "Pod"},
        check=False,
    )
    subject = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "llm", "namespace": crowded.name}
    event = {"type": "Warning", "reason": "FailedCreate", "message": refusal.stderr, "lastTimestamp": now()}
    api.create("events", crowded.name, event | {"metadata": {"name": "refused"}, "involvedObject": subject})

    finish_deleting(api, newest)
    until(lambda: api.create("pods", crowded.name, theirs))
    crowded.condition("gpt", "Running", "PodsStarting")
    api.delete("events", crowded.name, "refused")
    api.delete("pods", crowded.name, "llm-0")
    crowded.condition("gpt", "Running", "NoMatchingPods")
    until(
        lambda: api.get("resourcequotas", crowded.name, "team")["status"]["used"]["requests.memory"] == "3Gi"
    )
    crowded.edit("side", priority=1)
    until(lambda: crowded.status("side")["observedGeneration"] == 2)
    assert crowded.status("side")["attempts"] == 4


def test_500_tasks_that_wait_on_a_quota_cost_under_one_write_a_second(api, operator, tenant, node):
    limit(api, tenant, {"pods": "3"})
    tenant.train(node, [8, 8, 8, 8])
    for number in range(500):
        tenant.apply(task(f"side-{number}", gpuMemory="1Gi"))

    def reasons():
        tasks = api.list("sidetasks", tenant.name)
        return [
            each["reason"]
            for one in tasks
            for each in one["status"]["conditions"]
            if each["type"] == "Placed"
        ]

    until(lambda: reasons().count("ResourceQuotaFull") == 498, pause=1)
    until(lambda: operator.writes(resource="events") >= 498)

    # Meanwhile the devices' offers change, and one pod ends, so that the next task has its turn.
    began, writes = time.monotonic(), operator.writes()
    placement, pod = tenant.placed("side-0")
    node.start(pod)
    end(api, pod, 0)
    node.report(placement, ended=True)
    until(lambda: len(api.list("pods", tenant.name)) == 4)
    while time.monotonic() - began < 30:
        node.devices[3]["offeredBytes"] += 1
        node.publish()
        time.sleep(10)
    rate = (operator.writes() - writes) / (time.monotonic() - began)
    keep("full-quota", writes_a_second=rate)
    assert rate < 1
    assert reasons().count("ResourceQuotaFull") == 497


@pytest.mark.parametrize(
    ("bounds", "limit", "request_"),
    [
        ({"max": {"memory": "4Gi"}}, "4Gi", "256Mi"),
        ({"max": {"memory": "64Gi"}, "min": {"memory": "1Gi"}}, "9Gi", "2Gi"),
        ({"default": {"memory": "2Gi"}, "defaultRequest": {"memory": "1Gi"}}, "3Gi", "2Gi"),
        ({"maxLimitRequestRatio": {"memory": "4"}}, "9Gi", "3Gi"),
        ({"type": "Pod", "max": {"memory": "3G"}}, "3G", "256Mi"),
    ],
)
def test_a_side_pods_memory_keeps_within_a_limit_range(api, tenant, node, bounds, limit, request_):
    """Where the range has room, both include 1Gi to be parked in."""
    tenant.train(node, [8])
    body = {"metadata": {"name": "team"}, "spec": {"limits": [{"type": "Container"} | bounds]}}
    api.create("limitranges", tenant.name, body)
    tenant.apply(task(gpuMemory="1Gi"))
    resources = tenant.placed("side")[1]["spec"]["containers"][0]["resources"]
    assert (resources["limits"]["memory"], resources["requests"]["memory"]) == (limit, request_)
