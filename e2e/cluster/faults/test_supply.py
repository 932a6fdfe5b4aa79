"""The node's copy of the SDK is damaged or lost."""

import pytest

from e2e.cluster import manifests
from e2e.cluster.kube import eventually
from e2e.cluster.supplied import assert_is_supplied, without_sdk

pytestmark = pytest.mark.slow

FOLDERS = "/proc/1/root/var/lib/freeride/sdk-*"


def test_a_trainer_starts_and_starts_again_whatever_has_become_of_the_nodes_sdk(nvidia, kube, light):
    if not nvidia.target.disposable:
        pytest.skip("breaks nodes")
    node = nvidia.nodes[0]
    pod = manifests.on(node) | {"terminationGracePeriodSeconds": 1}
    trainer = manifests.stateful_set("run", light.template("plain", limits={"freeride.dev/link": 1}, **pod))
    variables = {"FREERIDE_AUTO_ATTACH": "1", "FREERIDE_WAITS": "All"}
    manifests.main_container(without_sdk(trainer, kube.target))["env"] = [
        {"name": name, "value": value} for name, value in variables.items()
    ]

    def container():
        (status,) = kube.status("pod", "run-0")["containerStatuses"]
        return status["restartCount"], *status["state"]

    def without_sidecar(script, restarts):
        """Which would repair the files at any moment."""
        sidecar = nvidia.pid(nvidia.pod("sidecar", node))
        nvidia.on_node(node, f"kill -STOP {sidecar} && {script}")
        try:
            kube.apply(trainer)
            eventually(lambda: container() == (restarts, "running"), "the trainer to run")
            kube.await_training("run-0")
        finally:
            nvidia.on_node(node, f"kill -CONT {sidecar}; true")

    cut = 'head -c 2000 "$file" >"$file.cut" && mv "$file.cut" "$file"'
    without_sidecar(f"for file in $(find {FOLDERS} -name '*.so'); do {cut}; done", restarts=0)
    assert_is_supplied(kube, "run-0")

    # The kubelet asks no plugin before it starts a container again.
    without_sidecar(f"rm -r {FOLDERS} && kill -KILL {nvidia.pid('run-0', kube)}", restarts=1)
    assert "cannot be loaded as audit interface" in kube("logs", "run-0")
    eventually(lambda: assert_is_supplied(kube, "run-0") is None, "the sidecar to bring the files back")
    assert container() == (1, "running")
