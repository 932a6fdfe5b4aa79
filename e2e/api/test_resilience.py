"""Each test here runs operators of its own."""

import socket
import threading
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
import requests

from e2e.api.control_plane import SYSTEM, Operator, until
from e2e.api.simulated import job, task


class Relay:
    """Carries connections to the test's API server, and can make those that are open swallow everything."""

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._swallowing = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def black_hole(self):
        self._swallowing.update(self._sockets)

    def close(self):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._swallowing:
                    sink.sendall(data)
            if source not in self._swallowing:
                sink.shutdown(socket.SHUT_WR)


def requests_served(api, verb, resource):
    lines = api.request("GET", "/metrics").text.splitlines()
    labels = ("apiserver_request_total{", f'verb="{verb}"', f'resource="{resource}"')
    return sum(float(line.split()[-1]) for line in lines if all(label in line for label in labels))


def await_watch_rounds(api, count):
    ended = requests_served(api, "WATCH", "sidetasks")
    until(lambda: requests_served(api, "WATCH", "sidetasks") >= ended + count, pause=0.5)


def test_a_black_holed_watch_recovers(api, tenant):
    relay = Relay(api.port)
    try:
        with Operator(api, "--watch-timeout=2", api_port=relay.port) as operator:
            await_watch_rounds(api, 2)
            relay.black_hole()
            tenant.apply(job())
            tenant.workers("gpt")
            assert operator.fetch("/healthz").ok
    finally:
        relay.close()


def test_a_rotated_token_keeps_watches_and_writes_working(api, tenant):
    with Operator(api, "--watch-timeout=1") as operator:
        tenant.apply(job("before"))
        tenant.workers("before")
        api.write_kubeconfig(operator.kubeconfig, api.operator_token()[0])
        api.delete("secrets", SYSTEM, operator.token_secret)
        until(lambda: "Re-authentication has finished" in operator.log.read_text())
        tenant.apply(job("after"))
        tenant.workers("after")


def test_a_rolling_restart_makes_no_duplicate_pod_and_disturbs_none(api, tenant, node):
    names = [f"side-{number}" for number in range(12)]
    with Operator(api) as old:
        trainer = tenant.train(node, [8, 8, 8, 8])
        with Operator(api):
            for name in names[:6]:
                tenant.apply(task(name, gpuMemory="2Gi"))
            early = [tenant.placed(name)[0]["podUID"] for name in names[:6]]
            for name in names[6:-1]:
                tenant.apply(task(name, gpuMemory="2Gi"))
            assert old.stop() == 0
            tenant.apply(task(names[-1], gpuMemory="2Gi"))
            placed = [tenant.placed(name)[0]["podUID"] for name in names]
    assert placed[:6] == early
    uids = {pod["metadata"]["uid"] for pod in api.list("pods", tenant.name)}
    assert uids == {trainer["metadata"]["uid"], *placed}


@pytest.mark.slow
def test_under_a_slow_webhook_workers_are_created_and_only_while_the_lease_lasts(api, tenant):
    with socket.create_server(("127.0.0.1", 0)) as silent, Operator(api):
        webhook = {
            "name": "slow.example.invalid",
            "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "failurePolicy": "Ignore",
            "timeoutSeconds": 9,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
        api.request("POST", path, json={"metadata": {"name": "slow"}, "webhooks": [webhook]})
        try:
            tenant.apply(job(workers=3))
            ends = {}

            def all_are_created():
                count = len(tenant.pods("gpt"))
                path = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases/freeride-operator"
                spec = api.request("GET", path).json()["spec"]
                lasts = timedelta(seconds=spec["leaseDurationSeconds"])
                ends[count] = (
                    datetime.fromisoformat(spec["renewTime"]) + lasts
                )  # while that pod is being made
                return count == 3

            until(all_are_created, pause=0.5)
        finally:
            api.request("DELETE", f"{path}/slow")
    created = sorted(
        datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) for pod in tenant.pods("gpt")
    )
    assert created[-1] - created[0] > timedelta(seconds=15)
    assert created[-1] < ends[2]


def test_nothing_is_listed_per_event_or_written_while_nothing_changes(api, tenant, node):
    with Operator(api) as operator:
        lists = requests_served(api, "LIST", "harvestnodes")
        tenant.train(node, [8])
        tenant.apply(task(gpuMemory="1Gi"))
        tenant.apply(task("large", gpuMemory="40Gi"))
        tenant.placed("side")
        tenant.condition("large", "Placed", "InsufficientMemory")
        until(lambda: tenant.status("gpt")["sideTasks"] == 1)
        until(lambda: "free is 7Gi" in tenant.status("large")["obstacles"][0]["message"])
        assert operator.metric("freeride_queue_length") == 1
        for _ in range(30):
            node.devices[0]["offeredBytes"] -= 1
            node.publish()
        until(lambda: tenant.status("gpt")["stages"][0]["offeredBytes"] == node.devices[0]["offeredBytes"])
        # It checks its caches against a list at its start, and on taking the lease.
        assert requests_served(api, "LIST", "harvestnodes") <= lists + 4

    # A new operator plans everything, and is given five rounds of watches in which to write.
    with Operator(api, "--watch-timeout=1") as operator:
        node.publish()
        await_watch_rounds(api, 5)
        assert operator.writes() == 0


def test_the_off_switch_evicts_side_tasks_and_leaves_training_alone(api, tenant, node):
    with Operator(api):
        tenant.train(node, [8])
        tenant.apply(task(gpuMemory="1Gi"))
        tenant.placed("side")
    trainers = tenant.pods("gpt")
    with Operator(api, "--no-harvest"):
        tenant.condition("side", "Placed", "HarvestDisabled")
        tenant.condition("gpt", "Harvesting", "HarvestDisabled")
    assert (tenant.pods("side"), tenant.pods("gpt")) == ([], trainers)


def test_resources_and_their_namespace_are_deleted_with_the_operator_gone(api, tenant):
    with Operator(api):
        tenant.apply(job())
        tenant.apply(task())
        tenant.workers("gpt")
        tenant.condition("side", "Placed", "NoJob")
    for name in ("gpt", "side"):
        assert not {"finalizers", "annotations"} & tenant.get(name)["metadata"].keys()
    api.kubectl("delete", "namespace", tenant.name, "--timeout=90s")
    with pytest.raises(requests.HTTPError, match="not found"):
        tenant.get("gpt")
