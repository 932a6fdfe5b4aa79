"""A cluster in Docker."""

import json
import shutil
import subprocess
import sysconfig

from e2e.harness import images
from e2e.harness.host import KUBERNETES_VERSION, STATE, HarnessError, run
from e2e.harness.target import Target

_NAME = "freeride-e2e"
_KUBECONFIG = STATE / "kubeconfig"


def docker_runs():
    return (
        bool(shutil.which("docker"))
        and not subprocess.run(["docker", "info"], capture_output=True).returncode
    )


class Kind:
    def __init__(self):
        if not shutil.which("kind"):
            raise HarnessError("Docker runs here, so the tests use kind: put it on PATH")
        self._images = []

    def build(self):
        self._images = images.build(images.Docker(), "localhost", "e2e")

    def up(self, lanes):
        """It has one lane, however many are asked for."""
        shared, packages = STATE / "shared", sysconfig.get_path("purelib")
        shared.mkdir()
        shared.chmod(0o777)
        mounts = [
            {"hostPath": str(shared), "containerPath": "/mnt/shared"},
            {"hostPath": packages, "containerPath": "/mnt/packages", "readOnly": True},
        ]
        worker = {"role": "worker", "extraMounts": mounts}
        config = {
            "kind": "Cluster",
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "nodes": [{"role": "control-plane"}, worker, worker],
        }
        run(
            *["kind", "create", "cluster", "--name", _NAME, "--kubeconfig", _KUBECONFIG, "--wait=5m"],
            *[f"--image=kindest/node:v{KUBERNETES_VERSION}", "--config=-"],
            input=json.dumps(config).encode(),
        )
        self.load()
        return Target(
            kubectl=["kubectl", f"--kubeconfig={_KUBECONFIG}"],
            helm=["helm", f"--kubeconfig={_KUBECONFIG}"],
            registry="localhost",
            tag="e2e",
            shared_dir="/mnt/shared",
            packages_dir="/mnt/packages",
        )

    def load(self):
        run("kind", "load", "docker-image", "--name", _NAME, *self._images)

    def down(self):
        if _KUBECONFIG.exists():
            # What pods wrote there is not this user's to remove.
            empty = ["docker", "exec", f"{_NAME}-worker", "find", "/mnt/shared", "-mindepth", "1", "-delete"]
            subprocess.run(empty, capture_output=True)
            run("kind", "delete", "cluster", "--name", _NAME, "--kubeconfig", _KUBECONFIG)
