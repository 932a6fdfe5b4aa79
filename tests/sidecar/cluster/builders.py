"""Objects as the API server would send them, and an API server that holds only those."""

from freeride_api import kinds, names
from freeride_sidecar.cluster.pods import Pod
from freeride_sidecar.cluster.trainers import JobVersion

CONTAINER_ID = "c0ffee" * 10 + "abcd"


def uid(number):
    return f"{number:08x}-0000-4000-8000-000000000000"


def pod(name, number, *, state="running", phase="Running", owner=None, labels=None, deleting=False):
    metadata = {"name": name, "namespace": "team", "uid": uid(number), "labels": labels or {}}
    if owner:
        reference = {"apiVersion": names.API_VERSION, "kind": owner["kind"], "controller": True}
        metadata["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    if deleting:
        metadata["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    container = {"name": "main", "state": {state: {}}, "containerID": f"containerd://{CONTAINER_ID}"}
    status = {"phase": phase, "containerStatuses": [container]}
    return Pod.from_json({"metadata": metadata, "spec": {"containers": [{"name": "main"}]}, "status": status})


def _resource(kind, name, spec):
    metadata = {"name": name, "namespace": "team", "uid": f"uid-{name}", "generation": 1}
    return {"kind": kind, "metadata": metadata | {"creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": spec}


def job(name="gpt", **spec):
    return _resource(names.JOB_KIND, name, spec if "selector" in spec else {"template": {}} | spec)


def side_task(placed_pod_number, trainer_number=1):
    placement = {
        "index": 0,
        "pod": "side",
        "podUID": uid(placed_pod_number),
        "node": "node1",
        "device": "GPU-a",
        "deviceIndex": 0,
        "job": "team/gpt",
        "trainerPodUID": uid(trainer_number),
        "quotaBytes": 1 << 30,
        "placedAt": "2026-01-01T00:00:00Z",
    }
    return _resource(names.TASK_KIND, "resnet", {"template": {}}) | {"status": {"placements": [placement]}}


class Stored:
    def __init__(self, *resources):
        self.resources, self.reads = list(resources), 0

    def find(self, path):
        self.reads += 1
        kind = {names.JOB_KIND: kinds.JOBS, names.TASK_KIND: kinds.TASKS}
        by_path = {kind[each["kind"]].path("team", each["metadata"]["name"]): each for each in self.resources}
        return by_path.get(path)

    @property
    def job_versions(self):
        return [JobVersion.from_json(each) for each in self.resources if each["kind"] == names.JOB_KIND]
