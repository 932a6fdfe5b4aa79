"""Stands for NVML: one GPU, whose state is the folder that STAND_IN_GPU names.

A process has it open while it lives and `users/PID` holds its bytes. `fails` and `hangs` are faults.
"""

import os
import time
from pathlib import Path
from types import SimpleNamespace

from freeride_sidecar.host import processes

NVML_DEVICE_MIG_ENABLE = 1
GPU = Path(os.environ["STAND_IN_GPU"])
TOTAL_BYTES = 4 << 30


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return 1


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetUUID(handle):
    return "GPU-0"


def nvmlDeviceGetMinorNumber(handle):
    return handle


def nvmlDeviceGetName(handle):
    return "Stand-in GPU"


def nvmlDeviceGetMigMode(handle):
    raise NVMLError("Not Supported")


def nvmlDeviceGetMemoryInfo(handle):
    while (GPU / "hangs").exists():
        time.sleep(0.01)
    if (GPU / "fails").exists():
        raise NVMLError("GPU is lost")
    used = sum(each.usedGpuMemory for each in nvmlDeviceGetComputeRunningProcesses(handle))
    return SimpleNamespace(total=TOTAL_BYTES, free=TOTAL_BYTES - used)


def nvmlDeviceGetComputeRunningProcesses(handle):
    running = [SimpleNamespace(pid=4_200_000, usedGpuMemory=0)]  # a pid of another namespace
    for user in (GPU / "users").iterdir():
        if processes.describe(int(user.name)):
            running.append(SimpleNamespace(pid=int(user.name), usedGpuMemory=int(user.read_text() or 0)))
        else:
            user.unlink()
    return running


def nvmlDeviceGetMPSComputeRunningProcesses(handle):
    return []
