"""The cluster as a user reaches it: through kubectl."""

import json
import re
import secrets
import subprocess
import time
from contextlib import contextmanager, suppress

SYSTEM = "freeride-system"
NODE_LABEL = "freeride.dev/e2e"
LANE_LABEL = "freeride.dev/e2e-lane"
OPERATOR_ACCOUNT = f"system:serviceaccount:{SYSTEM}:freeride-operator"
# Only a failing test waits this long.
PATIENCE_SECONDS = 120


class Refused(Exception):
    """A command failed. The message is what it printed."""


def eventually(condition, what, seconds=PATIENCE_SECONDS):
    """The first true value of `condition`. A field that is not there yet counts as false."""
    began = time.monotonic()
    while True:
        try:
            if value := condition():
                return value
        except (LookupError, Refused) as error:
            value = error
        waited_seconds = time.monotonic() - began
        if waited_seconds > seconds:
            raise AssertionError(f"waited {seconds} s for {what}; last saw {value!r}")
        # Each look runs kubectl, on the cores that whatever is awaited needs.
        time.sleep(min(max(waited_seconds / 10, 0.4), 2))


def condition(resource, kind):
    return {each["type"]: each for each in resource["status"]["conditions"]}[kind]


def run(command, stdin=None):
    result = subprocess.run(command, input=stdin or "", capture_output=True, text=True)
    if result.returncode:
        raise Refused(result.stderr + result.stdout)
    return result.stdout


class Kube:
    """kubectl, in one namespace."""

    def __init__(self, target, namespace):
        self.target, self.namespace = target, namespace

    def __call__(self, *arguments, stdin=None):
        return run([*self.target.kubectl, f"--namespace={self.namespace}", *arguments], stdin)

    def apply(self, *objects, options=()):
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        return self("apply", *options, "-f-", stdin=json.dumps(listing))

    def get(self, kind, name):
        return json.loads(self("get", kind, name, "-o=json"))

    def list(self, kind, labels="", fields=""):
        selectors = f"--selector={labels}", f"--field-selector={fields}"
        return json.loads(self("get", kind, *selectors, "-o=json"))["items"]

    def patch(self, kind, name, spec):
        self("patch", kind, name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def status(self, kind, name):
        return self.get(kind, name)["status"]

    def events(self, name):
        return self.list("events", fields=f"involvedObject.name={name}")

    def json_log(self, pod, *options):
        # The last line may be only half written.
        return [json.loads(line) for line in re.findall(r"^{.*}$", self("logs", pod, *options), re.MULTILINE)]

    def container_id(self, pod):
        return self.status("pod", pod)["containerStatuses"][0]["containerID"].partition("://")[2]

    def touch(self, pod, path):
        with suppress(Refused):  # the container may end before `touch` has
            self("exec", pod, "--", "touch", path)

    def await_reason(self, kind, name, condition_type, reason):
        def found():
            current = condition(self.get(kind, name), condition_type)
            if current["reason"] != reason:
                raise LookupError(current)
            return current

        return eventually(found, f"{kind}/{name} to have {condition_type} with reason {reason}")

    def await_complete(self, task, seconds=PATIENCE_SECONDS):
        eventually(
            lambda: self.status("st", task)["phase"] in ("Complete", "Failed"), f"{task} to end", seconds
        )
        status = self.status("st", task)
        assert status["phase"] == "Complete", status
        return status

    def await_stages(self, job, count):
        """The job's stages, once that many offer bubbles."""

        def ready():
            stages = self.status("ptj", job)["stages"]
            return stages if [stage["state"] for stage in stages] == ["Ready"] * count else None

        return eventually(ready, f"{count} stages of {job} to be Ready")

    def await_steps(self, task, *, not_in=None):
        """The task's placement, once its pod has done steps."""

        def stepping():
            placement = self.status("st", task)["placements"][0]
            return placement if placement["steps"] > 0 and placement["pod"] != not_in else None

        return eventually(stepping, f"{task} to do steps")

    def await_training(self, pod):
        """Returns once the light trainer has done more iterations."""
        seen = self("logs", pod, "--tail=1")
        eventually(lambda: self("logs", pod, "--tail=1") != seen, f"{pod} to go on training")


def namespace(name, security, node_selector=""):
    labels = {NODE_LABEL: "true", "pod-security.kubernetes.io/enforce": security}
    # Where the API server has the PodNodeSelector plugin, this confines the namespace's pods.
    annotations = {"scheduler.alpha.kubernetes.io/node-selector": node_selector}
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


@contextmanager
def namespaces(release):
    """Makes namespaces. Afterwards, deleting what is in them must leave no pod and nothing frozen."""
    made = []

    def make(security="restricted", name=None):
        kube = Kube(release.target, name or f"e2e-{secrets.token_hex(3)}")
        made.append(kube)
        kube.apply(namespace(kube.namespace, security, f"{LANE_LABEL}={release.lane}"))
        eventually(lambda: kube.get("serviceaccount", "default"), "the namespace's service account")
        return kube

    try:
        yield make
    finally:
        for kube in made:
            kube("delete", "st,ptj,statefulsets,pods", "--all", "--wait=false")
        try:
            for kube in made:
                eventually(lambda kube=kube: not kube.list("pods"), f"the pods of {kube.namespace} to go")
            assert [release.frozen_cgroups(node) for node in release.nodes] == [[], []]
        finally:
            for kube in made:
                kube("delete", "namespace", kube.namespace, "--wait=false")
