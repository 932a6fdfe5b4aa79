"""The cluster as a user reaches it: through kubectl and helm."""

import json
import subprocess
import time

from e2e.harness.host import ROOT

SYSTEM = "freeride-system"
NODE_LABEL = "freeride.dev/e2e"
OPERATOR_ACCOUNT = f"system:serviceaccount:{SYSTEM}:freeride-operator"
# Only a failing test waits this long.
PATIENCE_SECONDS = 120


class Refused(Exception):
    """A command failed. The message is what it printed."""


def eventually(condition, what, seconds=PATIENCE_SECONDS):
    """The first true value of `condition`. A field that is not there yet counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if value := condition():
                return value
        except (LookupError, Refused) as error:
            value = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}; last saw {value!r}")
        time.sleep(0.4)


def condition(resource, kind):
    return {each["type"]: each for each in resource["status"]["conditions"]}[kind]


def _run(command, stdin=None):
    result = subprocess.run(command, input=stdin or "", capture_output=True, text=True)
    if result.returncode:
        raise Refused(result.stderr + result.stdout)
    return result.stdout


class Kube:
    """kubectl, in one namespace."""

    def __init__(self, target, namespace):
        self.target, self.namespace = target, namespace

    def __call__(self, *arguments, stdin=None):
        return _run([*self.target.kubectl, f"--namespace={self.namespace}", *arguments], stdin)

    def apply(self, *objects, options=()):
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        return self("apply", *options, "-f-", stdin=json.dumps(listing))

    def get(self, kind, name):
        return json.loads(self("get", kind, name, "-o=json"))

    def list(self, kind, labels=""):
        return json.loads(self("get", kind, f"--selector={labels}", "-o=json"))["items"]

    def patch(self, kind, name, spec):
        self("patch", kind, name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def status(self, kind, name):
        return self.get(kind, name)["status"]

    def events(self, name):
        return json.loads(self("get", "events", f"--field-selector=involvedObject.name={name}", "-o=json"))[
            "items"
        ]

    def json_log(self, pod):
        return [json.loads(line) for line in self("logs", pod).splitlines() if line.startswith("{")]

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


class Release:
    """The chart, and the two nodes that it harvests."""

    chart = str(ROOT / "helm" / "freeride")

    def __init__(self, target, nodes):
        self.target, self.nodes = target, nodes
        self.kube = Kube(target, SYSTEM)
        self._values = None

    def image(self, name):
        return f"{self.target.registry}/{name}:{self.target.tag}"

    def helm(self, *arguments, stdin=None):
        return _run([*self.target.helm, f"--namespace={SYSTEM}", *arguments], stdin)

    def install(self, **overrides):
        """Installs or upgrades, unless the release has these values already."""
        values = {
            "backend": "cpu",
            "image": {"repository": f"{self.target.registry}/freeride", "tag": self.target.tag},
            "kubeletDir": self.target.kubelet_dir,
            "nodeSelector": {NODE_LABEL: "true"},
            # The nodes may share one machine's cores.
            "cpu": {"coresByNode": {node: [core] for core, node in enumerate(self.nodes)}},
            "sideTasks": {"memoryLimit": "2Gi"},
        } | overrides
        if values != self._values:
            self._values = None
            self.helm("upgrade", "--install", "freeride", self.chart, "--values=-", stdin=json.dumps(values))
            for workload in (
                "daemonset/freeride-sidecar",
                "daemonset/freeride-warden",
                "deploy/freeride-operator",
            ):
                self.kube("rollout", "status", workload, f"--timeout={PATIENCE_SECONDS}s")
            eventually(lambda: all(map(self._offers_link, self.nodes)), "the nodes to offer the link")
            self._values = values

    def _offers_link(self, node):
        return self.kube.status("node", node)["allocatable"]["freeride.dev/link"] != "0"

    def uninstall(self):
        self._values = None
        self.helm("uninstall", "freeride", "--ignore-not-found")
        eventually(lambda: not self.kube.list("pods", "app.kubernetes.io/name=freeride"), "its pods to go")

    def pod(self, component, node):
        pods = self.kube.list("pods", f"app.kubernetes.io/component={component}")
        (name,) = (pod["metadata"]["name"] for pod in pods if pod["spec"]["nodeName"] == node)
        return name

    def on_node(self, node, script):
        """Runs a shell script that sees the node's processes, and its files under /host."""
        return self.kube("exec", self.pod("probe", node), "--", "sh", "-c", script)

    def frozen_cgroups(self, node):
        script = (
            "grep -rsxl -e 1 -e FROZEN --include=cgroup.freeze --include=freezer.state /host/cgroup; true"
        )
        return self.on_node(node, script).split()

    def describe(self):
        """What helps to explain a failure."""
        commands = [
            ["get", "pods,ptj,st", "--all-namespaces", "-o=wide"],
            ["get", "hn", "-o=jsonpath={range .items[*]}{.status}{'\\n'}{end}"],
            ["get", "ptj,st", "-A", "-o=jsonpath={range .items[*]}{.metadata.name}: {.status}{'\\n'}{end}"],
            ["get", "events", "--all-namespaces", "--field-selector=type=Warning"],
            ["logs", "--selector=app.kubernetes.io/name=freeride", "--tail=15", "--prefix"],
        ]
        results = [
            subprocess.run([*self.target.kubectl, "-n", SYSTEM, *each], capture_output=True)
            for each in commands
        ]
        return b"\n".join(result.stdout + result.stderr for result in results).decode()
