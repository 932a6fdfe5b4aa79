"""A stand-in for NVML: four idle GPUs, whose UUIDs differ from node to node, and which a test can lose."""

import os
import uuid
from types import SimpleNamespace

NVML_DEVICE_MIG_ENABLE = 1


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlDeviceGetCount():
    return 4


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetUUID(handle):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, os.environ['NODE_NAME'] + str(handle))}"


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
