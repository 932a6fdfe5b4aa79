"""A stand-in for NVML: four idle GPUs, whose UUIDs differ from node to node, and which a test can lose."""

import os
import re
import uuid
from pathlib import Path
from types import SimpleNamespace

NVML_DEVICE_MIG_ENABLE = 1
# While it is there, the real driver could not be unloaded.
OPEN = Path("/proc/1/root/run/nvidia/nvml-is-open")


class NVMLError(Exception):
    pass


def nvmlInit():
    """Like the real binding it needs the driver's library, of the version that the node has."""
    loaded = re.search(r"libnvidia-ml\.so\.[0-9.]+", Path("/proc/self/maps").read_text())
    if not loaded:
        raise NVMLError("NVML Shared Library Not Found")
    if not any(Path("/proc/1/root/run/nvidia/driver").glob(f"usr/lib/*/{loaded[0]}")):
        raise NVMLError("RM has detected an NVML/RM version mismatch.")
    OPEN.touch()


def nvmlShutdown():
    OPEN.unlink(missing_ok=True)


def nvmlDeviceGetCount():
    return 4


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetUUID(handle):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, os.environ['NODE_NAME'] + str(handle))}"


def nvmlDeviceGetMinorNumber(handle):
    return 3 - handle  # NVML's order is the bus's, which need not be that of the device files


def nvmlDeviceGetName(handle):
    return "Stand-in GPU"


def nvmlDeviceGetMigMode(handle):
    raise NVMLError("Not Supported")


def nvmlDeviceGetMemoryInfo(handle):
    if os.path.exists("/var/run/freeride-state/gpus-lost"):
        raise NVMLError("GPU is lost")
    return SimpleNamespace(total=16 << 30, free=16 << 30, used=0)


def nvmlDeviceGetComputeRunningProcesses(handle):
    return []


def nvmlDeviceGetMPSComputeRunningProcesses(handle):
    return []
