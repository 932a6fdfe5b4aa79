"""What a container was given."""

import base64
import json

from freeride_sidecar.cluster.kubelet import wire


def environment(kube, pod, container="main"):
    return dict(line.split("=", 1) for line in kube("exec", pod, "-c", container, "--", "env").splitlines())


def allocations(release, node, resource="freeride.dev/gpu-"):
    """By pod UID, a plugin's own answer. A pod's `env` would hide it, and not every runtime heeds CDI."""
    checkpoint = json.loads(release.on_node(node, "cat /host/plugins/kubelet_internal_checkpoint"))
    return {
        entry["PodUID"]: wire.Allocation.FromString(base64.b64decode(entry["AllocResp"]))
        for entry in checkpoint["Data"]["PodDeviceEntries"]
        if entry["ResourceName"].startswith(resource)
    }
