"""NVIDIA's parts of a GPU node: this machine's driver, and the device plugin's pod."""

import ctypes
import re
import shutil
from pathlib import Path

from e2e.harness.host import HarnessError

DRIVER_ROOT = "/run/nvidia/driver"
PLUGIN = "nvidia-device-plugin"


def driver_folders():
    """Where this machine has the driver's programs, and where its libraries."""
    control = shutil.which("nvidia-cuda-mps-control")
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        raise HarnessError(f"no NVIDIA driver ({error}): install one, or rehearse with NODE=cpu") from None
    if not control:
        raise HarnessError("nvidia-cuda-mps-control is not on PATH: install the driver's compute utilities")
    library = re.search(r"/\S*/libnvidia-ml\.so\S*", Path("/proc/self/maps").read_text()).group()
    return Path(control).resolve().parent, Path(library).parent


def plugin_objects(kind, image, programs):
    """The plugin, set up as the GPU Operator does on this kind of node. `image` only gives it a libc."""
    settings = {
        "DEVICE_LIST_STRATEGY": "cdi-annotations,cdi-cri" if kind == "cdi" else "envvar",
        "DEVICE_ID_STRATEGY": "uuid",
        "PASS_DEVICE_SPECS": "true",
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "all",
        "NVIDIA_DRIVER_ROOT": DRIVER_ROOT,
        "NVIDIA_DEV_ROOT": DRIVER_ROOT,
        "NVIDIA_CDI_HOOK_PATH": f"{programs}/nvidia-cdi-hook",
    }
    host_paths = {
        "programs": (str(programs), "/programs"),
        "driver": (DRIVER_ROOT, "/driver-root"),
        "cdi": ("/run/cdi", "/var/run/cdi"),
        "plugins": ("/var/lib/kubelet/device-plugins",) * 2,
    }
    container = {
        "name": "plugin",
        "image": image,
        "command": [f"/programs/{PLUGIN}"],
        "env": [{"name": name, "value": value} for name, value in settings.items()],
        "securityContext": {"privileged": True, "runAsUser": 0},
        "volumeMounts": [{"name": name, "mountPath": inside} for name, (_, inside) in host_paths.items()],
    }
    pod = {
        "runtimeClassName": "nvidia",
        "containers": [container],
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, (path, _) in host_paths.items()],
    }
    runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
    return [
        runtime_class | {"metadata": {"name": "nvidia"}},
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": PLUGIN, "namespace": "kube-system"},
            "spec": pod,
        },
    ]
