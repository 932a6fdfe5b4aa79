"""A job that is applied again after `kubectl delete --cascade=orphan`."""

import pytest

from e2e.api.control_plane import until
from e2e.api.simulated import job, template

pytestmark = pytest.mark.usefixtures("operator")


@pytest.fixture
def orphans(api, tenant, node):
    tenant.apply(job(workers=2))
    pods = tenant.workers("gpt")
    for pod in pods:
        node.start(pod)
    api.kubectl("delete", "-n", tenant.name, "ptj/gpt", "--cascade=orphan")
    return [pod["metadata"]["uid"] for pod in pods]


def test_the_same_job_adopts_its_running_pods_and_its_service(api, tenant, orphans):
    uid = tenant.apply(job(workers=2))["metadata"]["uid"]
    tenant.condition("gpt", "Running", "PodsRunning")

    pods = tenant.workers("gpt")
    assert [pod["metadata"]["uid"] for pod in pods] == orphans
    service = api.get("services", tenant.name, "gpt")
    assert {each["metadata"]["ownerReferences"][0]["uid"] for each in (*pods, service)} == {uid}


def test_another_job_of_that_name_leaves_them_training_and_starts_once_they_are_gone(api, tenant, orphans):
    tenant.apply(job(template=template(image="example.invalid/work:2")))
    assert "freeride.dev/job=gpt" in tenant.condition("gpt", "Running", "OrphanedPods")["message"]
    assert [
        pod["metadata"]["uid"] for pod in tenant.pods("gpt") if "deletionTimestamp" not in pod["metadata"]
    ] == orphans

    api.delete("pods", tenant.name, gracePeriodSeconds=0)
    assert tenant.workers("gpt")[0]["spec"]["containers"][0]["image"].endswith(":2")
    until(lambda: api.get("services", tenant.name, "gpt")["metadata"]["ownerReferences"])
