"""Nodes that exist only in the API server: the tests write what a scheduler, kubelet and sidecar would."""

from datetime import UTC, datetime

from e2e.api.control_plane import until
from freeride_api.quantity import GIB


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def template(**container):
    """The least that passes Pod Security `restricted`."""
    pod = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    main = {"name": "main", "image": "example.invalid/work:1", "securityContext": confined} | container
    return {"spec": {"securityContext": pod, "containers": [main]}}


def resource(kind, name, spec, labels=None):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "freeride.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def job(name="gpt", labels=None, **spec):
    return resource(
        "PipelineTrainingJob", name, spec if "selector" in spec else {"template": template()} | spec, labels
    )


def task(name="side", **spec):
    return resource("SideTask", name, {"template": template()} | spec)


class Node:
    def __init__(self, api, name, gpus=4, link=True, slots=4, **capacity):
        self.api, self.name = api, name
        self.devices = [
            {"index": index, "id": f"GPU-{name}-{index}", "state": "Free"} for index in range(gpus)
        ]
        allocatable = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
        if link:
            allocatable |= {"freeride.dev/link": "100", "freeride.dev/mps": "100"}
            allocatable |= {f"freeride.dev/gpu-{index}": str(slots) for index in range(gpus)}
        status = {"capacity": allocatable | capacity, "conditions": [{"type": "Ready", "status": "True"}]}
        api.create("nodes", None, {"metadata": {"name": name}, "status": status})
        header = {"apiVersion": "freeride.dev/v1alpha1", "kind": "HarvestNode"}
        api.create("harvestnodes", None, header | {"metadata": {"name": name}})

    def publish(self):
        status = {"backend": "nvidia", "launchGate": True, "mps": {"healthy": True}, "updatedAt": now()}
        self.api.patch(
            "harvestnodes", None, f"{self.name}/status", {"status": status | {"devices": self.devices}}
        )

    def start(self, pod):
        metadata = pod["metadata"]
        binding = {"metadata": {"name": metadata["name"]}, "target": {"kind": "Node", "name": self.name}}
        self.api.create(f"pods/{metadata['name']}/binding", metadata["namespace"], binding)
        set_status(self.api, pod, phase="Running")

    def train(self, pod, offered_gib, first_stage=0, **figures):
        """Starts a trainer pod on as many free devices as there are offers."""
        self.start(pod)
        free = (device for device in self.devices if device["state"] == "Free")
        for stage, (gib, device) in enumerate(zip(offered_gib, free, strict=False), start=first_stage):
            device |= {
                "state": "Ready",
                "owner": pod["metadata"]["uid"],
                "stages": [stage],
                "offeredBytes": int(gib * GIB),
                "iterationSeconds": 0.6,
                "bubbleShare": 0.4,
                "bubbles": [{"kind": "recv", "seconds": 0.12, "share": 0.2}] * 2,
            } | figures
        self.publish()

    def report(self, placement, **fields):
        device = self.devices[placement["deviceIndex"]]
        others = [each for each in device.get("tasks", ()) if each["owner"] != placement["podUID"]]
        device["tasks"] = [*others, {"owner": placement["podUID"], "state": "PAUSED"} | fields]
        self.publish()


def set_status(api, pod, **status):
    api.patch("pods", pod["metadata"]["namespace"], f"{pod['metadata']['name']}/status", {"status": status})


def container_status(state):
    return [
        {
            "name": "main",
            "image": "example.invalid/work:1",
            "imageID": "",
            "ready": False,
            "restartCount": 0,
            "state": state,
        }
    ]


def end(api, pod, code):
    ended = container_status({"terminated": {"exitCode": code, "finishedAt": now()}})
    set_status(api, pod, phase="Failed" if code else "Succeeded", containerStatuses=ended)


def finish_deleting(api, pod):
    """Waits for the operator to delete a running pod, then does the kubelet's part."""
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    until(lambda: api.get("pods", namespace, name)["metadata"]["deletionTimestamp"])
    api.delete("pods", namespace, name, gracePeriodSeconds=0)


class Tenant:
    """One namespace, as its user sees it."""

    def __init__(self, api, name):
        self.api, self.name = api, api.create_namespace(name)
        self._plurals = {}

    def apply(self, manifest):
        name = manifest["metadata"]["name"]
        self._plurals[name] = manifest["kind"].lower() + "s"
        return self.api.create(self._plurals[name], self.name, manifest)

    def get(self, name):
        return self.api.get(self._plurals[name], self.name, name)

    def edit(self, name, **spec):
        return self.api.patch(self._plurals[name], self.name, name, {"spec": spec})

    def status(self, name):
        return self.get(name).get("status", {})

    def condition(self, name, kind, reason):
        def found():
            condition = {each["type"]: each for each in self.status(name)["conditions"]}[kind]
            return {condition["reason"]: condition}[reason]

        return until(found)

    def events(self, name, reason):
        return until(
            lambda: self.api.list(
                "events", self.name, fieldSelector=f"involvedObject.name={name},reason={reason}"
            )
        )

    def pods(self, name):
        label = "side-task" if self._plurals[name] == "sidetasks" else "job"
        return self.api.list("pods", self.name, labelSelector=f"freeride.dev/{label}={name}")

    def workers(self, name, attempt=1):
        until(lambda: self.status(name)["attempt"] == attempt)
        return until(
            lambda: [self.api.get("pods", self.name, each["pod"]) for each in self.status(name)["workers"]]
        )

    def placed(self, name, attempts=1, index=0):
        """The placement of that index and its pod, once the task has been placed so many times."""

        def found():
            status = self.status(name)
            placement = {each["index"]: each for each in status["placements"]}[index]
            return status["attempts"] >= attempts and placement["podUID"] and placement

        placement = until(found)
        return placement, self.api.get("pods", self.name, placement["pod"])

    def train(self, node, offered_gib, name="gpt", labels=None, **spec):
        self.apply(job(name, labels, gpusPerWorker=len(offered_gib), **spec))
        (pod,) = self.workers(name)
        node.train(pod, offered_gib)
        self.condition(name, "Harvesting", "BubblesOffered")
        return pod
