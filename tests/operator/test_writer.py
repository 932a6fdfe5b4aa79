import asyncio
from unittest.mock import Mock

import pytest

from freeride_api.client import ApiError
from freeride_api.kinds import EVENTS, JOBS, LEASES, PODS
from freeride_operator.controller.cluster import Cluster
from freeride_operator.controller.writer import Writer
from freeride_operator.kube.lease import Lease
from freeride_operator.plan import Event, Plan
from freeride_operator.settings import Settings
from tests.operator.builders import job, template
from tests.operator.store import Clock, Store, failing

JOB = job()


def manifest(name):
    return template() | {"kind": "Pod", "metadata": {"name": name, "namespace": "team"}}


class Rig:
    def __init__(self):
        self.api, self.clock, self.cluster = Store(), Clock(), Cluster(Settings(), Mock())
        lease = Lease(self.api, "system", "ours", self.clock)
        lease.take()
        self.writer = Writer(self.api, lease, self.cluster)

    def act(self, earlier=None, **plan):
        return asyncio.run(self.writer.act(JOBS, JOB.metadata, Plan(JOB.status, **plan), earlier))

    def pod(self):
        self.act(create=(manifest("a"),))
        (pod,) = self.cluster.pods.items.values()
        return pod

    def lose_lease(self):
        self.clock.ahead_seconds += 61
        self.api.all(LEASES)[0]["metadata"]["resourceVersion"] = "a rival's"


@pytest.fixture
def rig():
    return Rig()


def test_what_is_written_is_in_the_cache_before_any_watch_tells_of_it(rig):
    pod = rig.pod()
    assert rig.cluster.created_pods == {pod.uid}
    rig.act(stop=(pod,))
    assert rig.cluster.pods.items[pod.uid].stopping
    rig.act(delete=(pod,))
    assert (rig.cluster.pods.items, rig.api.all(PODS)) == ({}, [])


def test_a_plan_ends_where_the_lease_does(rig):
    rig.api.before = lambda method, path: method == "POST" and rig.lose_lease()
    with pytest.raises(ApiError, match="lease"):
        rig.act(create=(manifest("a"), manifest("b")), events=(Event("Placed", "somewhere"),))
    assert (len(rig.api.all(PODS)), rig.api.all(EVENTS)) == (1, [])


def test_a_lost_lease_is_not_taken_for_a_pod_that_has_gone(rig):
    pod = rig.pod()
    rig.lose_lease()
    with pytest.raises(ApiError, match="lease"):
        rig.act(delete=(pod,))
    assert pod.uid in rig.cluster.pods.items


def test_a_namesake_of_the_pod_to_delete_is_left_alone(rig):
    pod = rig.pod()
    rig.api.objects.pop(PODS.path("team", "a"))
    namesake = rig.api.add(PODS, manifest("a"))
    rig.act(delete=(pod,))
    assert (rig.api.all(PODS), rig.cluster.pods.items) == ([namesake], {})


def test_a_pod_that_may_not_be_stopped_is_deleted(rig):
    pod = rig.pod()
    rig.api.before = failing("PATCH", "pods", ApiError("a policy forbids it", 403))
    rig.act(stop=(pod,))
    assert rig.api.all(PODS) == []


@pytest.mark.parametrize(
    ("status", "message", "permanent"),
    [
        (422, 'Pod "a" is invalid: spec.containers[0].name', True),
        (400, 'Pod in version "v1" cannot be handled as a Pod', True),
        (422, 'pods "a" is forbidden: ValidatingAdmissionPolicy', False),
        (403, "exceeded quota", False),
        (500, "failed calling webhook", False),
    ],
)
def test_only_built_in_validation_refuses_a_pod_for_good(rig, status, message, permanent):
    rig.api.before = failing("POST", "pods", ApiError(message, status))
    first = rig.act(create=(manifest("a"),))
    second = rig.act(first, create=(manifest("a"),))
    assert (first.permanent, message in first.message, second.count) == (permanent, True, 2)
    assert second.retry_at > first.retry_at


def test_silence_is_no_refusal_and_the_plans_events_are_still_posted(rig):
    rig.api.before = failing("POST", "pods", ApiError("no answer"))
    with pytest.raises(ApiError):
        rig.act(create=(manifest("a"),), events=(Event("Restarting", "a worker failed"),))
    (event,) = rig.api.all(EVENTS)
    assert (event["type"], event["involvedObject"]["uid"]) == ("Warning", JOB.metadata.uid)


def test_an_event_that_is_refused_holds_nothing_up(rig, caplog):
    rig.api.before = failing("POST", "events", ApiError("forbidden", 403))
    assert rig.act(create=(manifest("a"),), events=(Event("Placed", "somewhere"),)) is None
    assert "lost the event Placed" in caplog.text
