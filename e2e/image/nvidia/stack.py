"""Stands for NVIDIA's parts on one node: the driver's container, and the device plugin or the DRA driver.

The node's /run/nvidia/wanted names a driver's version, or `none`, and a stack. /run/nvidia/ready repeats it
once it is in place.
"""

import contextlib
import shutil
import time
from pathlib import Path

import dra
import pynvml

from freeride_sidecar.cluster.kubelet import wire
from freeride_sidecar.cluster.kubelet.plugin import DevicePlugin, Resource
from freeride_sidecar.cluster.kubelet.wire import Allocation, DeviceFile, Mount

HOME = Path("/proc/1/root/run/nvidia")
PLUGINS = Path("/host/plugins")
VISIBLE, MOUNTS = "NVIDIA_VISIBLE_DEVICES", "/var/run/nvidia-container-devices"
UUIDS = [pynvml.nvmlDeviceGetUUID(index) for index in range(pynvml.nvmlDeviceGetCount())]


def by_variable(ids):
    return Allocation(environment={VISIBLE: ",".join(ids)})


def by_cdi(ids):
    return Allocation(cdi_devices=[{"name": f"k8s.device-plugin.nvidia.com/gpu={each}"} for each in ids])


def by_mounts(ids):
    mounts = [Mount(container_path=f"{MOUNTS}/{each}", host_path="/dev/null", read_only=True) for each in ids]
    return Allocation(environment={VISIBLE: MOUNTS}, mounts=mounts)


def as_on_gke(ids):
    files = [
        DeviceFile(container_path=f"/dev/{id_}", host_path="/dev/null", permissions="mrw") for id_ in ids
    ]
    driver = Mount(container_path="/usr/local/nvidia", host_path="/run/nvidia/driver", read_only=True)
    return Allocation(mounts=[driver], device_files=files)


# Each plugin's socket, device IDs and answer.
STACKS = {
    "variable": ("nvidia-gpu.sock", UUIDS, by_variable),
    "cdi": ("nvidia-gpu.sock", UUIDS, by_cdi),
    "mounts": ("nvidia-gpu.sock", UUIDS, by_mounts),
    "sliced": ("nvidia-gpu.sock", [f"{each}::{share}" for each in UUIDS for share in (0, 1)], by_variable),
    "gke": ("nvidiaGPU-1700000000.sock", [f"nvidia{minor}" for minor in range(len(UUIDS))], as_on_gke),
}


def install_driver(version):
    root = HOME / "driver"
    libraries, program = root / "usr/lib/x86_64-linux-gnu", root / "usr/bin/nvidia-cuda-mps-control"
    nvml = libraries / f"libnvidia-ml.so.{version}"
    if nvml.exists():
        return
    shutil.rmtree(root, ignore_errors=True)
    if version == "none":
        return
    libraries.mkdir(parents=True)
    program.parent.mkdir()
    script = Path(__file__).with_name(program.name).read_text()
    program.write_text(script.replace("|-multiuser-server", "") if version < "555" else script)
    program.chmod(0o755)
    # Any library that loads will do.
    shutil.copy(next(Path("/usr/lib").glob("*/libutil.so.1")), libraries / "draft")
    (libraries / "draft").rename(nvml)


def wanted():
    with contextlib.suppress(OSError):
        return (HOME / "wanted").read_text().strip()
    return ""


def serve(choice):
    version, stack = (choice or "580.65.06 variable").split()
    install_driver(version)
    with contextlib.ExitStack() as running:
        plugin = None
        if stack == "dra":
            running.enter_context(dra.driver())
        elif stack in STACKS:
            socket, ids, answer = STACKS[stack]
            plugin = DevicePlugin(Resource("nvidia.com/gpu", tuple(ids), answer), socket)
            running.callback((PLUGINS / socket).unlink, missing_ok=True)
            running.callback(plugin.close)
        while wanted() == choice:
            with contextlib.suppress(wire.KubeletError):
                if plugin:
                    plugin.register(PLUGINS)
                (HOME / "ready").write_text(choice)
            time.sleep(0.5)


HOME.mkdir(exist_ok=True)
while True:
    serve(wanted())
