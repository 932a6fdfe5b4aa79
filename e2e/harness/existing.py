"""A cluster that the user names. The tests remove what they put there."""

import time

from e2e.harness import images
from e2e.harness.host import HarnessError, output, run
from e2e.harness.target import Target


class Existing:
    def __init__(self, context, registry):
        if not registry:
            raise HarnessError(f"{context} must pull the test images: name a registry with REGISTRY=...")
        self._context, self._registry = context, registry
        self._tag = f"e2e-{int(time.time())}"
        self._images = []

    def build(self):
        self._images = images.build(images.Docker(), self._registry, self._tag, with_torch=True)

    def up(self, lanes):
        """It has one lane, however many are asked for."""
        kubectl = ["kubectl", f"--context={self._context}"]
        ours = ["crd/sidetasks.freeride.dev", "namespace/freeride-system"]
        if found := output(*kubectl, "get", *ours, "--ignore-not-found", "-o=name"):
            raise HarnessError(
                f"{self._context} has {found.split()[0]}, which the tests would remove: name another cluster"
            )
        self.load()
        helm = ["helm", f"--kube-context={self._context}"]
        return Target(kubectl=kubectl, helm=helm, registry=self._registry, tag=self._tag, disposable=False)

    def load(self):
        for name in self._images:
            run("docker", "push", name)

    def down(self):
        """The cluster is not ours to end."""
