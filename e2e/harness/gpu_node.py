"""A one-node cluster on this machine's GPU, with NVIDIA's real toolkit, device plugin, driver and MPS."""

import contextlib
import importlib.util
import json
import os
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

from e2e.harness import nvidia
from e2e.harness.box import SYSTEM_PATH, Box, await_nodes, own_cgroups, wait
from e2e.harness.bundle import TAG
from e2e.harness.credentials import PKI, write_credentials
from e2e.harness.host import ROOT, STATE, HarnessError, output, run
from e2e.harness.target import Target

# How GPUs reach containers. `cpu` has none, and rehearses the rest on any machine.
KINDS = ("cdi", "default-runtime", "cpu")
_NODE = "node1"
_IMAGE = f"localhost/freeride:{TAG}"
_NEXT_TAG = f"{TAG}-next"
_SOURCES = [ROOT / part for part in ("sdk", "crds", "sidecar", "cli")]
_NEEDED = ("torch", "torchvision", "pytest", "pytest_timeout", "yaml")


class _WholeBox(Box):
    """A box that is both the control plane and the node, and uses cgroup v2 alone."""

    def __init__(self, settings):
        super().__init__(_NODE)
        self._settings = settings

    def _environment(self):
        return (
            super()._environment() | {"CONTROLLERS": "", "KUBELET_DIR": Target.kubelet_dir} | self._settings
        )

    def _make_cgroups(self):
        hierarchy = output("findmnt", "--first-only", "--noheadings", "--types=cgroup2", "--output=TARGET")
        outer = Path(hierarchy, own_cgroups()[""].lstrip("/"), "freeride-e2e-gpu")
        (self._directory / "cgroups").write_text(json.dumps({"freezer": str(outer)}))
        # The outer one hands down no controllers, so the box is the same whatever this machine delegates.
        (outer / "box").mkdir(parents=True, exist_ok=True)
        return [outer / "box"]

    def _connect(self):
        """It has no peers."""


class GpuNode:
    """The cluster of `make e2e-gpu`, of one of the KINDS."""

    def __init__(self, bundle, kind, results):
        if os.geteuid():
            raise HarnessError("the GPU node needs root, for its namespaces and containerd: run it as root")
        if missing := [name for name in _NEEDED if not importlib.util.find_spec(name)]:
            raise HarnessError(f"{sys.executable} lacks {', '.join(missing)}: name another with PYTHON=...")
        bundle.check()
        self.kind, self._bundle, self._results = kind, bundle, results.resolve() / kind
        self._own_programs = STATE / _NODE / "bin"
        self._path = f"{self._own_programs}:{bundle.programs}:{SYSTEM_PATH}"
        settings = {"PATH": self._path, "BUNDLE": bundle.directory, "CNI_DIR": bundle.programs}
        settings |= {"NODE_KIND": kind, "PYTHON": sys.executable, "DRIVER_ROOT": nvidia.DRIVER_ROOT}
        if kind != "cpu":
            settings["DRIVER_PROGRAMS"], settings["DRIVER_LIBRARIES"] = nvidia.driver_folders()
        self._box = _WholeBox(settings)
        os.environ["PATH"] = f"{bundle.programs}:{os.environ['PATH']}"
        # For the tests and the kubectl plugin, which need no installation here.
        os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [*_SOURCES, bundle.packages]))

    def _client(self, name):
        environment = [f"KUBECONFIG={PKI}/admin.conf", f"HOME={STATE}", f"PATH={self._path}"]
        return [*self._box.enter("-n"), "env", *environment, name]

    def up(self, lanes):
        """It has one node, however many lanes are asked for."""
        self._results.mkdir(parents=True, exist_ok=True)
        self._write_kubectl_plugin()
        write_credentials()
        self._box.power_on()
        self._box.load_images(self._bundle.images)
        output(*self._box.ctr, "images", "tag", _IMAGE, f"localhost/freeride:{_NEXT_TAG}")
        kubectl = self._client("kubectl")
        await_nodes(kubectl, 1, timeout=90)
        if self.kind != "cpu":
            self._start_device_plugin(kubectl)
        return Target(
            kubectl=kubectl,
            helm=self._client("helm"),
            registry="localhost",
            tag=TAG,
            packages_dir=str(Path(importlib.util.find_spec("torch").origin).parents[1]),
            node_kind=self.kind,
            next_tag=_NEXT_TAG,
            results_dir=str(self._results),
        )

    def _write_kubectl_plugin(self):
        self._own_programs.mkdir(parents=True)
        plugin = self._own_programs / "kubectl-freeride"
        plugin.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m freeride_cli "$@"\n')
        plugin.chmod(0o755)

    def _start_device_plugin(self, kubectl):
        def offered():
            return output(
                *kubectl, "get", "node", _NODE, r"-o=jsonpath={.status.allocatable.nvidia\.com/gpu}"
            )

        output(*kubectl, "label", "node", _NODE, "nvidia.com/gpu.present=true")
        objects = nvidia.plugin_objects(self.kind, _IMAGE, self._bundle.programs)
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        run(*kubectl, "apply", "-f-", input=listing.encode())
        try:
            wait(lambda: offered() not in ("", "0"), "NVIDIA's plugin to offer the GPU", timeout=30)
        except HarnessError:
            for verb in (["describe", "pod"], ["logs"]):
                subprocess.run([*kubectl, "--namespace=kube-system", *verb, nvidia.PLUGIN])
            raise

    def down(self):
        """Ends what uses the GPU before the node: killing an MPS client at work can hang the GPU."""
        if not (STATE / _NODE / "cgroups").exists():
            return
        try:
            if self._gpu_users():
                self._remove_workloads()
                wait(lambda: not self._gpu_users(), "the GPU's users to end; the node is left up", timeout=60)
            self._box.power_off()
        finally:
            self._keep_logs()

    def _remove_workloads(self):
        delete = [*self._client("kubectl"), "delete", "--all-namespaces", "--timeout=40s"]
        for command in (
            [*delete, "sidetasks", "--all"],
            [*delete, "pods", "--selector=freeride.dev/side-task"],
            [*delete, "pipelinetrainingjobs", "--all"],
            [*delete, "pods", "--selector=freeride.dev/job"],
            [*delete, "pods", "--selector=freeride.dev/e2e"],
            [*self._client("helm"), "uninstall", "freeride", "--namespace=freeride-system"],
        ):
            subprocess.run(command, capture_output=True)  # each may find nothing of its kind

    def _gpu_users(self):
        """The box's processes that are part of MPS or have a GPU open, NVIDIA's plugin aside."""
        users = []
        for process in (Path("/proc", pid) for pid in self._box.pids()):
            with contextlib.suppress(OSError):  # it has ended
                program = (process / "exe").readlink().name
                files = [os.path.realpath(file) for file in (process / "fd").iterdir()]
                has_gpu = any("/dev/nvidia" in file for file in files)
                if program != nvidia.PLUGIN and (has_gpu or program.startswith("nvidia-cuda-mps")):
                    users.append(program)
        return users

    def _keep_logs(self):
        self._results.mkdir(parents=True, exist_ok=True)
        with tarfile.open(self._results / "node-logs.tar.gz", "w:gz", compresslevel=1) as archive:
            for log in (*(STATE / _NODE).glob("*.log"), *(STATE / _NODE).glob("*-logs")):
                archive.add(log, log.name)
