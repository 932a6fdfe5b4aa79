"""Stands for NVML: one GPU of 4 GiB, or on a cluster's node four of 16 GiB. Their state is a folder.

A process has a GPU open while it lives and `users/PID` holds its bytes, and then the GPU's index unless that
is 0. `fails` and `hangs` are faults. While `open` is there, the real driver could not be unloaded.
"""

import os
import re
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

from freeride_sidecar.host import processes

NVML_DEVICE_MIG_ENABLE = 1
ON_NODE = "STAND_IN_GPU" not in os.environ
STATE = Path(os.environ.get("STAND_IN_GPU", "/proc/1/root/run/nvidia/gpus"))
COUNT, TOTAL_BYTES = (4, 16 << 30) if ON_NODE else (1, 4 << 30)


class NVMLError(Exception):
    pass


def nvmlInit():
    if ON_NODE:  # like the real binding it needs the driver's library, of the version that the node has
        loaded = re.search(r"libnvidia-ml\.so\.[0-9.]+", Path("/proc/self/maps").read_text())
        if not loaded:
            raise NVMLError("NVML Shared Library Not Found")
        if not any(Path("/proc/1/root/run/nvidia/driver").glob(f"usr/lib/*/{loaded[0]}")):
            raise NVMLError("RM has detected an NVML/RM version mismatch.")
    (STATE / "users").mkdir(parents=True, exist_ok=True)
    (STATE / "open").touch()


def nvmlShutdown():
    (STATE / "open").unlink(missing_ok=True)


def nvmlDeviceGetCount():
    return COUNT


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetUUID(handle):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, os.environ['NODE_NAME'] + str(handle)) if ON_NODE else 0}"


def nvmlDeviceGetMinorNumber(handle):
    return COUNT - 1 - handle  # NVML's order is the bus's, which need not be that of the device files


def nvmlDeviceGetName(handle):
    return "Stand-in GPU"


def nvmlDeviceGetMigMode(handle):
    raise NVMLError("Not Supported")


def nvmlDeviceGetMemoryInfo(handle):
    while (STATE / "hangs").exists():
        time.sleep(0.01)
    if (STATE / "fails").exists():
        raise NVMLError("GPU is lost")
    used = sum(each.usedGpuMemory for each in nvmlDeviceGetComputeRunningProcesses(handle))
    return SimpleNamespace(total=TOTAL_BYTES, free=TOTAL_BYTES - used)


def nvmlDeviceGetComputeRunningProcesses(handle):
    running = [SimpleNamespace(pid=4_200_000, usedGpuMemory=0)]  # a pid of another namespace
    for user in (STATE / "users").iterdir():
        size, _, index = user.read_text().partition(" ")
        if not processes.describe(int(user.name)):
            user.unlink()
        elif int(index or 0) == handle:
            running.append(SimpleNamespace(pid=int(user.name), usedGpuMemory=int(size or 0)))
    return running


def nvmlDeviceGetMPSComputeRunningProcesses(handle):
    return []
