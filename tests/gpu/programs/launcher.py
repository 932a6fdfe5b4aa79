"""Initialises the driver, as torchrun and a serving engine's front end do, and never makes a context."""

import ctypes
import os
import time

import pynvml

assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
time.sleep(6)  # twice the time that a task has to attach to MPS
pynvml.nvmlInit()
handle = pynvml.nvmlDeviceGetHandleByIndex(0)
for listing in (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetMPSComputeRunningProcesses):
    print(listing.__name__, [each.usedGpuMemory for each in listing(handle) if each.pid == os.getpid()])
