"""The chart as an admin reaches it, through helm, and the two nodes that the tests use."""

import fcntl
import json
import subprocess
from contextlib import suppress

from e2e.cluster import manifests
from e2e.cluster.kube import (
    LANE_LABEL,
    NODE_LABEL,
    PATIENCE_SECONDS,
    SYSTEM,
    Kube,
    Refused,
    eventually,
    namespace,
    run,
)
from e2e.harness.host import ROOT, STATE

SHORT_OF_DISK = "e2e-short-of-disk"  # the one namespace whose side pods have a cap on storage
_PLUGINS = {"/host/plugins": "/var/lib/kubelet/device-plugins"}
_WORKLOADS = (
    "daemonset/probe",
    "daemonset/freeride-sidecar",
    "daemonset/freeride-warden",
    "deploy/freeride-operator",
)


class Release:
    chart = str(ROOT / "helm" / "freeride")

    def __init__(self, target, lane=None):
        """With a lane, other tests are using the other lanes, and all share the chart."""
        self.target, self.lane, self.kube = target, lane or 0, Kube(target, SYSTEM)
        nodes = [
            node["metadata"]["name"] for node in self.kube.list("nodes") if not node["spec"].get("taints")
        ]
        self._all_nodes = nodes[: 2 * target.lanes]
        assert len(self._all_nodes) == 2 * target.lanes, "the tests need two nodes without taints"
        self._harvested = self._all_nodes[:2] if lane is None else self._all_nodes
        self.nodes = self._all_nodes[2 * self.lane :][:2]
        self._values = {}

    @property
    def backend(self):
        return self._values.get("backend")

    def image(self, name):
        return f"{self.target.registry}/{name}:{self.target.tag}"

    def helm(self, *arguments, stdin=None):
        return run([*self.target.helm, f"--namespace={SYSTEM}", *arguments], stdin)

    def install(self, backend):
        """Installs or upgrades, unless the release harvests with this back end already."""
        if self._harvests_with(backend):
            return
        with (STATE / "release.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._label_nodes()
            try:
                self._values = json.loads(self.helm("get", "values", "freeride", "-o=json"))
            except Refused:
                self.kube.apply(namespace(SYSTEM, "privileged"))
            if not self._harvests_with(backend):
                self._install(backend)
        self.await_rollout()

    def _harvests_with(self, backend):
        return backend == self.backend and self._values["harvest"]["enabled"]

    def _label_nodes(self):
        for number, node in enumerate(self._all_nodes):
            harvested = f"{NODE_LABEL}={str(node in self._harvested).lower()}"
            self.kube("label", "--overwrite", "node", node, harvested, f"{LANE_LABEL}={number // 2}")

    def _install(self, backend):
        self._run_on_nodes("probe", ["sleep", "infinity"], _PLUGINS | {"/host/cgroup": "/sys/fs/cgroup"})
        if backend == "nvidia":
            paths = {"/host/plugins-registry": f"{self.target.kubelet_dir}/plugins_registry"}
            self._run_on_nodes("nvidia-stack", ["python", "/nvidia/stack.py"], _PLUGINS | paths)
        image = "freeride-e2e" if backend == "nvidia" else "freeride"
        self.upgrade(
            backend=backend,
            image={"repository": f"{self.target.registry}/{image}", "tag": self.target.tag},
            kubeletDir=self.target.kubelet_dir,
            nodeSelector={NODE_LABEL: "true"},
            # The nodes may share one machine's cores.
            cpu={"coresByNode": {node: [number % 2] for number, node in enumerate(self._all_nodes)}},
            sideTasks={"memoryLimit": "2Gi", "namespaces": {SHORT_OF_DISK: {"ephemeralStorageLimit": "8Mi"}}},
            monitoring={"enabled": True},
            harvest={"enabled": True},
            operator={"nodeSelector": {LANE_LABEL: "0"}},
        )

    def upgrade(self, *flags, **changes):
        values, self._values = self._values | changes, {}
        self.helm(
            "upgrade", "--install", "freeride", self.chart, "--values=-", *flags, stdin=json.dumps(values)
        )
        self._values = values

    def await_rollout(self):
        for workload in _WORKLOADS + (("daemonset/freeride-link",) if self.backend == "nvidia" else ()):
            self.kube("rollout", "status", workload, f"--timeout={PATIENCE_SECONDS}s")
        eventually(lambda: all(map(self.offers_link, self.nodes)), "the nodes to offer the link")

    def _run_on_nodes(self, name, command, host_paths):
        image = self.image("freeride-e2e")
        self.kube.apply(manifests.node_agent(name, image, command, {NODE_LABEL: "true"}, host_paths))

    def offers_link(self, node):
        return self.kube.status("node", node)["allocatable"]["freeride.dev/link"] != "0"

    def uninstall(self):
        self._values = {}
        self.helm("uninstall", "freeride", "--ignore-not-found")
        eventually(lambda: not self.kube.list("pods", "app.kubernetes.io/name=freeride"), "its pods to go")

    def pod(self, component, node):
        (pod,) = eventually(lambda: self._pods(component, f"spec.nodeName={node}"), f"a {component} pod")
        return pod["metadata"]["name"]

    def operator(self):
        (pod,) = self._pods("operator")
        return pod

    def _pods(self, component, fields=""):
        pods = self.kube.list("pods", f"app.kubernetes.io/component={component}", fields)
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def pid(self, pod, kube=None):
        """Of the first process of the pod's first container, as its node knows it."""
        kube = kube or self.kube
        node, container = kube.get("pod", pod)["spec"]["nodeName"], kube.container_id(pod)
        listings = (
            f"find /host/cgroup -path '*{container}*' -name cgroup.procs -exec cat {{}} + 2>/dev/null; true"
        )
        return min(map(int, self.on_node(node, listings).split()))

    def on_node(self, node, script):
        """Runs a shell script that sees the node's processes, and its files under /host."""
        return self.kube("exec", self.pod("probe", node), "--", "sh", "-c", script)

    def set_stack(self, node, stack="variable", driver="580.65.06"):
        """Replaces the stand-ins for NVIDIA's parts on the node; see e2e/image/nvidia/stack.py."""
        self.on_node(
            node,
            f"cd /proc/1/root/run/nvidia && echo {driver} {stack} >draft && mv draft wanted"
            f" && until grep -qx '{driver} {stack}' ready; do sleep 0.2; done",
        )

    def restart_kubelet(self, node):
        pid = self.on_node(node, "pidof -s kubelet").strip()
        with suppress(Refused):  # the answer comes through the kubelet
            self.on_node(node, f"kill {pid}")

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
